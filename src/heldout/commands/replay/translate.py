"""Records as the engine's inputs."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from heldout.commands.replay.bundle import Bundle
from heldout.commands.replay.draw import Draw
from heldout.commands.replay.files import Read, canonical
from heldout.commands.replay.judging import judge_of
from heldout.commands.replay.records import Case, Outputs
from heldout.engine import Inputs
from heldout.engine.evidence.measures import RAW
from heldout.engine.evidence.selection import Scope
from heldout.readers import Run, Suite
from heldout.readers.files.options import ReadOptions
from heldout.readers.labels import Labels, grader_name
from heldout.readers.tables.table import Table, TableBuilder


def inputs(bundle: Bundle, draw: Draw) -> Inputs:
    held_out = [case.record.id for case in bundle.cases if draw.holds_out(case.record.split_key)]
    return Inputs(
        baseline=_run(bundle.outputs["baseline"]),
        candidate=_run(bundle.outputs["candidate"]),
        suite=_suite(bundle).with_sides(pl.Series(held_out, dtype=pl.String)),
        labels=_labels(bundle),
        scope=Scope(excluded=draw.exclusions(bundle), own_split=True, may_be_disjoint=True),
    )


def _table(name: str, format: str, rows: Iterable[dict[str, Any]]) -> Table:
    placed = ((row["id"], row) for row in rows)
    return TableBuilder(name, ReadOptions()).extend(placed).table(format)


def _suite(bundle: Bundle) -> Suite:
    rows = (
        case.raw | {key: canonical(case.raw[key]) for key in ("oracle", "ext") if key in case.raw}
        for case in bundle.cases
    )
    return Suite.of(_table(f"suite {bundle.suite}", Case.SCHEMA, rows))


def _run(read: Read[Outputs]) -> Run:
    rows = (_row(case, output) for case, output in read.record.outputs.items())
    table = _table(read.where, Outputs.SCHEMA, rows)
    # Not Run.of, which takes a file without results for a mistake. Here it is an arm that failed.
    return Run(table, table.rows)


def _row(case: str, output: dict[str, Any]) -> dict[str, Any]:
    row = output | {"id": case, RAW: canonical(output)}
    if "error" in output:  # A plain table's "none" or "0" means no error. Here any text is one.
        row["error"] = f"error: {output['error']}"
    return row


def _labels(bundle: Bundle) -> Labels | None:
    judged = any(case.record.oracle.kind == "judge" for case in bundle.cases)
    if not judged or len(bundle.labels) < len(bundle.outputs):
        return None
    given = {arm: read.record.labels for arm, read in bundle.labels.items()}
    ids = sorted(given["baseline"].keys() & given["candidate"].keys())
    columns = [pl.Series("id", ids, pl.String)] + [
        pl.Series(arm, [float(given[arm][case] == "pass") for case in ids], pl.Float64)
        for arm in bundle.outputs
    ]
    return Labels(pl.DataFrame(columns), grader_name(judge_of(bundle)))
