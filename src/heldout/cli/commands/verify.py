from heldout.cli import cycle_text, output
from heldout.render import PlainFormat


def verify(
    report: str,
    baseline: str,
    candidate: str,
    /,
    *,
    cases: str | None = None,
    key_file: str | None = None,
    format: PlainFormat = "text",
) -> int:
    """Recompute a saved report, and name what differs. Exits 1 if anything does.

    It spends no look, and computes nothing on held-out cases from runs that no look has judged.

    Example: `heldout verify report.json old.jsonl new.jsonl`

    Args:
        report: A report of compare or gate, saved as JSON.
        baseline: The results of the system as it was.
        candidate: The results of the changed system.
        cases: The suite of a compare report, if it is not where the report says.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.commands import verification

    result = verification.verify(report, baseline, candidate, cases=cases, key=key_file)
    extent = "with its verdict and figures" if result.warnings else "in every field"
    headline = (
        f"Verified: these files give report {result.report[:12]}, {extent}."
        if result.verified
        else f"Not verified: report {result.report[:12]} differs from what these files give."
    )
    rows = [(each.field, each.message) for each in result.differences]
    notes = [note.message for note in result.warnings]
    output.show(result, format, [headline], cycle_text.table(rows), notes)
    return 0 if result.verified else 1
