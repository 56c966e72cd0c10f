from typing import Annotated

from cyclopts import Parameter

from heldout.cli.reports import CaseOutput, CaseOutputFlags
from heldout.model.files import Files
from heldout.model.policy import Policy


def compare(
    baseline: str,
    candidate: str,
    /,
    *,
    files: Annotated[
        Files, Parameter(name="*", group="Inputs", allow_leading_hyphen=True)
    ] = Files(),
    policy: Annotated[
        Policy, Parameter(name="*", group="Policy", allow_leading_hyphen=True)
    ] = Policy(),
    output: CaseOutputFlags = CaseOutput(),
    case: Annotated[str | None, Parameter(group="Output", allow_leading_hyphen=True)] = None,
) -> int:
    """Judge a candidate's results against a baseline's: pass, fail or insufficient.

    Example: `heldout compare old.jsonl new.jsonl --cases cases.jsonl --split heldout`

    Args:
        baseline: The results of the system as it was. FILE#NAME picks one run of several.
        candidate: The results of the changed system.
        case: Print the case with this id in full, in place of the report.
    """
    from heldout.commands.api import run_comparison

    output.check([baseline, candidate, *files.paths])
    with_text = output.with_text or case is not None
    report = run_comparison(baseline, candidate, files, policy, with_text=with_text)
    return output.deliver(report, files.paths, case)
