from typing import Annotated

from cyclopts import Parameter

from heldout.cli import reports
from heldout.model.errors import Refusal
from heldout.model.findings import Findings
from heldout.render import Format, schema, without_text


def report(
    saved: str,
    /,
    *,
    format: Format = "text",
    out: tuple[str, ...] = (),
    include_text: bool = False,
    case: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
) -> int:
    """Redraw a saved report or ranking, and exit with the code of its verdict.

    Nothing is recomputed or checked against the runs; `heldout verify` does that.

    Example: `heldout report result.json --out result.html --format markdown`

    Args:
        saved: A report or ranking that was saved as JSON.
        format: What to print.
        out: Also write the report to this file, in the format of its suffix. May repeat.
        include_text: Show the saved inputs and outputs in every format, not only in HTML.
        case: Print the listed case with this id, in place of the report.
    """
    reports.check_targets(out, [saved])
    result = schema.read(saved)
    lists_cases = not isinstance(result, Findings) or result.changes
    if include_text and lists_cases and without_text(result) == result:
        raise Refusal(
            "--include-text finds no inputs or outputs in this report",
            "Leave it out, or run the comparison again with --include-text.",
            saved,
        )
    return reports.deliver(result, format, out, include_text=include_text, case=case)
