"""How files are read for a policy, before any seal is applied. Only the loader and cycle use it."""

from collections.abc import Sequence
from dataclasses import replace

from heldout import readers
from heldout.model.errors import Refusal, quoted
from heldout.model.files import Files
from heldout.model.policy import Policy
from heldout.readers import Data, Run, Suite
from heldout.readers.files.options import ReadOptions
from heldout.readers.files.source import locate
from heldout.readers.labels import Labels, read_labels
from heldout.readers.tables import cells, names
from heldout.readers.tables.table import Table


def run_table(
    data: Data,
    label: str,
    id_field: str | None,
    policy: Policy,
    *,
    keep_text: bool,
    screened: bool = False,
) -> Table:
    """A run's table. If it will be `screened`, a seal may know a case by any field but outputs."""
    named = [policy.metric, policy.cluster, *policy.slice_fields]
    fields = tuple(filter(None, [*named, *(guard.metric for guard in policy.guards)]))
    keep_text = keep_text or not readers.is_path(data)
    options = ReadOptions(
        id_field=id_field,
        metric=policy.metric,
        graded=grades(policy, None),
        keep_text=keep_text,
        fields=None if screened else fields,
    )
    table = readers.read(data, label, options)
    # Only the file can say that it brings oracles of its own, which need the outputs whole.
    if not keep_text and names.find(table.rows.columns, "oracle"):
        path, _ = locate(data)
        if path.is_file() or path.is_dir():  # A pipe can be read only once.
            return readers.read(data, label, replace(options, keep_text=True))
    return table


def suite_table(
    data: Data, id_field: str | None, metric: str | None, *, keep_records: bool = False
) -> Table:
    options = ReadOptions(role="suite", id_field=id_field, metric=metric, keep_records=keep_records)
    return readers.read(data, "cases", options)


def grades(policy: Policy, suite: Suite | None) -> bool:
    """Whether outputs will be graded, and so must be kept whole."""
    metrics = {policy.metric, *(guard.metric for guard in policy.guards)}
    own = suite is not None and "oracle" in suite.rows.columns
    return bool(policy.oracle or policy.extract or "oracle" in metrics or own)


def labels(files: Files) -> Labels | None:
    return read_labels(files.labels, files.id_field) if files.labels else None


def trusted(files: Files) -> Labels | None:
    return None if files.trusted is None else read_labels([files.trusted], files.id_field)


def trained_on(files: Files) -> set[str] | None:
    if files.trained_on is None:
        return None
    rows = readers.read_suite(files.trained_on, id_field=files.id_field).rows
    named = {"id", "input_ref"} & set(rows.columns)
    return {value for column in named for value in cells.as_ids(rows[column]).drop_nulls()}


def require_id_field(id_field: str | None, read: Sequence[Run | Suite]) -> None:
    """A file without the field may use its usual id, but the flag must apply to some file."""
    if id_field is not None and read and all(each.table.id_field is None for each in read):
        raise Refusal(f"there is no field {quoted(id_field)}", "Correct --id-field.", read[0].name)
