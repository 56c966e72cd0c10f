"""SWE-bench's results.json (lists of ids by outcome) and per_instance_details.json."""

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.wording import quoted
from heldout.readers import columns
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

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
# Terminal-Bench has lists of the same names, but with an entry for each attempt, and these counts.
_FOREIGN = ("n_resolved", "n_unresolved", "pass_at_k")


def _repository(ids: pl.Series) -> pl.Series:
    return ids.str.replace(r"-[^-]*$", "")


def _successes(document: Record) -> str | None:
    """The key under which a results file lists its resolved ids."""
    if not document.keys().isdisjoint(_FOREIGN):
        return None
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if any(isinstance(entry, dict) for entries in lists.values() for entry in entries):
        return None  # SWE-bench writes no rows.
    for key in ("resolved", "resolved_ids"):
        if key in lists and all(isinstance(case, str) for case in lists[key]):
            return key
    return None


def _is_details(document: Record) -> bool:
    rows = document.values()
    return any("__" in key for key in document) and all(support.has(r, "resolved") for r in rows)


def _results(source: Source, key: str) -> dict[str, Record]:
    outcomes: dict[str, Record] = {name: {"resolved": None, "error": name} for name in _ERRORS}
    # The report also lists these as unresolved, though it was the test rig that failed.
    outcomes["infra_failure_ids"] = {"resolved": None}
    outcomes |= {name: {"resolved": False} for name in _FAILURES}
    rows: dict[str, Record] = {case: {"resolved": True} for case in source.document[key]}
    for name, outcome in outcomes.items():
        for case in _listed(source, name):
            if rows.setdefault(case, outcome)["resolved"]:
                raise Refusal.of("log_inconsistent.swebench", source.name, case=case, name=name)
    for case in rows.keys() & _listed(source, "ambiguous_failure_ids"):
        rows[case] = rows[case] | {columns.DOUBT + "ambiguous_failure": True}
    return rows


def _headline(source: Source, listed: int) -> dict[str, float]:
    """A report from the cloud counts the whole dataset, even where only a part was submitted."""
    resolved, total = (source.document.get(f"{name}_instances") for name in ("resolved", "total"))
    if not isinstance(resolved, int) or not isinstance(total, int) or total <= 0:
        return {}
    submitted = source.document.get("submitted_instances")
    return {"resolved": resolved / (listed if 0 < listed == submitted else total)}


def _lost(source: Source, listed: int) -> int:
    """Instances of the dataset that were submitted, but are in no list."""
    total, submitted = (source.document.get(f"{n}_instances") for n in ("total", "submitted"))
    known = isinstance(total, int) and isinstance(submitted, int)
    return max(0, min(total, submitted) - listed) if known else 0


def _listed(source: Source, key: str) -> list[str]:
    cases = source.document.get(key)
    return [str(case) for case in cases] if isinstance(cases, list) else []


def read(source: Source) -> Table:
    key = _successes(source.document)
    rows = _results(source, key) if key else source.document
    only_successes = bool(key) and _FAILURES[0] not in source.document
    generated = _listed(source, "generated") if key else []
    untested = len(_listed(source, "infra_failure_ids"))
    if source.options.role == "suite":
        rows = {case: {"metadata": {"repo": case.rpartition("-")[0]}} for case in rows}
    return support.build(
        source,
        "SWE-bench",
        ((f"id {quoted(case)}", row | {"id": case}) for case, row in rows.items()),
        lower_is_better=frozenset({"api_calls"}),
        metrics={"resolved": "resolved"},
        default_metric="resolved",
        headline=_headline(source, len(rows)) if key and not only_successes else {},
        lost=_lost(source, len(rows)) if key and not only_successes else 0,
        notes=[Finding("swebench.untested", instances=untested)] if untested else (),
        derived={"repo": _repository},
        planned=sorted({*rows, *generated}) if only_successes and generated else (),
        unlisted={"resolved": False} if only_successes else None,
        partial=Finding("partial.successes") if key else None,
    )


def detect(source: Source) -> bool:
    return bool(_successes(source.document)) or _is_details(source.document)
