from typing import TYPE_CHECKING

from heldout.cli import output
from heldout.render import PlainFormat

if TYPE_CHECKING:
    from heldout.commands.verify.receipts import Vouched
    from heldout.commands.verify.verification import Verification


def verify(
    report: str,
    baseline: str | None = None,
    candidate: str | None = None,
    /,
    *,
    signer: str | None = None,
    work: str | None = None,
    cases: str | None = None,
    key_file: str | None = None,
    format: PlainFormat = "text",
) -> int:
    """Recompute a saved report or check its receipt, and exit 1 if anything differs.

    It spends no look, and computes nothing on held-out cases from runs that no look has judged.
    A report of an older revision exits with 3 if its verdict and figures agree.

    Example: `heldout verify report.json old.jsonl new.jsonl`

    Args:
        report: A report of compare, run or gate, saved as JSON.
        baseline: The results of the system as it was.
        candidate: The results of the changed system.
        signer: A public SSH key that must have signed the report's receipt. Needs no runs.
        work: The work folder of a report of run, if it is not where the report says.
        cases: The suite of a compare report, if it is not where the report says.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    recomputes = signer is None or any((baseline, work, cases, key_file))
    result: Verification | None = None
    blocks: list[list[str]] = []
    if signer is not None:
        from heldout.commands.verify import receipts

        result = vouched = receipts.check(report, signer)
        blocks += _of_receipt(vouched, report, recomputes=recomputes)
    if recomputes and (result is None or result.verified):
        from heldout.commands.verify import verification

        made = verification.verify(
            report, baseline, candidate, work=work, cases=cases, key=key_file
        )
        result = made if signer is None else vouched.with_recomputed(made)
        blocks = _of_recomputed(made) + blocks
    assert result is not None
    output.show(result, format, *blocks)
    return 0 if result.verified else 1 if result.differences else 3


def _differences(result: "Verification") -> list[str]:
    return list(output.table([(each.field, each.message) for each in result.differences]))


def _of_recomputed(result: "Verification") -> list[list[str]]:
    report = f"report {result.report[:12]}"
    if result.verified:
        headline = f"Verified: these files give {report}, in every field."
    elif result.differences:
        headline = f"Not verified: {report} differs from what these files give."
    else:
        headline = f"Not confirmed: these files give the verdict and figures of {report}, no more."
    return [[headline], _differences(result), [note.message for note in result.warnings]]


def _of_receipt(result: "Vouched", path: str, *, recomputes: bool) -> list[list[str]]:
    if not result.verified:
        return [[f"Not verified: this key does not vouch for {path}."], _differences(result)]
    signed = f"the key {result.signer} signed report {result.report[:12]}"
    rows = [(each.name, f"sha256 {each.digest.get('sha256')}") for each in result.inputs]
    return [
        [f"Signed: {signed}." if recomputes else f"Verified: {signed}. Nothing was recomputed."],
        list(output.table([("verdict", str(result.verdict).replace("_", " ")), *rows])),
    ]
