"""Guards, slices and rankings as rows of finished text, which every format lays out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from heldout.core import phrases
from heldout.core.report import (
    ClassChange,
    Estimate,
    Grader,
    GuardResult,
    LimitResult,
    OtherMetric,
    RankedPair,
    Ranking,
    ReportData,
    SliceResult,
)
from heldout.report.cases import blocks, guard_name, slice_name


@dataclass(frozen=True)
class Span:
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


@dataclass(frozen=True)
class Row:
    """A name, its figures, and what the gate made of them. `tone` only chooses a style.

    `picks` is the label or guard by which a page can find the row's cases.
    """

    name: str
    figures: tuple[str, ...]
    span: Span
    status: str = ""
    tone: str = ""
    picks: str = ""


@dataclass(frozen=True, kw_only=True)
class Table:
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
        """What is left out when only so many rows are shown."""
        left = Counter(row.status for row in self.rows[shown:])
        if not left:
            return ""
        kinds = ", ".join(f"{number:,} {status}" for status, number in left.items() if status)
        detail = f" ({kinds})" if kinds else ""
        return f"{left.total():,} more{detail} in the JSON report."


FEW = 20  # Some formats show no more rows.
_WORST_FIRST = ("fail", "insufficient", "pass")


def _columns(name: str, e: Estimate) -> tuple[str, ...]:
    return name, "n", "baseline", "candidate", "difference", f"{phrases.confidence(e)} interval"


def _ends(e: Estimate) -> str:
    if e.lower is None or e.upper is None:
        return "none"
    return f"{phrases.signed(e.lower, e.rate)} to {phrases.signed(e.upper, e.rate)}"


def _row(name: str, e: Estimate, status: str = "", tone: str = "", share: str = "") -> Row:
    levels = (phrases.level(value, e.rate) for value in (e.baseline, e.candidate))
    figures = (f"{e.n:,}", *levels, phrases.change(e.delta, e.rate) + share, _ends(e))
    return Row(name, figures, Span.of(e), status, tone)


def _whole(findings: ReportData) -> str:
    return {"all": "all cases", "heldout": "held-out"}.get(findings.split, findings.split)


def sides(findings: ReportData) -> list[tuple[str, Estimate]]:
    """Each side of the split, unless it is the one that decided."""
    strata, whole = findings.strata, _whole(findings)
    both = (("optimize", strata.optimize), ("held-out", strata.held_out)) if strata else ()
    return [(name, estimate) for name, estimate in both if estimate and name != whole]


def overall(findings: ReportData) -> Table | None:
    """The estimate that decided, beside each side of the split."""
    if (primary := findings.primary) is None:
        return None
    rows = [_row(name, estimate) for name, estimate in sides(findings)]
    decided = _row(_whole(findings), primary, tone="main")
    return Table(
        title="The difference",
        columns=_columns("cases", primary),
        rows=[*rows, decided] if findings.cycle else [decided, *rows],
    )


def _guard(guard: GuardResult) -> Row:
    """A margin that is a share of the baseline needs the difference as a share too."""
    margin, share = guard.guard.removesuffix(":lower").rpartition(":")[2], ""
    if not margin.endswith("%"):
        margin = phrases.amount(guard.threshold, guard.rate)
    elif guard.baseline and guard.delta:
        share = f" ({phrases.signed(guard.delta / abs(guard.baseline), rate=True)}%)"
    name = f"{guard.metric} (may {'rise' if guard.lower_is_better else 'fall'} {margin})"
    row = _row(name, guard, guard.verdict, guard.verdict, share)
    return replace(row, picks=guard_name(guard.metric))


def guards(results: Sequence[GuardResult]) -> Table | None:
    if not results:
        return None
    ordered = sorted(results, key=lambda guard: _WORST_FIRST.index(guard.verdict))
    unmeasured = (
        f"The guard on {g.metric} leaves out {phrases.count(g.left_out, 'case')} "
        "not measured in both arms."
        for g in results
        if g.left_out
    )
    return Table(
        title="Guards",
        columns=_columns("guard", results[0]),
        rows=[_guard(guard) for guard in ordered],
        status="verdict",
        note=" ".join(unmeasured),
        one_scale=False,
    )


def also(results: Sequence[GuardResult]) -> Table | None:
    if not results:
        return None
    return Table(
        title="Metrics that must pass too",
        columns=_columns("also", results[0]),
        rows=[
            replace(_row(e.metric, e, e.verdict, e.verdict), picks=guard_name(e.metric))
            for e in results
        ],
        status="verdict",
        one_scale=False,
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


def limits(results: Sequence[LimitResult]) -> Table | None:
    if not results:
        return None
    return Table(
        title="Floors and ceilings",
        columns=("limit", "n", "candidate", f"{phrases.coverage(results[0].alpha)} interval"),
        rows=[limit_row(result) for result in results],
        status="verdict",
        one_scale=False,
        differences=False,
    )


def _untested(name: str, e: ClassChange | OtherMetric, rate: bool) -> Row:
    levels = (phrases.level(value, rate) for value in (e.baseline, e.candidate))
    figures = (f"{e.n:,}", *levels, phrases.change(e.delta, rate))
    return Row(name, figures, Span(e.delta, None, None, rate, False))


def classes(changes: Sequence[ClassChange]) -> Table | None:
    if not changes:
        return None
    return Table(
        title="Classes whose F1 moved",
        columns=("class", "n", "baseline", "candidate", "difference"),
        rows=[_untested(each.label, each, rate=False) for each in changes],
        note="Each class's own F1, with no test.",
    )


def _held(e: OtherMetric) -> bool:
    """False if it got worse, or may have."""
    return e.delta <= 0 if e.lower_is_better is not False else e.delta >= 0


def other_metrics(others: Sequence[OtherMetric]) -> Table | None:
    if not others:
        return None
    return Table(
        title="Other metrics (not tested)",
        columns=("not tested", "n", "baseline", "candidate", "difference"),
        rows=[_untested(e.metric, e, e.rate) for e in sorted(others, key=_held)],
        note="Plain means, with no part in the verdict. --guard or --also tests one.",
        plotted=False,
    )


def of_findings(findings: ReportData) -> list[Table]:
    """Those that can stop a pass come first."""
    found = (
        also(findings.also),
        guards(findings.guards),
        limits(findings.limits),
        slices(findings.slices),
        classes(findings.classes),
        other_metrics(findings.other_metrics),
    )
    return list(filter(None, found))


def _concern(part: SliceResult, many: bool) -> tuple[bool, bool, bool, float]:
    """Among many slices the largest drops are those of the smallest, so allow for their noise."""
    hope = part.lower if part.lower_is_better else part.upper
    value = hope if many and not blocks(part) else part.delta
    gain = math.inf if value is None else -value if part.lower_is_better else value
    return part.verdict != "fail", not blocks(part), many and not part.required, gain


def _slice(part: SliceResult) -> Row:
    status = part.verdict + (", required" if part.required else "")
    tone = part.verdict if part.required or part.verdict != "insufficient" else ""
    return replace(_row(slice_name(part), part, status, tone), picks=slice_name(part))


def slices(results: Sequence[SliceResult]) -> Table | None:
    if not results:
        return None
    many = len(results) > FEW
    note = (
        "Only a slice that fails or is required affects the verdict. "
        "A fail allows for the number of slices; the intervals do not."
    )
    return Table(
        title="Slices",
        columns=_columns("slice", results[0]),
        rows=[_slice(part) for part in sorted(results, key=lambda part: _concern(part, many))],
        status="verdict",
        note=note + (" The most worrying come first." if many else ""),
    )


def standings(ranking: Ranking) -> Table:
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
    return Table(
        title="Runs",
        columns=("run", "rank", figure, interval, *["missing" if ranked else "holes"] * holes),
        rows=rows,
        status="group",
        note="The top group is the best run and those that these cases cannot tell from it. "
        "The paired tests decide that, not whether intervals overlap.",
        differences=False,
    )


def _pair(pair: RankedPair) -> Row:
    p = phrases.p_value(pair.p_holm).removeprefix("p ").removeprefix("= ")
    return Row(
        f"{pair.ahead} vs {pair.behind}",
        (phrases.change(pair.delta, pair.rate), _ends(pair), p),
        Span(pair.delta, pair.lower, pair.upper, pair.rate, pair.lower_is_better),
        "distinct" if pair.distinct else "cannot tell",
        "pass" if pair.distinct else "",
    )


def pairs(ranking: Ranking) -> Table | None:
    if not ranking.pairs:
        return None
    place = {run.name: number for number, run in enumerate(ranking.runs)}
    ordered = sorted(ranking.pairs, key=lambda p: (place.get(p.ahead, 0), place.get(p.behind, 0)))
    return Table(
        title="Pairs",
        columns=("pair", "difference", f"{phrases.confidence(ordered[0])} interval", "Holm p"),
        rows=[_pair(pair) for pair in ordered],
        status="finding",
        note="Holm's p is two-sided and allows for the number of pairs; the intervals do not.",
    )
