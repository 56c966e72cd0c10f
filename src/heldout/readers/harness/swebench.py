"""SWE-bench's results.json (lists of ids by outcome) and per_instance_details.json."""

import polars as pl

from heldout.model.errors import Refusal, quoted
from heldout.readers.files.source import Source
from heldout.readers.harness import common
from heldout.readers.tables.table import Reader, Record, Table

# Lists that name instances for which there is no verdict. Other lists, such as `generated` and
# `applied`, only record how far an instance got.
_ERRORS = (
    "no_generation",
    "no_logs",
    "install_fail",
    "reset_failed",
    "test_errored",
    "test_timeout",
    "error_ids",
    "incomplete_ids",
)
# The harness's own report lists its failures too, so what it does not list was never run.
_FAILURES = ("unresolved_ids", "empty_patch_ids")


def _repository(ids: pl.Series) -> pl.Series:
    return ids.str.replace(r"-[^-]*$", "")


def _successes(document: object) -> str | None:
    """The key under which a results file lists its resolved ids."""
    if isinstance(document, dict):
        for key in ("resolved", "resolved_ids"):
            ids = document.get(key)
            if isinstance(ids, list) and all(isinstance(case, str) for case in ids):
                return key
    return None


def _is_details(document: object) -> bool:
    return (
        isinstance(document, dict)
        and any("__" in key for key in document)
        and all(isinstance(row, dict) and "resolved" in row for row in document.values())
    )


def _results(source: Source, key: str) -> dict[str, Record]:
    rows: dict[str, Record] = {case: {"resolved": True} for case in source.document[key]}
    for error in _ERRORS:
        for case in _listed(source, error):
            if rows.setdefault(case, {"resolved": None, "error": error})["resolved"]:
                raise Refusal(
                    f"{quoted(case)} is listed both as resolved and under {error}",
                    "Write the file again from the evaluation logs.",
                    source.name,
                )
    failures = (case for key in _FAILURES for case in _listed(source, key))
    return {case: {"resolved": False} for case in failures} | rows


def _listed(source: Source, key: str) -> list[str]:
    cases = source.document.get(key)
    return [str(case) for case in cases] if isinstance(cases, list) else []


def _read(source: Source) -> Table:
    key = _successes(source.document)
    rows = _results(source, key) if key else source.document
    only_successes = bool(key) and _FAILURES[0] not in source.document
    generated = _listed(source, "generated") if key else []
    if source.options.role == "suite":
        rows = {case: {"metadata": {"repo": case.rpartition("-")[0]}} for case in rows}
    return common.build(
        source,
        "SWE-bench",
        ((f"id {quoted(case)}", row | {"id": case}) for case, row in rows.items()),
        lower_is_better=frozenset({"api_calls"}),
        metrics={"resolved": "resolved"},
        default_metric="resolved",
        derived={"repo": _repository},
        planned=sorted({*rows, *generated}) if only_successes and generated else (),
        unlisted={"resolved": False} if only_successes else None,
        partial="it may list only successes, or only some instances" if key else None,
    )


READER = Reader(
    "SWE-bench",
    lambda source: bool(_successes(source.document)) or _is_details(source.document),
    _read,
)
