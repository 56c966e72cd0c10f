"""The command that applies the repository's own policy."""

from heldout.cli.flags import CaseDestination, CaseDestinationFlags
from heldout.cli.output import note, show
from heldout.cli.running import ending_children
from heldout.core.findings import Refusal

_FIRST_POLICY = """\
# A heldout.toml to start from. It takes the flags of `heldout compare` as keys.
[check]
gate = "regression"
cases = "cases.jsonl"
candidate = "results.jsonl"

"""


def check(
    *,
    policy_from: str | None = None,
    save: bool = False,
    anchor: bool = False,
    work: str | None = None,
    output: CaseDestinationFlags = CaseDestination(),
) -> int:
    """Judge every suite by the policy in heldout.toml, and give one verdict.

    Example: `heldout check --policy-from origin/main`

    Args:
        policy_from: A git ref to take the policy and the saves from, so that a change cannot
            loosen its own gate.
        save: Save each suite's candidate as its baseline, and give no verdict.
        anchor: With --save: measure drift from these saves on.
        work: For one suite with a command: a folder that keeps its batches, to resume or verify.
    """
    from heldout.api.check import PolicyCheck, describe_saves

    if save and output.wants_report:
        raise Refusal.of("bad_usage.save_has_no_report")
    if anchor and not save:
        raise Refusal.of("bad_usage.anchor_needs_save")
    try:
        found = PolicyCheck.find(".", policy_from)
    except Refusal as refusal:
        if refusal.finding.key == "no_check":
            for line in _FIRST_POLICY.splitlines():
                note(line)
        raise
    if work is not None and (save or len(found.suites) > 1 or not found.suites[0].command):
        raise Refusal.of("bad_usage.work_needs_command")
    output.check(found.paths)
    with ending_children():
        if save:
            saves = found.save(anchor=anchor, with_text=output.include_text)
            show({"saves": saves}, output.format, describe_saves(saves))
            return 0
        report = found.judge(with_text=output.with_text, work=work)
    return output.deliver(report, found.paths)
