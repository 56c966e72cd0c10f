"""Inspect logs, .eval and .json, and the folder of an eval set, read without Inspect."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.core.wording import quoted
from heldout.readers import cells, columns, jsontext
from heldout.readers.archive import Archive
from heldout.readers.harness import support
from heldout.readers.source import ReadOptions, Source
from heldout.readers.table import Record, Table

# What a log says of its whole run: the plan, the graders and its own figures

_WITHOUT_JUDGE = re.compile(r"(match|includes|exact|f1|pattern|answer|choice|math)\d*")
_JUDGING_ROLE = re.compile(r"grad|judg|scor|eval", re.IGNORECASE)
_DEFAULTS = {"partial_credit": False, "include_history": False}
_VITALS = "9140d8a2"  # The commit of Inspect that every log of R's vitals claims.


class _Dataset(Struct):
    samples: int | None = None
    sample_ids: list[str | int] | None = None


class _Config(Struct):
    epochs: int | None = None
    epochs_reducer: list[str] | None = None
    score_on_error: bool | None = None


class _Scorer(Struct):
    name: str
    score_name: str | None = None  # Its key, in a task with a dict of scorers.
    options: Any = None


class _Headline(Struct):
    scorer: str | None = None
    score: str | None = None


class _Eval(Struct):
    dataset: _Dataset
    config: _Config
    task: str = ""
    task_id: str = ""
    task_version: Any = None
    created: str = ""
    model: str | None = None
    model_roles: dict[str, Any] | None = None
    revision: dict[str, Any] | None = None
    packages: dict[str, Any] | None = None
    scorers: list[_Scorer] | None = None
    headline_metric: _Headline | None = None


class _Metric(Struct):
    value: Any = None


class _Result(Struct):
    name: str
    scorer: str = ""
    params: Any = None
    metrics: dict[str, _Metric] = {}


class _Stopping(Struct):
    early_stops: list[Any] = []


class _Results(Struct):
    scores: list[_Result] = []
    early_stopping: _Stopping | None = None
    headline: _Headline | None = None


class _Header(Struct):
    eval: _Eval
    status: str = "started"
    results: _Results | None = None

    @property
    def stopped_early(self) -> int:
        stopping = self.results and self.results.early_stopping
        return len(stopping.early_stops) if stopping else 0

    @property
    def is_vitals(self) -> bool:
        spec = self.eval
        return (spec.revision or {}).get("commit") == _VITALS or "vitals" in (spec.packages or {})

    @property
    def aggregate(self) -> str:
        named = " and ".join(self.eval.config.epochs_reducer or ["mean"])
        if match := re.fullmatch(r"pass_(at|k)_([1-9]\d{0,5})", named):
            return f"pass{'@' if match[1] == 'at' else '^'}{match[2]}"
        return {"max": "any", "at_least_1": "any"}.get(named, named)

    def headline(self) -> dict[str, float]:
        """By SCORER, and by KEY and SCORER/KEY for a scorer that gives dicts."""
        found = {}
        for result in self.results.scores if self.results else ():
            value = (
                result.metrics.get("accuracy") or result.metrics.get("mean") or _Metric()
            ).value
            if isinstance(value, int | float) and abs(value) < 1e100:
                scale = 100 if self.is_vitals and "accuracy" in result.metrics else 1
                for name in (support.score_name(result.name), f"{result.scorer}/{result.name}"):
                    found[name] = value / scale
        return found

    def declared_metric(self, metrics: dict[str, str]) -> str | None:
        """Return the task's `headline_metric`. Without one, Inspect merely shows its first."""
        if not (declared := self.eval.headline_metric):
            return None
        chosen = (self.results and self.results.headline) or declared
        named = (f"{chosen.scorer}/{chosen.score}", chosen.score or chosen.scorer or "")
        wanted = {f"scores.{support.score_name(name)}" for name in named}
        return next((name for name, column in metrics.items() if column in wanted), None)

    def graders(self) -> dict[str, str]:
        """Return each score's scorer and options, with the judge that it would have asked for."""
        options, kinds, seen = {}, {}, Counter[str]()
        for scorer in self.eval.scorers or ():
            kind = scorer.name.rpartition("/")[2]
            name = scorer.score_name or f"{kind}{seen[kind] or ''}"  # As Inspect numbers copies.
            options[name], kinds[name] = scorer.options, kind
            seen[kind] += 1
        for result in self.results.scores if self.results else ():
            if result.params is not None:  # These follow a later `inspect score`.
                options[result.scorer or result.name] = result.params
        return {
            support.score_name(name): support.describe(
                self._settings(name, kinds.get(name, name), given)
            )
            for name, given in options.items()
        }

    def _settings(self, name: str, scorer: str, given: Any) -> dict[str, Any]:
        options = dict(given) if isinstance(given, dict) else {}
        if not re.fullmatch(rf"{re.escape(scorer)}\d*", name):
            options["scorer"] = scorer
        roles = self.eval.model_roles or {}
        if scorer.startswith("model_graded_") and not self.is_vitals:
            role = options.pop("model_role", "grader")
            role = role.get("name") if isinstance(role, dict) else role
            options["model"] = options.get("model") or roles.get(str(role)) or self.eval.model
            options = {k: v for k, v in options.items() if v is not _DEFAULTS.get(k)}
        elif not _WITHOUT_JUDGE.fullmatch(scorer):
            options |= {f"{r} role": _model(roles[r]) for r in roles if _JUDGING_ROLE.search(r)}
        return options | {"model": _model(options.get("model"))}


def _model(model: Any) -> Any:
    """One spelling for a model given by name, as an object or as a role."""
    if isinstance(model, list):
        return sorted(map(_model, model), key=support.describe)
    if not isinstance(model, dict):
        return model
    return {"model": model.get("model"), "config": model.get("config")}


# A sample as a row

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHMENT = "attachment://"
_OUT_OF_TOKENS = ("max_tokens", "model_length", "length")  # The last is of version 1.


class _Score(Struct):
    value: Any = None
    answer: Any = None
    explanation: Any = None


class _Message(Struct):
    role: Any = None
    content: Any = None
    source: Any = None


class _Choice(Struct):
    message: _Message
    stop_reason: Any = None


class _Output(Struct):
    completion: str | None = None
    choices: list[_Choice] = []


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int | None = None
    total_cost: float | None = None


class _Error(Struct):
    message: str = ""


class _Event(Struct):
    event: Any = None
    type: Any = None
    name: Any = None
    model: Any = None
    cache: Any = None


class _Limit(Struct):
    type: Any = None


class _Sample(Struct):
    id: str | int
    epoch: int = 1
    input: str | list[_Message] = ""
    target: str | list[str] = ""
    messages: list[_Message] | None = None
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    score: _Score | None = None  # Logs of version 1.
    metadata: dict[str, Any] | None = None
    error: _Error | None = None
    model_usage: dict[str, _Usage] = {}
    total_time: float | None = None
    attachments: dict[str, str] = {}
    choices: Any = None
    events: list[_Event] | None = None
    invalidation: Any = None
    limit: _Limit | None = None


def _content(content: Any, sample: _Sample) -> str:
    """A message's text. Inspect may have moved it to the sample's attachments."""
    if isinstance(content, list):
        parts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(_content(part, sample) for part in parts if isinstance(part, str))
    text = str(content or "")
    if text.startswith(_ATTACHMENT):
        return sample.attachments.get(text.removeprefix(_ATTACHMENT), text)
    return text


def _value(value: Any) -> Any:
    """Inspect's letter grades as numbers. Other text is left to be parsed or refused later."""
    if isinstance(value, str):
        return _GRADES.get(value, value)
    return float(value) if isinstance(value, int) and abs(value) < 2**53 else value


def _scores(sample: _Sample) -> Record:
    scores: Record = {}
    for scorer, score in (
        sample.scores or ({"score": sample.score} if sample.score else {})
    ).items():
        if isinstance(score.value, dict):
            scores |= {f"{scorer}/{key}": _value(value) for key, value in score.value.items()}
        else:
            # Older versions score a judge's reply that holds no grade as incorrect.
            ungraded = str(score.explanation).startswith("Grade not found in model output")
            scores[support.score_name(scorer)] = None if ungraded else _value(score.value)
    return dict.fromkeys(scores) if sample.invalidation else scores


def _calls(sample: _Sample) -> Iterator[tuple[str | None, _Event]]:
    """Yield each call of a model, after the scorer that made it. The solver's come first."""
    scorer = None
    for event in sample.events or ():
        if event.event in ("span_begin", "step") and event.type == "scorer":
            scorer = support.score_name(str(event.name))
        elif event.event == "model":
            yield scorer, event


def _judges(sample: _Sample) -> dict[str, str]:
    """Return the models that each scorer called. A scorer's own code may choose them."""
    called: dict[str, set[str]] = {}
    for scorer, call in _calls(sample):
        if scorer:
            called.setdefault(scorer, set()).add(str(call.model))
    return {scorer: ", ".join(sorted(models)) for scorer, models in called.items()}


def _prompt(sample: _Sample) -> str:
    """Return the messages before the first reply. Examples that the input holds are among them."""
    sent = takewhile(lambda m: m.role != "assistant" or m.source == "input", sample.messages or ())
    return "\n".join(_content(message.content, sample) for message in sent)


def _is_cut_off(sample: _Sample) -> bool:
    """Whether the last reply, or the whole sample, ran out of tokens."""
    replies = sample.output.choices[:1] if sample.output else ()
    return any(reply.stop_reason in _OUT_OF_TOKENS for reply in replies) or (
        sample.limit is not None and sample.limit.type in ("token", "context")
    )


def _scorer_text(sample: _Sample, metric: str | None, part: str) -> str | None:
    """Return the answer or explanation of the metric's scorer. Other scorers may have another."""
    scores = sample.scores or {}
    own = [scores[metric]] if metric in scores else scores.values()
    texts = {text for score in own if isinstance(text := getattr(score, part), str)}
    return texts.pop() if len(texts) == 1 else None


def _shown(sample: _Sample, metric: str | None) -> Record:
    messages = [] if isinstance(sample.input, str) else sample.input
    shown = {
        "messages": [{"role": m.role, "content": _content(m.content, sample)} for m in messages],
        "choices": sample.choices,
        "answer": _scorer_text(sample, metric, "answer"),
        "reason": _scorer_text(sample, metric, "explanation"),
    }
    return {key: value for key, value in shown.items() if value}


def _record(sample: _Sample, options: ReadOptions, *, score_on_error: bool) -> Record:
    output = sample.output or _Output()
    reply = output.completion
    if not reply and output.choices:
        reply = output.choices[0].message.content
    usage = sample.model_usage.values()
    costs = [used.total_cost for used in usage if used.total_cost is not None]
    tokens = [used.total_tokens or used.input_tokens + used.output_tokens for used in usage]
    given = [sample.input] if isinstance(sample.input, str) else [m.content for m in sample.input]
    scores = _scores(sample)
    # Full marks in spite of an error were earned. Any lower score may be the error's doing.
    survived = score_on_error and bool(scores) and all(score == 1 for score in scores.values())
    hidden = {
        columns.GRADER: support.by_metric(_judges(sample)),
        columns.SHOWN: options.keep_text and _shown(sample, options.metric),
        support.PROMPT: _prompt(sample),
        support.CUT_OFF: _is_cut_off(sample),
        support.CACHED: any(call.cache == "read" for scorer, call in _calls(sample) if not scorer),
    }
    return {name: cell for name, cell in hidden.items() if cell} | {
        "id": str(sample.id),
        "trial": sample.epoch,
        "input": "\n".join(_content(part, sample) for part in given),
        "expected": sample.target or None,
        "text": None if reply is None else _content(reply, sample),
        "error": f"error: {sample.error.message}" if sample.error and not survived else None,
        "tokens": sum(tokens) if tokens else None,
        "cost": sum(costs) if costs and len(costs) == len(tokens) else None,
        "seconds": sample.total_time,
        "scores": scores,
        "metadata": sample.metadata or {},
    }


# A log as a table, and the choice of one in an eval set

_NAME = "Inspect"
_HEADERS = ("header.json", "_journal/start.json")
_OF_A_SET = (".eval-set-id", "eval-set.json", "logs.json")

_decode_sample = msgspec.json.Decoder(_Sample).decode


class _Task(Struct):
    task_id: str
    name: str | None = None
    model: str | None = None


class _Set(Struct):
    tasks: list[_Task] = []


def _archived(archive: Archive, name: str) -> Iterator[_Sample]:
    members = [m for m in archive.members if m.startswith("samples/") and m.endswith(".json")]
    for done, member in enumerate(members):
        data = archive.read(member)
        try:
            yield _decode_sample(data)
        except (ValueError, RecursionError):  # Inspect writes a bare NaN for "unscored".
            yield support.convert(jsontext.parse(data, name), _Sample, _NAME, name)
        progress.advance(f"Reading {name}", done + 1, len(members))


@contextmanager
def _opened(source: Source) -> Iterator[tuple[_Header, Iterable[_Sample]]]:
    if not source.head.startswith(b"PK"):
        header = support.convert(source.document, _Header, _NAME, source.name)
        samples = source.document.get("samples") or []
        yield header, support.convert(samples, list[_Sample], _NAME, source.name)
        return
    with source.open() as stream:
        archive = Archive(stream, source.name)
        first = next(name for name in _HEADERS if name in archive.members)
        stated = jsontext.parse(archive.read(first), source.name)
        yield support.convert(stated, _Header, _NAME, source.name), _archived(archive, source.name)


def _metrics(header: _Header, table: Table) -> dict[str, str]:
    """Scorers by name. A scorer that gives dicts has a metric per key, named by it if unique."""
    found = [columns.bare(column) for column in table.rows.columns if column.startswith("scores.")]
    declared = [scorer.score_name or scorer.name for scorer in header.eval.scorers or ()]
    parents = {name.rpartition("/")[0] for name in found}
    found = [name for name in found or declared if name not in parents]
    short = [name.rpartition("/")[2] for name in found]
    return {
        brief
        if short.count(brief) == 1 and brief == support.score_name(brief)
        else name: f"scores.{name}"
        for brief, name in zip(short, found, strict=True)
    }


def _rows(
    source: Source, header: _Header, samples: Iterable[_Sample], counts: Counter[str]
) -> Iterator[support.Placed]:
    on_error = bool(header.eval.config.score_on_error)
    for sample in samples:
        row = _record(sample, source.options, score_on_error=on_error)
        counts["inspect.invalidated"] += bool(sample.invalidation)
        counts["inspect.scored_on_error"] += bool(on_error and sample.error and row["scores"])
        yield f"sample {quoted(sample.id)} epoch {sample.epoch}", row


def _lacks_full_marks(table: Table) -> bool:
    scores = (column for column in table.rows if column.name.startswith("scores."))
    return any(cells.as_numbers(column)[0].max() == 0.5 for column in scores)


def _table(source: Source, header: _Header, samples: Iterable[_Sample]) -> Table:
    counts = Counter({"inspect.stopped_early": header.stopped_early})
    rows = _rows(source, header, samples, counts)
    table = support.build(source, _NAME, rows, headline=header.headline())
    spec, found = header.eval, set(table.rows["id"])
    planned = [str(case) for case in spec.dataset.sample_ids or ()]
    if planned == [str(n + 1) for n in range(len(planned))] and not found <= {*planned}:
        planned = []  # R's vitals writes 1 to n, whatever the samples are called.
    ids = {*planned, *found}
    epochs = spec.config.epochs if 0 < (spec.config.epochs or 0) < support.MAX_TRIALS else None
    partial = status = None
    notes = [Finding(key, samples=n) for key, n in counts.items() if n]
    if header.is_vitals and _lacks_full_marks(table):
        notes.append(Finding("inspect.rescaled"))
    lost = len(spec.dataset.sample_ids or ()) - len(ids)
    # Under score_on_error a run goes on to its end, and only then takes the status of its errors.
    if header.status != "success" and not (spec.config.score_on_error and header.results):
        status = Finding("partial.status", status=header.status)
        lost = lost if planned else max(1, (spec.dataset.samples or 0) - len(ids))
    elif spec.dataset.samples and len(ids) < spec.dataset.samples:
        partial = Finding("partial.samples", ran=len(ids), whole=spec.dataset.samples).says
    metrics, graders = _metrics(header, table), header.graders()
    scorers = {name: columns.bare(column) for name, column in metrics.items()}
    versioned = spec.task_version is not None
    table = replace(
        table,
        metrics=metrics,
        default_metric=header.declared_metric(metrics),
        headline={} if counts["inspect.invalidated"] else table.headline,
        model=spec.model,
        graders={
            name: grader
            for name, scorer in scorers.items()
            if (grader := graders.get(scorer) or graders.get(scorer.rpartition("/")[0]))
        },
        tasks={spec.task: support.describe(spec.task_version)} if versioned else {},
        planned=planned,
        lost=max(0, lost),
        trials=epochs,
        aggregate=header.aggregate,
        partial=partial,
        positional=ids == {str(number + 1) for number in range(len(ids))},
    )
    return support.mark_stopped(support.with_notes(table, notes), status)


def _logs(source: Source) -> Iterator[Source]:
    files = sorted(source.path.glob("*.eval")) + sorted(source.path.glob("*.json"))
    found = (Source(path, source.options) for path in files if path.name not in _OF_A_SET)
    return filter(_is_log, found)


def _chosen(source: Source) -> Path:
    """The log of one task and model of an eval set. A retry replaces the attempt before it."""
    tasks: dict[str, _Task] = {}
    if (manifest := source.path / "eval-set.json").is_file():
        tasks = {t.task_id: t for t in support.read_json(source, manifest, _Set, _NAME).tasks}
    attempts: dict[str, list[tuple[str, bool, Path]]] = {}
    for log in _logs(source):
        with _opened(log) as (header, _):
            spec = header.eval
        tasks[spec.task_id] = _Task(spec.task_id, spec.task, spec.model)
        attempt = (spec.created, header.status == "success", log.path)
        attempts.setdefault(spec.task_id, []).append(attempt)
    labels = Counter((task.name, task.model) for task in tasks.values())
    named = {
        f"{task.name},{task.model}" if labels[task.name, task.model] == 1 else key: task
        for key, task in tasks.items()
    }
    choices = {
        name: {task.task_id, *support.spellings(str(task.name), str(task.model))}
        for name, task in named.items()
    }
    name = support.choose(source, choices, "tasks or models of an eval set")
    if named[name].task_id not in attempts:
        raise Refusal.of("log_incomplete.eval_set", source.name, name=name)
    return max(attempts[named[name].task_id])[2]


def read(source: Source) -> Table:
    if source.path.is_dir():
        return replace(read(Source(_chosen(source), source.options)), name=source.name)
    with support.refusing_malformed(_NAME, source.name), _opened(source) as (header, samples):
        return replace(_table(source, header, samples), unpicked=source.pick)


def _is_log(source: Source) -> bool:
    if source.head.startswith(b"PK\x03\x04"):
        with source.open() as stream:
            return not Archive(stream, source.name).members.keys().isdisjoint(_HEADERS)
    log = source.document
    return support.has(log, "eval") and support.has(log["eval"], "task")


def detect(source: Source) -> bool:
    if source.path.is_dir():
        return any((source.path / name).is_file() for name in _OF_A_SET) and any(_logs(source))
    return _is_log(source)
