"""Guards, slices and rankings as rows of finished text, which every format lays out."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from heldout.core import phrases, wording
from heldout.core.checks import Guard
from heldout.core.report import (
    ClassChange,
    Estimate,
    Grader,
    GuardResult,
    Hotspot,
    LimitResult,
    OtherMetric,
    RankedPair,
    Ranking,
    ReportData,
    SliceResult,
    SuiteResult,
)
from heldout.report.cases import guard_name, slice_name, stops_pass


class Span(Struct, frozen=True):
    """What a row's plot shows: a value, its interval, and the threshold it is held against."""

    value: float | None
    lower: float | None
    upper: float | None
    rate: bool
    lower_is_better: bool
    threshold: float | None = None

    @classmethod
    def of(cls, e: Estimate) -> "Span":
        return cls(e.delta, e.lower, e.upper, e.rate, e.lower_is_better, e.threshold)


class Row(Struct, frozen=True):
    """A name, its figures, and what the gate made of them. `tone` only chooses a style.

    `picks` is the label or guard by which a page can find the row's cases.
    """

    name: str
    figures: tuple[str, ...]
    span: Span
    status: str = ""
    tone: str = ""
    picks: str = ""


class ReportTable(Struct, frozen=True, kw_only=True):
    """Rows, the most telling first when there are many.

    Attributes:
        columns: The headings of a row's name and figures.
        status: The heading of its status, if rows have one.
        one_scale: Whether the rows are in one unit, and so share an axis.
        differences: Whether the plotted values are differences, not levels.
    """

    title: str
    columns: tuple[str, ...]
    rows: Sequence[Row]
    status: str = ""
    note: str = ""
    one_scale: bool = True
    differences: bool = True
    plotted: bool = True

    def rest(self, shown: int) -> str:
        """Return what is left out when only so many rows are shown."""
        left = Counter(row.status for row in self.rows[shown:])
        if not left:
            return ""
        kinds = ", ".join(f"{number:,} {status}" for status, number in left.items() if status)
        detail = f" ({kinds})" if kinds else ""
        return f"{left.total():,} more{detail} in the JSON report."


FEW = 20  # Some formats show no more rows.
_WORST_FIRST = ("fail", "insufficient", "pass")
_UNTESTED_COLUMNS = ("n", "baseline", "candidate", "difference")
_SLICES_NOTE = (
    "Only a slice that fails or is required affects the verdict. "
    "A fail allows for the number of slices; the intervals do not."
)
_SUITES_NOTE = (
    "The average is in shares of each suite's range. Only a required suite must be shown to be "
    "within its margin. One that is not shown to be worse may still be worse."
)
_HOTSPOTS = {
    "field": "{1} = {0}",
    "class": "class {0}",
    "hole": "no score ({0})",
    "error": "error: {0}",
    "answer": "new answer: {0}",
}
_WHY = {"behind": "behind the leader", "check": "failed a check"}
_Check = TypeVar("_Check", bound=Estimate | LimitResult)


def _columns(name: str, first: Estimate | LimitResult) -> tuple[str, ...]:
    figures = ("baseline", "candidate", "difference")
    own = figures if isinstance(first, Estimate) else ("candidate",)
    return name, "n", *own, f"{phrases.coverage(first.alpha)} interval"


def _ends(e: Estimate) -> str:
    if e.lower is None or e.upper is None:
        return "none"
    return f"{phrases.signed(e.lower, e.rate)} to {phrases.signed(e.upper, e.rate)}"


def _row(
    name: str, e: Estimate, status: str = "", tone: str = "", picks: str = "", share: str = ""
) -> Row:
    levels = (phrases.level(value, e.rate) for value in (e.baseline, e.candidate))
    figures = (f"{e.n:,}", *levels, phrases.change(e.delta, e.rate) + share, _ends(e))
    return Row(name, figures, Span.of(e), status, tone, picks)


def _whole(report: ReportData) -> str:
    if len(report.suites) > 1:
        return "weighted average"
    return {"all": "all cases", "heldout": "held-out"}.get(report.split, report.split)


def list_sides(report: ReportData) -> list[tuple[str, Estimate]]:
    """Return each side of the split, unless it is the one that decided."""
    strata, whole = report.strata, _whole(report)
    both = (("optimize", strata.optimize), ("held-out", strata.held_out)) if strata else ()
    return [(name, estimate) for name, estimate in both if estimate and name != whole]


def overall(report: ReportData) -> ReportTable | None:
    """Return the estimate that decided, beside each side of the split."""
    if (primary := report.primary) is None:
        return None
    rows = [_row(name, estimate) for name, estimate in list_sides(report)]
    decided = _row(_whole(report), primary, tone="main")
    return ReportTable(
        title="The difference",
        columns=_columns("cases", primary),
        rows=[*rows, decided] if report.cycle else [decided, *rows],
    )


def relative_change(guard: GuardResult) -> str:
    """Return the difference as a share of the baseline, in brackets, if the margin is one too."""
    if Guard.parse(guard.guard).relative and guard.baseline and guard.delta:
        return f" ({phrases.signed(guard.delta / abs(guard.baseline), rate=True)}%)"
    return ""


def _guard_row(guard: GuardResult) -> Row:
    asked, share = Guard.parse(guard.guard), relative_change(guard)
    margin = phrases.amount(guard.threshold, guard.rate)
    if asked.relative:
        margin = f"{100 * asked.margin:g}%"
    name = f"{guard.metric} (may {'rise' if guard.lower_is_better else 'fall'} {margin})"
    return _row(name, guard, guard.verdict, guard.verdict, guard_name(guard.metric), share)


def _also_row(e: GuardResult) -> Row:
    return _row(e.metric, e, e.verdict, e.verdict, guard_name(e.metric))


def _slice_row(part: SliceResult) -> Row:
    status = part.verdict + (", required" if part.required else "")
    tone = part.verdict if part.required or part.verdict != "insufficient" else ""
    return _row(slice_name(part), part, status, tone, slice_name(part))


def is_binding(suite: SuiteResult) -> bool:
    """Whether anything but a pass of this suite stops the gate's."""
    return suite.required or suite.stops_pass or not suite.n


def suite_row(suite: SuiteResult) -> Row:
    status, tone = suite.verdict + (", required" if suite.required else ""), str(suite.verdict)
    best_case = -(suite.lower or 0) if suite.lower_is_better else suite.upper or 0
    if suite.verdict == "insufficient" and not is_binding(suite) and best_case >= 0:
        status, tone = "not shown to be worse", ""
    name = f"{suite.name} ({suite.metric})"
    row = _row(name, suite, status if suite.n else "no cases", tone, f"suite = {suite.name}")
    asked = phrases.number(suite.weight), phrases.size(suite.threshold, suite.rate)
    return replace(row, figures=(*asked, *row.figures))


def _suites(report: ReportData) -> ReportTable | None:
    suites = sorted(report.suites, key=lambda s: (s.verdict != "fail", not is_binding(s)))
    table = _checks("Suites", "suite", suites, suite_row, _SUITES_NOTE)
    return table and replace(table, columns=("suite", "weight", "margin", *table.columns[1:]))


def _race(report: ReportData) -> ReportTable | None:
    """Return the candidates: the leader, and then the others by how long they lasted."""
    if (race := report.race) is None:
        return None
    rate, rows = bool(report.primary and report.primary.rate), []
    for each in sorted(race.candidates, key=lambda c: (c.name != race.leader, -c.cases_run)):
        status = {race.leader: "leader", race.winner: "winner"}.get(each.name, "not tested")
        if each.dropped:
            status = f"dropped after {phrases.count(each.cases_run, 'case')}: {_WHY[each.dropped]}"
        figures = (f"{each.cases_run:,}", phrases.level(each.mean, rate))
        span = Span(each.mean, None, None, rate, False)
        rows.append(Row(each.name, figures, span, status, "main" * (each.name == race.leader)))
    return ReportTable(
        title="Candidates",
        columns=("candidate", "cases run", "mean"),
        rows=rows,
        status="outcome",
        note="Each mean is over the cases that its candidate ran. The leader's tends to flatter "
        "it, because it was picked for that mean, so go by the interval.",
        differences=False,
        plotted=False,
    )


def _level_ends(lower: float | None, upper: float | None, rate: bool) -> str:
    if lower is None and upper is None:
        return "none"
    return f"{phrases.level(lower, rate)} to {phrases.level(upper, rate)}"


def limit_row(e: LimitResult) -> Row:
    side = "above" if e.kind == "floor" else "below"
    return Row(
        f"{e.metric} {side} {phrases.level(e.limit, e.rate)}",
        (f"{e.n:,}", phrases.level(e.candidate, e.rate), _level_ends(e.lower, e.upper, e.rate)),
        Span(e.candidate, e.lower, e.upper, e.rate, e.kind == "ceiling", e.limit),
        e.verdict,
        e.verdict,
    )


def _checks(
    title: str, name: str, results: Sequence[_Check], row: Callable[[_Check], Row], note: str = ""
) -> ReportTable | None:
    """Return the table of one kind of check, whose first column is headed `name`."""
    if not results:
        return None
    return ReportTable(
        title=title,
        columns=_columns(name, results[0]),
        rows=[row(result) for result in results],
        status="verdict",
        note=note,
        one_scale=isinstance(results[0], SliceResult),
        differences=isinstance(results[0], Estimate),
    )


def _untested_row(name: str, e: ClassChange | OtherMetric, rate: bool) -> Row:
    levels = (phrases.level(value, rate) for value in (e.baseline, e.candidate))
    figures = (f"{e.n:,}", *levels, phrases.change(e.delta, rate))
    return Row(name, figures, Span(e.delta, None, None, rate, False))


def hotspot_row(spot: Hotspot, report: ReportData) -> Row:
    name = _HOTSPOTS[spot.kind].format(spot.value, spot.field)
    whole = next((suite for suite in report.suites if suite.name == spot.suite), report.primary)
    rate = bool(whole and whole.rate) or bool(report.classes)
    listed = " listed" if whole and spot.of < whole.losses and spot.n is None else ""
    means = (phrases.level(mean, rate) for mean in (spot.baseline, spot.candidate))
    group = ("", "", "") if spot.n is None else (f"{spot.n:,}", *means)
    figures = (f"{spot.losses:,} of {spot.of:,}{listed}", *group)
    title = f"{name} of {spot.suite}" if spot.suite else name
    return Row(title, figures, Span(None, None, None, rate, False), picks=name)


def _is_no_worse(e: OtherMetric) -> bool:
    return e.delta <= 0 if e.lower_is_better is not False else e.delta >= 0


def _concern(part: SliceResult, many: bool) -> tuple[bool, bool, bool, float]:
    """Among many slices the largest drops are those of the smallest, so allow for their noise."""
    best_case = part.lower if part.lower_is_better else part.upper
    value = best_case if many and not stops_pass(part) else part.delta
    gain = math.inf if value is None else -value if part.lower_is_better else value
    return part.verdict != "fail", not stops_pass(part), many and not part.required, gain


def of_report(report: ReportData) -> list[ReportTable]:
    """Return the tables that have rows. Those that can stop a pass come first."""
    guards = sorted(report.guards, key=lambda guard: _WORST_FIRST.index(guard.verdict))
    unmeasured = " ".join(
        f"The guard on {guard.metric} leaves out {phrases.count(guard.left_out, 'case')} "
        "not measured in both arms."
        for guard in report.guards
        if guard.left_out
    )
    many = len(report.slices) > FEW
    slices = sorted(report.slices, key=lambda part: _concern(part, many))
    order = " The most worrying come first." if many else ""
    others = sorted(report.other_metrics, key=_is_no_worse)
    testers = " or ".join(wording.current_spelling()(name, None) for name in ("guard", "also"))
    found = (
        _race(report),
        _suites(report),
        _checks("Metrics that must pass too", "also", report.also, _also_row),
        _checks("Guards", "guard", guards, _guard_row, unmeasured),
        _checks("Floors and ceilings", "limit", report.limits, limit_row),
        ReportTable(
            title="Where the regressions gather (not tested)",
            columns=("regressions gather in", "regressions", "n", "baseline", "candidate"),
            rows=[hotspot_row(spot, report) for spot in report.hotspots],
            note="Found by searching, with no test and no part in the verdict. The figures are "
            "plain means of the cases' own scores.",
            plotted=False,
        ),
        _checks("Slices", "slice", slices, _slice_row, _SLICES_NOTE + order),
        ReportTable(
            title="Classes whose F1 moved",
            columns=("class", *_UNTESTED_COLUMNS),
            rows=[_untested_row(each.label, each, rate=False) for each in report.classes],
            note="Each class's own F1, with no test.",
        ),
        ReportTable(
            title="Other metrics (not tested)",
            columns=("not tested", *_UNTESTED_COLUMNS),
            rows=[_untested_row(each.metric, each, each.rate) for each in others],
            note=f"Plain means, with no part in the verdict. {testers} tests one.",
            plotted=False,
        ),
    )
    return [table for table in found if table and table.rows]


def standings(ranking: Ranking) -> ReportTable:
    holes = any(run.holes.total for run in ranking.runs)
    ranked = ranking.grader == Grader("oracle", ranking.metric) and not ranking.resampling
    words = phrases.unranked if ranked else phrases.holes
    rows = []
    for run in ranking.runs:
        mean = phrases.level(run.mean, ranking.rate)
        ends = _level_ends(run.lower, run.upper, ranking.rate)
        rows.append(
            Row(
                run.name,
                (str(run.rank), mean, ends, *[words(run.holes)] * holes),
                Span(run.mean, run.lower, run.upper, ranking.rate, ranking.lower_is_better),
                "top" if run.top else "",
                "main" if run.top else "",
            )
        )
    figure = "value" if ranking.resampling else "mean"
    interval = f"{phrases.coverage(ranking.alpha)} interval"
    return ReportTable(
        title="Runs",
        columns=("run", "rank", figure, interval, *["missing" if ranked else "holes"] * holes),
        rows=rows,
        status="group",
        note="The top group is the best run and those that these cases cannot tell from it. "
        "The paired tests decide that, not whether intervals overlap.",
        differences=False,
    )


def _pair_row(pair: RankedPair) -> Row:
    p = phrases.p_value(pair.p_holm).removeprefix("p ").removeprefix("= ")
    return Row(
        f"{pair.ahead} vs {pair.behind}",
        (phrases.change(pair.delta, pair.rate), _ends(pair), p),
        Span(pair.delta, pair.lower, pair.upper, pair.rate, pair.lower_is_better),
        "distinct" if pair.distinct else "cannot tell",
        "pass" if pair.distinct else "",
    )


def pairs(ranking: Ranking) -> ReportTable | None:
    if not ranking.pairs:
        return None
    place = {run.name: number for number, run in enumerate(ranking.runs)}
    ordered = sorted(ranking.pairs, key=lambda p: (place.get(p.ahead, 0), place.get(p.behind, 0)))
    return ReportTable(
        title="Pairs",
        columns=("pair", "difference", f"{phrases.coverage(ordered[0].alpha)} interval", "Holm p"),
        rows=[_pair_row(pair) for pair in ordered],
        status="finding",
        note="Holm's p is two-sided and allows for the number of pairs; the intervals do not.",
    )
