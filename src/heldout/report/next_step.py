"""What to do about a verdict. The result is known by now, so no step asks an easier question."""

from heldout.core import catalogue
from heldout.core.findings import Finding
from heldout.core.report import ReportData


def advise(report: ReportData) -> str:
    """Return one step, going only by what the report already shows."""
    return Finding(f"next.{_situation(report)}").message


def _situation(report: ReportData) -> str:
    if report.generalization:
        return report.generalization.decision
    if report.cycle:
        return "ship" if report.verdict == "pass" else "open_cycle"
    if report.verdict == "pass":
        if report.split == "optimize":
            return "confirm"
        return "merge" if report.policy.get("gate") in ("regression", "no_worse") else "adopt"
    if report.verdict == "fail":
        return "mend"
    codes = [reason.code for reason in report.reasons]
    if doubts(report):
        return "settle"
    if {"futile", "budget"} & set(codes):
        return "improve" if "futile" in codes else "resume"
    if "new_clusters" in codes or "too_few_clusters" in codes:
        return "more_clusters"
    return "more_cases" if "cases_needed" in codes or "too_few_cases" in codes else "remedy"


def doubts(report: ReportData) -> list[str]:
    """Return the codes of the doubts that stopped a pass."""
    if report.verdict != "insufficient":
        return []
    codes = dict.fromkeys(reason.code for reason in report.reasons)
    return [code for code in codes if code in catalogue.doubt_codes()]
