from typing import Annotated

from cyclopts import Parameter

from heldout.cli import output
from heldout.model.files import Files
from heldout.model.policy import Policy
from heldout.render import Format


def compare(
    baseline: str,
    candidate: str,
    /,
    *,
    files: Annotated[Files, Parameter(name="*", group="Inputs")] = Files(),
    policy: Annotated[
        Policy, Parameter(name="*", group="Policy", allow_leading_hyphen=True)
    ] = Policy(),
    format: Annotated[Format, Parameter(group="Output")] = "text",
    out: Annotated[tuple[str, ...], Parameter(group="Output")] = (),
    include_text: Annotated[bool, Parameter(group="Output")] = False,
) -> int:
    """Judge a candidate's results against a baseline's: pass, fail or insufficient.

    Example: `heldout compare old.jsonl new.jsonl --cases cases.jsonl --split heldout`

    Args:
        baseline: The results of the system as it was. FILE#NAME picks one run of several.
        candidate: The results of the changed system.
        format: What to print.
        out: Also write the report to this file, in the format of its suffix. May repeat.
        include_text: Put inputs and outputs into the report's list of changed cases.
    """
    from heldout.commands.api import run_comparison

    output.check_targets(out, [baseline, candidate, *files.paths])
    with_text = output.wants_text(format, out, include_text)
    report = run_comparison(baseline, candidate, files, policy, with_text=with_text)
    return output.deliver(report, format, out, include_text=include_text)
