"""The one door through which commands and the Python API read users' cases and results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from heldout import readers
from heldout.engine import Inputs
from heldout.errors import Refusal, quoted
from heldout.evidence.selection import Scope
from heldout.findings import Note
from heldout.policy import Files, Policy
from heldout.readers import Data, Run, Suite, cells
from heldout.readers.labels import Labels, read_labels


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """Runs and what goes with them. `policy` has its side settled."""

    runs: Mapping[str, Run]
    suite: Suite | None
    labels: Labels | None
    trusted: Labels | None
    scope: Scope
    policy: Policy
    warnings: tuple[Note, ...] = ()

    def pair(self, baseline: str, candidate: str) -> Inputs:
        return Inputs(
            baseline=self.runs[baseline],
            candidate=self.runs[candidate],
            suite=self.suite,
            labels=self.labels,
            trusted=self.trusted,
            scope=self.scope,
            warnings=self.warnings,
        )


def load_suite(cases: Data, *, id_field: str | None = None, keep_records: bool = False) -> Suite:
    suite = readers.read_suite(cases, id_field=id_field, keep_records=keep_records)
    _require_id_field(id_field, [suite])
    return suite


def load(
    results: Mapping[str, Data], files: Files, policy: Policy, *, with_text: bool = False
) -> Loaded:
    """Read one or more runs, each under a label, and the files that go with them."""
    id_field = files.id_field
    suite = None if files.cases is None else readers.read_suite(files.cases, id_field=id_field)
    grades = policy.oracle or policy.extract or (suite and "oracle" in suite.rows.columns)
    runs = {
        label: readers.read_run(data, label, id_field=id_field, keep_text=with_text or bool(grades))
        for label, data in results.items()
    }
    _require_id_field(id_field, [*runs.values(), *([suite] if suite else [])])
    return Loaded(
        runs=runs,
        suite=suite,
        labels=read_labels(files.labels, id_field) if files.labels else None,
        trusted=None if files.trusted is None else read_labels([files.trusted], id_field),
        scope=Scope(trained_on=_trained_on(files)),
        policy=policy,
    )


def _trained_on(files: Files) -> set[str] | None:
    if files.trained_on is None:
        return None
    rows = readers.read_suite(files.trained_on, id_field=files.id_field).rows
    named = {"id", "input_ref"} & set(rows.columns)
    return {value for column in named for value in cells.as_ids(rows[column]).drop_nulls()}


def _require_id_field(id_field: str | None, read: Sequence[Run | Suite]) -> None:
    """A file without the field may use its usual id, but the flag must apply to some file."""
    if id_field is not None and all(each.table.id_field is None for each in read):
        raise Refusal(f"there is no field {quoted(id_field)}", "Correct --id-field.", read[0].name)


def named(baseline: Data, candidate: Data, files: Files) -> dict[str, Any]:
    """The files of a comparison as the user named them. Rows in memory have no name."""

    def name(data: Data) -> str | None:
        return os.fspath(data) if readers.is_path(data) else None

    return {
        "baseline": name(baseline),
        "candidate": name(candidate),
        "cases": name(files.cases),
        "id_field": files.id_field,
        "labels": [name(labels) for labels in files.labels],
        "trusted": name(files.trusted),
        "trained_on": name(files.trained_on),
    }
