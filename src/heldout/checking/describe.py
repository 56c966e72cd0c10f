"""One report of several suites. Whatever it takes from a suite's own report names that suite."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from msgspec import structs

from heldout.checking.verdict import JudgedSuite
from heldout.core.findings import Finding
from heldout.core.report import Change, Holes, Outcomes, ReportData, SuiteResult, in_words
from heldout.engine import explanation, suites
from heldout.engine.decision import WORST_FIRST, Decision
from heldout.engine.describe import accepted, evaluator
from heldout.engine.listing import MOST_LISTED
from heldout.readers.digests import json_digest
from heldout.report.objects import Report, report_of

_FEWEST_LISTED = 25  # Of each suite's regressions, and of its improvements.
# The lists that each suite adds to, and the field of an entry that takes the suite's name.
_NAMED_BY = dict.fromkeys(("guards", "also", "limits"), "metric") | {"slices": "field"}


def describe(judged: Sequence[JudgedSuite], average: Decision) -> Report:
    """Return the report. Its verdict is the worst of the average's and the suites'."""
    decision = _word_for_average(average, judged).adding(judged)
    reports = {each.suite.name: each.evaluation.report for each in judged}
    results = tuple(map(_summarise, judged))
    reasons = list(explanation.reasons(decision))
    if any(reason.code == "drift" for reason in reasons):
        reasons.append(Finding("drift.check"))
    asked = {s.name: [s.weight, s.threshold, s.required, reports[s.name].id] for s in results}
    worst_first = sorted(judged, key=lambda s: WORST_FIRST.index(s.evaluation.decision.verdict))
    changes = (change for each in worst_first for change in _list_changes(each, len(judged)))
    own_accepted = (code for report in reports.values() for code in report.accepted)
    added = {key: value for r in average.results for key, value in r.report_fields.items()}
    report = ReportData(
        id=json_digest([average.policy.stated(), sorted(asked.items())]),
        verdict=decision.verdict,
        split="all" if len(sides := {r.split for r in reports.values()}) > 1 else sides.pop(),
        reasons=in_words(reasons),
        warnings=in_words([*decision.notes, *_merge_warnings(judged)]),
        accepted=tuple(sorted({*own_accepted, *accepted(average.policy, *decision.notes)})),
        primary=average.assessed.estimate,
        outcomes=Outcomes(*(_count_holes(reports, role) for role in ("baseline", "candidate"))),
        strata=None,
        suites=results,
        retrieval=None,
        selection=dict(sum((Counter(r.selection) for r in reports.values()), Counter[str]())),
        holdout_digest=None,
        saves={name: r.saves["baseline"] for name, r in reports.items() if "baseline" in r.saves},
        policy=average.policy.stated(),
        evaluator=evaluator(),
        hotspots=tuple(
            structs.replace(spot, suite=each.suite.name)
            for each in worst_first
            for spot in each.evaluation.report.hotspots
        ),
        guard_ties=sum(report.guard_ties for report in reports.values()),
        changes=tuple(sorted(changes, key=lambda change: change.direction != "loss")),
        guard_cases=tuple(_in_suite(c, s) for s, own in reports.items() for c in own.guard_cases),
        **_join_lists(reports),
        **added,
    )
    rows = (each.evaluation.rows.with_columns(suite=pl.lit(each.suite.name)) for each in judged)
    return report_of(report, pl.concat(rows, how="diagonal_relaxed"))


def _word_for_average(average: Decision, judged: Sequence[JudgedSuite]) -> Decision:
    """Return the decision with reasons that say what they are about, and which suites fell."""
    fell = [each.suite.name for each in judged if each.evaluation.decision.assessed.gain < 0]
    about: dict[str, Any] = {
        "suites": len(judged),
        "fell": Finding("suites_behind", names=fell) if fell else None,
        "held": Finding("no_suite_worse") if average.adding(judged).verdict == "pass" else None,
    }
    results = []
    for result in average.results:
        said = [Finding("on_average", cause=first, **about) for first in result.reasons[:1]]
        results.append(replace(result, reasons=(*said, *result.reasons[1:])))
        about |= {"fell": None, "held": None} if said else {}
    return replace(average, results=tuple(results))


def _summarise(judged: JudgedSuite) -> SuiteResult:
    suite, decision = judged.suite, judged.evaluation.decision
    margin = next(result for result in decision.results if result.subject == suites.SUBJECT)
    assert margin.assessed is not None
    return SuiteResult(
        **margin.assessed.fields(),
        name=suite.name,
        weight=suite.weight,
        required=suite.required,
        verdict=margin.shown_verdict if decision.verdict == "pass" else decision.verdict,
        stops_pass=decision.verdict != "pass",
    )


def _merge_warnings(judged: Sequence[JudgedSuite]) -> Iterator[Finding]:
    """Yield each warning once, with the suites that have it."""
    found: dict[str, tuple[Finding, list[str]]] = {}
    for each in judged:
        for message, warning in {w.message: w for w in each.evaluation.warnings}.items():
            found.setdefault(message, (warning, []))[1].append(each.suite.name)
    return (Finding("in_suites", cause=warning, names=names) for warning, names in found.values())


def _count_holes(reports: dict[str, ReportData], role: str) -> Holes:
    each = (structs.astuple(getattr(report.outcomes, role)) for report in reports.values())
    return Holes(*map(sum, zip(*each, strict=True)))


def _join_lists(reports: dict[str, ReportData]) -> dict[str, Any]:
    return {
        kind: tuple(
            structs.replace(entry, **{field: f"{name}/{getattr(entry, field)}"})
            for name, report in reports.items()
            for entry in getattr(report, kind)
        )
        for kind, field in _NAMED_BY.items()
    }


def _list_changes(judged: JudgedSuite, count: int) -> Iterator[Change]:
    most = max(_FEWEST_LISTED, MOST_LISTED // count)
    for direction in ("loss", "win"):
        listed = [each for each in judged.evaluation.report.changes if each.direction == direction]
        kept = listed[:most] + [each for each in listed[most:] if each.guards][:most]
        yield from (_in_suite(each, judged.suite.name) for each in kept)


def _in_suite(change: Change, suite: str) -> Change:
    fields = change.fields | {"suite": suite}
    return structs.replace(change, id=f"{suite}/{change.id}", fields=fields)
