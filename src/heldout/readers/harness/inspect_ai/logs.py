"""One Inspect log as a table, and the choice of one in an eval set."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct

from heldout.core import phrases, progress
from heldout.core.findings import Refusal
from heldout.core.wording import quoted
from heldout.readers import cells, columns, jsontext
from heldout.readers.archive import Archive
from heldout.readers.harness import support
from heldout.readers.harness.inspect_ai.header import Header
from heldout.readers.harness.inspect_ai.samples import Sample, record
from heldout.readers.source import Source
from heldout.readers.table import Table

_NAME = "Inspect"
_HEADERS = ("header.json", "_journal/start.json")
_OF_A_SET = (".eval-set-id", "eval-set.json", "logs.json")
_NOTES = {
    "invalidated": "the log marks {} as invalidated. They are ungraded here, though Inspect's own "
    "figure counts them.",
    "scored on error": "{} had an error and a score, under score_on_error. Full marks count. Any "
    "other score may be the error's doing, and is a hole here.",
    "stopped early": "early stopping skipped {}. They count as absent, since what was skipped "
    "depends on how the run went.",
}
_RESCALED = "no sample has full marks, and vitals scales its own figure by the best grade it saw."

_decode_sample = msgspec.json.Decoder(Sample).decode


class _Task(Struct):
    task_id: str
    name: str | None = None
    model: str | None = None


class _Set(Struct):
    tasks: list[_Task] = []


def _archived(archive: Archive, name: str) -> Iterator[Sample]:
    members = [m for m in archive.members if m.startswith("samples/") and m.endswith(".json")]
    for done, member in enumerate(members):
        data = archive.read(member)
        try:
            yield _decode_sample(data)
        except (ValueError, RecursionError):  # Inspect writes a bare NaN for "unscored".
            yield support.typed(jsontext.parse(data, name), Sample, _NAME, name)
        progress.advance(f"Reading {name}", done + 1, len(members))


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Header, Iterable[Sample]]]:
    if not source.head.startswith(b"PK"):
        header = support.typed(source.document, Header, _NAME, source.name)
        samples = source.document.get("samples") or []
        yield header, support.typed(samples, list[Sample], _NAME, source.name)
        return
    with source.open() as stream:
        archive = Archive(stream, source.name)
        first = next(name for name in _HEADERS if name in archive.members)
        stated = jsontext.parse(archive.read(first), source.name)
        yield support.typed(stated, Header, _NAME, source.name), _archived(archive, source.name)


def _metrics(header: Header, table: Table) -> dict[str, str]:
    """Scorers by name. A scorer that gives dicts has a metric per key, named by it if unique."""
    found = [columns.bare(column) for column in table.rows.columns if column.startswith("scores.")]
    declared = [scorer.name for scorer in header.eval.scorers or ()]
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
    source: Source, header: Header, samples: Iterable[Sample], counts: Counter[str]
) -> Iterator[support.Placed]:
    on_error = bool(header.eval.config.score_on_error)
    for sample in samples:
        row = record(sample, source.options, score_on_error=on_error)
        counts["invalidated"] += bool(sample.invalidation)
        counts["scored on error"] += bool(on_error and sample.error and row["scores"])
        yield f"sample {quoted(sample.id)} epoch {sample.epoch}", row


def _lacks_full_marks(table: Table) -> bool:
    scores = (column for column in table.rows if column.name.startswith("scores."))
    return any(cells.as_numbers(column)[0].max() == 0.5 for column in scores)


def _table(source: Source, header: Header, samples: Iterable[Sample]) -> Table:
    counts = Counter({"stopped early": header.stopped_early})
    rows = _rows(source, header, samples, counts)
    table = support.build(source, _NAME, rows, headline=header.headline())
    spec, found = header.eval, set(table.rows["id"])
    planned = [str(case) for case in spec.dataset.sample_ids or ()]
    if planned == [str(n + 1) for n in range(len(planned))] and not found <= {*planned}:
        planned = []  # R's vitals writes 1 to n, whatever the samples are called.
    ids = {*planned, *found}
    epochs = spec.config.epochs if 0 < (spec.config.epochs or 0) < support.MAX_TRIALS else None
    partial = status = None
    notes = [_NOTES[kind].format(phrases.count(n, "sample")) for kind, n in counts.items() if n]
    if header.is_vitals and _lacks_full_marks(table):
        notes.append(_RESCALED)
    lost = len(spec.dataset.sample_ids or ()) - len(ids)
    # Under score_on_error a run goes on to its end, and only then takes the status of its errors.
    if header.status != "success" and not (spec.config.score_on_error and header.results):
        status = f"its status is {quoted(header.status)}"
        lost = lost if planned else max(1, (spec.dataset.samples or 0) - len(ids))
    elif spec.dataset.samples and len(ids) < spec.dataset.samples:
        partial = f"it covers {len(ids):,} of {spec.dataset.samples:,} samples"
    metrics, graders = _metrics(header, table), header.graders()
    scorers = {name: columns.bare(column) for name, column in metrics.items()}
    versioned = spec.task_version is not None
    table = replace(
        table,
        metrics=metrics,
        headline={} if counts["invalidated"] else table.headline,
        model=spec.model,
        graders={
            name: grader
            for name, scorer in scorers.items()
            if (grader := graders.get(scorer) or graders.get(scorer.rpartition("/")[0]))
        },
        tasks={spec.task: support.described(spec.task_version)} if versioned else {},
        planned=planned,
        lost=max(0, lost),
        trials=epochs,
        aggregate=header.aggregate,
        partial=partial,
        positional=ids == {str(number + 1) for number in range(len(ids))},
        notes=tuple(notes),
    )
    return support.stopped(table, status)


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
    with support.laid_out(_NAME, source.name), _opened(source) as (header, samples):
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
