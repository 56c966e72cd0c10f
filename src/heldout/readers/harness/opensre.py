"""OpenSRE's result folders: cases/CASE__MODE__LLM__INDEX.json beside report.json."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from heldout.core.findings import Finding, Refusal
from heldout.readers import cells
from heldout.readers.harness import cloudops, support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "OpenSRE"
_FILES = "*__*__*__*.json"


class _Metadata(Struct):
    ground_truth: cloudops.Triple | None = None


class _Case(Struct):
    case_id: str
    seen_shape: bool | None = None
    metadata: _Metadata | None = None


class _Run(Struct):
    mode: str
    llm: str
    ok: bool = True
    error: str | None = None
    final_diagnosis: dict[str, Any] | None = None
    latency_ms: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None


class _Score(Struct):
    metrics: dict[str, float | bool | None] = {}


class _Cell(Struct):
    case: _Case
    run: _Run
    score: _Score | None = None


class _Report(Struct):
    aborted: bool | None = None


def _folder(source: Source) -> Path:
    inner = source.path / "cases"
    return inner if inner.is_dir() else source.path


def detect(source: Source) -> bool:
    first = next(_folder(source).glob(_FILES), None)
    return first is not None and b'"benchmark_name"' in first.read_bytes()


def _trial(path: Path) -> int:
    if index := re.search(r"__([0-9]{1,4})$", path.stem):
        return int(index[1])
    raise Refusal.of("malformed_log.run_index", str(path))


def _record(cell: _Cell, trial: int) -> Record:
    run = cell.run
    row = cloudops.case(cell.case.case_id, (cell.case.metadata or _Metadata()).ground_truth)
    row["metadata"]["seen_shape"] = cell.case.seen_shape
    diagnosis = run.final_diagnosis or {}
    return row | {
        "trial": trial,
        "text": cells.text_of({"top_3_predictions": diagnosis.get("top_3_predictions") or []}),
        "scores": cell.score.metrics if cell.score else {},
        "error": None if run.ok else f"error: {run.error or 'the run failed'}",
        "seconds": None if run.latency_ms is None else run.latency_ms / 1000,
        "tokens": support.total((run.tokens_in, run.tokens_out)),
        "cost": support.total([run.cost_usd]),
    }


def read(source: Source) -> Table:
    folder = _folder(source)
    arms: dict[tuple[str, str], list[support.Placed]] = {}
    for path in sorted(folder.glob(_FILES)):
        cell = support.read_json(source, path, _Cell, _NAME)
        with support.refusing_malformed(_NAME, str(path)):
            row = _record(cell, _trial(path))
        arms.setdefault((cell.run.mode, cell.run.llm), []).append((path.name, row))
    named = {"/".join(arm): arm for arm in arms}
    choices = {name: support.spellings(*arm) for name, arm in named.items()}
    mode, llm = named[support.choose(source, choices, "modes and models")]
    rows = arms[mode, llm]
    report = folder / ".." / "report.json"
    aborted = report.is_file() and support.read_json(source, report, _Report, _NAME).aborted
    everyone = [row for arm in arms.values() for _, row in arm]
    table = cloudops.run_table(
        source,
        _NAME,
        rows,
        headline=support.case_means(row for _, row in rows),
        planned=sorted({row["id"] for row in everyone}),
        trials=len({row["trial"] for row in everyone}),
        aggregate="mean",
        model=llm,
        lost=1 if aborted else 0,  # It does not say how many.
    )
    return support.mark_stopped(table, Finding("partial.aborted") if aborted else None)
