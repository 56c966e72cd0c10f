"""A Harbor job: its result.json, its config.json and a folder for each trial."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from heldout.core.findings import Finding, Refusal
from heldout.core.wording import quoted
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "Harbor"
_RIG = re.compile("Verifier|RewardFile|AddTests|Environment|Sandbox|Healthcheck|Cancelled")
_OUT_OF_TOKENS = re.compile("(Context|Output)(Length|Window|Token)Exceeded")


class _Model(Struct):
    name: str


class _Agent(Struct):
    name: str = ""
    model_info: _Model | None = None


class _Usage(Struct):
    n_input_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Verdict(Struct):
    rewards: dict[str, float | None] | None = None


class _Exception(Struct):
    exception_type: str


class _Timing(Struct):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Step(Struct, kw_only=True):
    agent_result: _Usage | None = None
    exception_info: _Exception | None = None
    agent_execution: _Timing | None = None


class _Trial(_Step):
    task_name: str
    trial_name: str
    agent_info: _Agent
    source: str | None = None
    task_checksum: str | None = None
    verifier_result: _Verdict | None = None
    reward_valid: bool = True
    step_results: list[_Step] | None = None


class _Eval(Struct):
    """One agent and model on one dataset. The lists hold names of trials."""

    metrics: list[dict[str, Any]] = []
    reward_stats: dict[str, dict[float, list[str]]] = {}
    exception_stats: dict[str, list[str]] = {}


class _Stats(Struct):
    evals: dict[str, _Eval] = {}


class _Job(Struct):
    n_total_trials: int = 0
    stats: _Stats | None = None
    trial_results: list[_Trial] = []


class _Config(Struct):
    n_attempts: support.Repeats = 1


def _outcome(rewards: dict[str, Any], exceptions: list[str]) -> Record:
    """A reward counts in spite of an exception, as when the agent timed out with its work done."""
    crashed = not rewards and exceptions and not any(map(_RIG.search, exceptions))
    return {
        "scores": {support.score_name(name): value for name, value in rewards.items()},
        "error": exceptions[0] if crashed else None,
        support.CUT_OFF: any(map(_OUT_OF_TOKENS.match, exceptions)),
    }


def _record(trial: _Trial) -> Record:
    steps = [trial, *(trial.step_results or ())]
    used = [trial.agent_result] if trial.agent_result else [step.agent_result for step in steps]
    usage = list(filter(None, used))
    times = filter(None, (step.agent_execution for step in steps))
    verdict = trial.verifier_result if trial.reward_valid else None
    return _outcome(
        (verdict and verdict.rewards) or {},
        [step.exception_info.exception_type for step in steps if step.exception_info],
    ) | {
        "id": trial.task_name,
        "cost": support.total(each.cost_usd for each in usage),
        "tokens": support.total(n for u in usage for n in (u.n_input_tokens, u.n_output_tokens)),
        "seconds": support.total(support.seconds(t.started_at, t.finished_at) for t in times),
    }


def _summarised(stats: _Eval) -> Iterator[tuple[str, Record]]:
    """Each trial as the job's own result.json lists it."""
    found: dict[str, tuple[dict[str, Any], list[str]]] = {}
    for reward, given in stats.reward_stats.items():
        for value, name in ((value, name) for value, names in given.items() for name in names):
            found.setdefault(name, ({}, []))[0][reward] = value
    for exception, names in stats.exception_stats.items():
        for name in names:
            found.setdefault(name, ({}, []))[1].append(exception)
    return ((name, _outcome(*outcome)) for name, outcome in found.items())


def _stem(trial_name: str) -> str:
    """The task's name, cut to 32 characters."""
    return trial_name.rpartition("__")[0] or trial_name


def _runs(job: _Job, trials: dict[str, _Trial]) -> dict[str, dict[str, Record]]:
    """Each agent, model and dataset's trials by name, from their own files where those exist."""
    tasks = {_stem(name): trial.task_name for name, trial in trials.items()}
    runs = {
        key: {
            name: row | {"id": tasks.get(_stem(name), _stem(name))}
            for name, row in _summarised(stats)
        }
        for key, stats in (job.stats or _Stats()).evals.items()
    }
    listed = {name: key for key, run in runs.items() for name in run}
    spelled = {key.replace("/", "-"): key for key in runs}
    for name, trial in trials.items():
        model = trial.agent_info.model_info
        parts = (trial.agent_info.name, model.name if model else "", trial.source or "adhoc")
        key = "__".join(filter(None, parts))
        key = listed.get(name) or spelled.get(key.replace("/", "-"), key)
        runs.setdefault(key, {})[name] = _record(trial)
    return runs


def _numbered(run: dict[str, Record]) -> Iterator[support.Placed]:
    """The rows, with each case's trials numbered in their order."""
    seen: Counter[str] = Counter()
    for name, row in run.items():
        seen[row["id"]] += 1
        yield f"trial {quoted(name, 120)}", row | {"trial": seen[row["id"]]}


def _headline(job: _Job, key: str, rewards: set[str]) -> dict[str, float]:
    """With several rewards, Harbor states each one's mean under its name."""
    stats = (job.stats or _Stats()).evals.get(key, _Eval())
    means = support.means(stats.metrics[:1])
    if len(rewards) == 1:
        return {name: means["mean"] for name in rewards if "mean" in means}
    return {name: means[name] for name in rewards & means.keys()}


def _parts(source: Source) -> tuple[_Job, Path | None]:
    """The job's result, and its folder unless the file was taken out of it."""
    if not source.path.is_dir():
        job = support.convert(source.document, _Job, _NAME, source.name)
        return job, source.path.parent if source.path.name == "result.json" else None
    path = source.path / "result.json"
    return support.read_json(source, path, _Job, _NAME) if path.is_file() else _Job(), source.path


def _is_job(file: Source) -> bool:
    return support.has(support.document_with(file, b"n_total_trials"), "n_total_trials", "stats")


def _is_trial(file: Source) -> bool:
    trial = support.document_with(file, b"task_name")
    return support.has(trial, "task_name", "trial_name", "agent_info")


def detect(source: Source) -> bool:
    job = support.find_files(source, _is_job, "result.json")
    return bool(job or support.find_files(source, _is_trial, "*/result.json"))


def read(source: Source) -> Table:
    job, folder = _parts(source)
    paths = sorted(folder.glob("*/result.json")) if folder else []
    own = [support.read_json(source, path, _Trial, _NAME) for path in paths]
    trials = {trial.trial_name: trial for trial in (*job.trial_results, *own)}
    attempts = None
    if folder and (config := folder / "config.json").is_file():
        attempts = support.read_json(source, config, _Config, _NAME).n_attempts
    runs = _runs(job, trials)
    done = sum(map(len, runs.values()))
    unfinished = done < job.n_total_trials
    if not done or (unfinished and (attempts is None or len(runs) > 1)):
        raise Refusal.of("log_incomplete.harbor", source.name, done=done, trials=job.n_total_trials)
    key = support.choose(source, {key: key.split("__") for key in runs}, "agents or datasets")
    run = dict(sorted(runs[key].items()))
    kept = [trials[name] for name in run if name in trials]
    tasks = {row["id"] for row in run.values()}
    rewards = {name for row in run.values() for name in row["scores"]} or {"reward"}
    models = (t.agent_info.model_info.name for t in kept if t.agent_info.model_info)
    shortened = not kept and any(len(task) >= 31 for task in tasks)
    table = support.build(
        source,
        _NAME,
        _numbered(run),
        metrics={name: f"scores.{name}" for name in sorted(rewards)},
        default_metric="reward" if "reward" in rewards else None,
        headline=_headline(job, key, rewards),
        model=support.require_one(models, "models", source) or key.rpartition("__")[0],
        tasks={trial.task_name: trial.task_checksum for trial in kept if trial.task_checksum},
        lost=max(0, job.n_total_trials // (attempts or 1) - len(tasks)) if unfinished else 0,
        trials=attempts,
        aggregate="mean",
        notes=[Finding("harbor.shortened")] if shortened else (),
    )
    why = Finding("partial.trials", done=done, trials=job.n_total_trials)
    return support.mark_stopped(table, why if unfinished else None)
