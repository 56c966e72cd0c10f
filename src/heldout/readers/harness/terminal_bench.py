"""Terminal-Bench's results.json, with the run_metadata.json beside it."""

import re
from datetime import datetime

from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.core.wording import quoted
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "Terminal-Bench"
_ATTEMPT = re.compile(r"\.([0-9]{1,4})-of-([0-9]{1,4})(?:\.|$)")
_CRASHES = ("unknown_agent_error", "agent_installation_failed")
_OUT_OF_TOKENS = ("context_length_exceeded", "output_length_exceeded")
_UNTESTED = ("unset", "none", "agent_timeout", "test_timeout", "parse_error")


class _Trial(Struct):
    task_id: str
    trial_name: str
    instruction: str | None = None
    is_resolved: bool | None = None
    failure_mode: str | None = None
    total_input_tokens: int | None = None
    total_output_tokens: int | None = None
    agent_started_at: datetime | None = None
    agent_ended_at: datetime | None = None


class _Results(Struct):
    results: list[_Trial]
    accuracy: float | None = None
    resolved_ids: list[str] = []
    unresolved_ids: list[str] = []


class _Plan(Struct):
    agent_name: str | None = None
    model_name: str | None = None
    dataset_name: str | None = None
    dataset_version: str | None = None
    dataset_size: int = 0
    task_ids: list[str] | None = None
    n_attempts: int = 1


def _plan(file: Source) -> _Plan:
    path = file.path.with_name("run_metadata.json")
    own = file.path.name.startswith("results.json") and path.is_file()
    return support.read_json(file, path, _Plan, _NAME) if own else _Plan()


def _record(trial: _Trial) -> Record:
    """The tests run even after the agent failed, and a task that passes them is resolved."""
    mode, untested = trial.failure_mode or "unset", trial.is_resolved is None
    crashed = not trial.is_resolved and (mode in _CRASHES or (untested and mode not in _UNTESTED))
    return {
        "id": trial.task_id,
        "task_id": trial.task_id,
        "input": trial.instruction,
        "is_resolved": trial.is_resolved,
        "error": mode if crashed else None,
        support.CUT_OFF: mode in _OUT_OF_TOKENS,
        "tokens": support.total((trial.total_input_tokens, trial.total_output_tokens)),
        "seconds": support.seconds(trial.agent_started_at, trial.agent_ended_at),
    }


def _is_run(file: Source) -> bool:
    run = support.document_with(file, b'"trial_name"')
    return support.has(run, "results") and (
        support.has(support.first(run["results"]), "trial_name", "task_id", "is_resolved")
        or support.has(run, "n_resolved", "n_unresolved", "resolved_ids")
    )


def _files(source: Source) -> list[Source]:
    """A submission to the leaderboard is a folder of several runs."""
    return support.find_files(source, _is_run, "results.json", "*/results.json", "*_results.json")


def detect(source: Source) -> bool:
    return bool(_files(source))


def read(source: Source) -> Table:
    files = _files(source)
    runs = [support.convert(file.document, _Results, _NAME, file.name) for file in files]
    plans = list(map(_plan, files))
    rows: list[support.Placed] = []
    trials = 0
    for file, run, plan in zip(files, runs, plans, strict=True):
        found = [_ATTEMPT.search(trial.trial_name) for trial in run.results]
        for trial, attempt in zip(run.results, found, strict=True):
            place = f"trial {quoted(trial.trial_name, 120)}"
            rows.append((place, _record(trial) | {"trial": attempt and trials + int(attempt[1])}))
        trials += max([1, plan.n_attempts, *(int(attempt[2]) for attempt in found if attempt)])
        if trials > support.MAX_TRIALS:
            raise Refusal.of("malformed_log.attempts", file.name, trials=trials)
    planned = {task for plan in plans for task in plan.task_ids or ()}
    planned.update(task for run in runs for task in (*run.resolved_ids, *run.unresolved_ids))
    ran = {row["id"] for _, row in rows}
    lost = max(0, max(plan.dataset_size for plan in plans) - len(planned | ran))
    datasets = (f"{p.dataset_name} {p.dataset_version}" for p in plans if p.dataset_name)
    dataset = support.require_one(datasets, "datasets", source)
    agent = support.require_one((plan.agent_name for plan in plans), "agents", source)
    stated = [run.accuracy for run in runs if run.accuracy is not None]
    return support.build(
        source,
        _NAME,
        rows,
        metrics={"resolved": "is_resolved"},
        default_metric="resolved",
        headline={"resolved": sum(stated) / len(runs)} if len(stated) == len(runs) else {},
        model=support.require_one((plan.model_name for plan in plans), "models", source) or agent,
        tasks={"the dataset": dataset} if dataset else {},
        planned=sorted(planned),
        lost=lost,
        trials=trials,
        # Only the user knows whether the runs in a folder are repeats of one system.
        aggregate="mean" if len(runs) == 1 else None,
    )
