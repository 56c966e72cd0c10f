"""Inspect logs, .eval and .json, read without Inspect."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from heldout.model import progress
from heldout.model.errors import quoted
from heldout.readers.files import jsontext
from heldout.readers.files.archive import Archive
from heldout.readers.files.source import Source
from heldout.readers.harness import common
from heldout.readers.tables import names
from heldout.readers.tables.table import Reader, Record, Table

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHMENT = "attachment://"
_HEADERS = ("header.json", "_journal/start.json")


class _Score(Struct):
    value: Any = None


class _Message(Struct):
    content: Any = None


class _Choice(Struct):
    message: _Message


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


class _Sample(Struct):
    id: str | int
    epoch: int = 1
    input: str | list[_Message] = ""
    target: str | list[str] = ""
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    score: _Score | None = None  # Logs of version 1.
    metadata: dict[str, Any] | None = None
    error: _Error | None = None
    model_usage: dict[str, _Usage] = {}
    total_time: float | None = None
    attachments: dict[str, str] = {}


class _Dataset(Struct):
    samples: int | None = None
    sample_ids: list[str | int] | None = None


class _Config(Struct):
    epochs: int | None = None
    epochs_reducer: list[str] | None = None


class _Scorer(Struct):
    name: str


class _Eval(Struct):
    dataset: _Dataset
    config: _Config
    scorers: list[_Scorer] | None = None


class _Result(Struct):
    name: str
    scorer: str = ""
    metrics: dict[str, _Score] = {}


class _Results(Struct):
    scores: list[_Result] = []


class _Header(Struct):
    eval: _Eval
    status: str = "started"
    results: _Results | None = None


_decode_sample = msgspec.json.Decoder(_Sample).decode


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
            scores[common.score_name(scorer)] = _value(score.value)
    return scores


def _record(sample: _Sample) -> Record:
    output = sample.output or _Output()
    reply = output.completion
    if not reply and output.choices:
        reply = output.choices[0].message.content
    usage = sample.model_usage.values()
    costs = [used.total_cost for used in usage if used.total_cost is not None]
    tokens = [used.total_tokens or used.input_tokens + used.output_tokens for used in usage]
    given = [sample.input] if isinstance(sample.input, str) else [m.content for m in sample.input]
    return {
        "id": str(sample.id),
        "trial": sample.epoch,
        "input": "\n".join(_content(part, sample) for part in given),
        "expected": sample.target or None,
        "text": None if reply is None else _content(reply, sample),
        "error": sample.error and f"error: {sample.error.message}",
        "tokens": sum(tokens) if tokens else None,
        "cost": sum(costs) if costs and len(costs) == len(tokens) else None,
        "seconds": sample.total_time,
        "scores": _scores(sample),
        "metadata": sample.metadata or {},
    }


def _archived(archive: Archive, name: str) -> Iterator[_Sample]:
    members = [m for m in archive.members if m.startswith("samples/") and m.endswith(".json")]
    for done, member in enumerate(members):
        data = archive.read(member)
        try:
            yield _decode_sample(data)
        except (ValueError, RecursionError):  # Inspect writes a bare NaN for "unscored".
            yield msgspec.convert(jsontext.parse(data, name), _Sample)
        progress.advance(f"Reading {name}", done + 1, len(members))


def _aggregate(reducers: list[str] | None) -> str:
    named = " and ".join(reducers or ["mean"])
    if match := re.fullmatch(r"pass_(at|k)_([1-9]\d{0,5})", named):
        return f"pass{'@' if match[1] == 'at' else '^'}{match[2]}"
    return {"max": "any", "at_least_1": "any"}.get(named, named)


def _metrics(header: _Header, table: Table) -> dict[str, str]:
    """Scorers by name. A scorer that gives dicts has a metric per key, named by it if unique."""
    found = [names.bare(column) for column in table.rows.columns if column.startswith("scores.")]
    declared = [scorer.name for scorer in header.eval.scorers or ()]
    parents = {name.rpartition("/")[0] for name in found}
    found = [name for name in found or declared if name not in parents]
    short = [name.rpartition("/")[2] for name in found]
    return {
        brief
        if short.count(brief) == 1 and brief == common.score_name(brief)
        else name: f"scores.{name}"
        for brief, name in zip(short, found, strict=True)
    }


def _headline(header: _Header) -> dict[str, float]:
    headline = {}
    for result in header.results.scores if header.results else ():
        reported = result.metrics.get("accuracy") or result.metrics.get("mean")
        if reported and isinstance(reported.value, float) and math.isfinite(reported.value):
            headline[result.name] = headline[f"{result.scorer}/{result.name}"] = reported.value
    return headline


def _table(source: Source, header: _Header, samples: Iterable[_Sample]) -> Table:
    rows = ((f"sample {quoted(s.id)} epoch {s.epoch}", _record(s)) for s in samples)
    table = common.build(source, "Inspect", rows, headline=_headline(header))
    dataset, config = header.eval.dataset, header.eval.config
    planned = [str(case) for case in dataset.sample_ids or ()]
    ids = {*planned, *table.rows["id"]}
    partial = None
    notes: tuple[str, ...] = ()
    if header.status != "success":
        partial = f"its status is {quoted(header.status)}"
        notes = (f"the run did not finish: {partial}.",)
    elif dataset.samples and len(ids) < dataset.samples:
        partial = f"it covers {len(ids):,} of {dataset.samples:,} samples"
    return replace(
        table,
        metrics=_metrics(header, table),
        planned=planned,
        trials=config.epochs if config.epochs and 0 < config.epochs < common.MAX_TRIALS else None,
        aggregate=_aggregate(config.epochs_reducer),
        partial=partial,
        positional=ids == {str(number + 1) for number in range(len(ids))},
        notes=notes,
    )


def _read(source: Source) -> Table:
    with common.laid_out("Inspect", source.name):
        if not source.head.startswith(b"PK"):
            log = source.document
            samples = msgspec.convert(log.get("samples") or [], list[_Sample])
            return _table(source, msgspec.convert(log, _Header), samples)
        with source.open() as stream:
            archive = Archive(stream, source.name)
            first = next(name for name in _HEADERS if name in archive.members)
            header = msgspec.convert(jsontext.parse(archive.read(first), source.name), _Header)
            return _table(source, header, _archived(archive, source.name))


def _detect(source: Source) -> bool:
    if source.head.startswith(b"PK\x03\x04"):
        with source.open() as stream:
            return not Archive(stream, source.name).members.keys().isdisjoint(_HEADERS)
    log = source.document
    return isinstance(log, dict) and isinstance(log.get("eval"), dict) and "task" in log["eval"]


READER = Reader("Inspect", _detect, _read)
