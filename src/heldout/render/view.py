"""What a report says, in words and rows. Each format only escapes this and lays it out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from heldout.model import phrases
from heldout.model.findings import Change, Estimate, Findings, Grader, Outcome, Ranking
from heldout.model.gates import GATES, Gate
from heldout.render import Result, tables
from heldout.render.tables import Table

Fact = tuple[str, str]


@dataclass(frozen=True)
class Case:
    """A changed case. `texts` are its input, expected answer and outputs, if the report has any."""

    id: str
    regressed: bool
    baseline: str
    candidate: str
    fields: Mapping[str, str]
    texts: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class View:
    """A report or a ranking, with users' text still unescaped.

    Attributes:
        figures: The facts that `overall` also holds. A format shows one or the other.
        facts: The rest of what there is to say about the evidence.
        selection: Counts of cases, from the total down to n.
        recipe: How the result was reached, in a line.
    """

    verdict: str
    headline: str
    reasons: Sequence[str]
    warnings: Sequence[str]
    cycle: Sequence[Fact] = ()
    metric: str = ""
    overall: Table | None = None
    figures: Sequence[Fact] = ()
    facts: Sequence[Fact] = ()
    selection: Sequence[tuple[str, int]] = ()
    tables: Sequence[Table] = ()
    cases: Sequence[Case] = ()
    wins: int = 0
    losses: int = 0
    recipe: str
    gate: Gate | None = None

    @property
    def label(self) -> str:
        return self.verdict.replace("_", " ").upper()

    @property
    def left_out(self) -> list[Fact]:
        return [("left out", f"{number:,} {why}") for why, number in self.selection[1:-1]]


def view_of(result: Result) -> View:
    return _of_findings(result) if isinstance(result, Findings) else _of_ranking(result)


def _of_findings(findings: Findings) -> View:
    headline, *reasons = (reason.message for reason in findings.reasons)
    primary = findings.primary
    return View(
        verdict=findings.verdict,
        headline=headline,
        reasons=reasons,
        warnings=[warning.message for warning in findings.warnings],
        cycle=list(_cycle(findings)),
        metric=_metric(primary) if primary else "",
        overall=tables.overall(findings),
        figures=list(_figures(primary)) if primary else (),
        facts=[*_counts(findings), *_grading(findings), *_retrieval(findings)],
        selection=_selection(findings.selection),
        tables=list(filter(None, (tables.guards(findings.guards), tables.slices(findings.slices)))),
        cases=[_case(change, primary) for change in findings.changes],
        wins=primary.wins if primary else 0,
        losses=primary.losses if primary else 0,
        recipe=", ".join(_recipe(findings)),
        gate=GATES.get(str(findings.policy.get("gate"))),
    )


def _of_ranking(ranking: Ranking) -> View:
    headline, *reasons = (reason.message for reason in ranking.reasons)
    clusters = f" in {phrases.count(ranking.clusters, 'cluster')}" if ranking.clusters else ""
    runs = phrases.count(len(ranking.runs), "run")
    return View(
        verdict="ranking",
        headline=headline,
        reasons=reasons,
        warnings=[warning.message for warning in ranking.warnings],
        metric=_metric(ranking),
        facts=[("cases", f"{ranking.n:,}{clusters}"), *_grader(ranking.grader)],
        selection=_selection(ranking.selection),
        tables=list(filter(None, (tables.standings(ranking), tables.pairs(ranking)))),
        recipe=f"{runs}, alpha {ranking.alpha:g}, split {ranking.split}, report {ranking.id[:12]}",
    )


def brief(estimate: Estimate) -> str:
    """An estimate in one line."""
    rate = estimate.rate
    return (
        f"{phrases.level(estimate.baseline, rate)} -> {phrases.level(estimate.candidate, rate)}, "
        f"{phrases.change(estimate.delta, rate)} ({phrases.interval(estimate)}), n = {estimate.n:,}"
    )


def _metric(measured: Estimate | Ranking) -> str:
    return measured.metric + (", lower is better" if measured.lower_is_better else "")


def _figures(primary: Estimate) -> Iterator[Fact]:
    rate = primary.rate
    yield "baseline", phrases.level(primary.baseline, rate)
    yield "candidate", phrases.level(primary.candidate, rate)
    yield "difference", f"{phrases.change(primary.delta, rate)} ({phrases.interval(primary)})"


def _counts(findings: Findings) -> Iterator[Fact]:
    if e := findings.primary:
        unmeasured = f"; {e.left_out:,} more not measured in both arms" if e.left_out else ""
        yield "cases", f"{e.n:,}: {e.wins:,} won, {e.losses:,} lost, {e.ties:,} tied{unmeasured}"
    if outcomes := findings.outcomes:
        before, after = outcomes.baseline, outcomes.candidate
        holes = f"baseline {phrases.holes(before)}; candidate {phrases.holes(after)}"
        yield "holes", holes if before.total + after.total else "none"


def _grader(grader: Grader | None) -> Iterator[Fact]:
    if grader and grader.kind == "judge":
        yield "grader", f"judge-scored by {grader.name}"
    elif grader and grader.kind == "oracle":
        yield "grader", f"oracle-graded by {grader.name}"


def _grading(findings: Findings) -> Iterator[Fact]:
    grader, judge = findings.grader, findings.judge
    if judge and (grader is None or grader.kind == "recorded"):
        yield "grader", "judge-scored, as recorded in the runs"
    yield from _grader(grader)
    if judge is None:
        return
    primary = findings.primary
    alone = phrases.change(judge.uncorrected_delta, bool(primary and primary.rate))
    trusted = phrases.count(judge.n, "trusted case")
    yield "correction", f"made with {trusted}; the judge alone says {alone}"
    level = f"{phrases.confidence(primary)} interval " if primary else ""
    for role, arm in (("baseline", judge.baseline), ("candidate", judge.candidate)):
        share, low, high = map(phrases.percent, (arm.agreement, arm.lower, arm.upper))
        kappa = "" if arm.kappa is None else f", kappa {arm.kappa:.2f}"
        yield "agreement", f"{role} {share} ({level}{low} to {high}){kappa}"


def _retrieval(findings: Findings) -> Iterator[Fact]:
    if means := findings.retrieval:
        before, after = means.baseline, means.candidate
        yield (
            "retrieval",
            f"recall@k {phrases.number(before.recall_at_k)} -> {phrases.number(after.recall_at_k)}"
            f", MRR {phrases.number(before.mrr)} -> {phrases.number(after.mrr)} "
            f"(plain means over {phrases.count(means.n, 'case')}, with no test)",
        )
    if judged := findings.judged:
        which = "retrieved documents" if judged.depth is None else f"the top {judged.depth:,}"
        shares = phrases.percent(judged.baseline), phrases.percent(judged.candidate)
        yield "judged", f"baseline {shares[0]}, candidate {shares[1]} of {which}"


def _cycle(findings: Findings) -> Iterator[Fact]:
    if (cycle := findings.cycle) is None:
        return
    state = "closed" if cycle.closed else "still open"
    yield "cycle", f"{cycle.name}, look {cycle.look:,} of {cycle.looks:,}, {state}"
    yield from _generalization(findings)
    if findings.exposed:
        looks = phrases.count(cycle.earlier_looks, "earlier look")
        yield "exposed", f"yes, after {looks}: this is not a fresh hold-out"
    if cycle.leaked:
        leaked = phrases.count(cycle.leaked, "held-out case")
        yield "leaked", f"{leaked}, counted against the candidate"
    if cycle.hypothesis:
        yield "hypothesis", cycle.hypothesis
    for failure in cycle.expected_failures:
        yield "may fail", failure


def _generalization(findings: Findings) -> Iterator[Fact]:
    if (found := findings.generalization) is None:
        return
    rate = bool(findings.primary and findings.primary.rate)
    lifts = [
        f"{side} {'not measured' if lift is None else phrases.change(lift, rate)}"
        for side, lift in (("optimize", found.optimize_lift), ("held-out", found.held_out_lift))
    ]
    yield "lift", ", ".join(lifts) + ("" if found.ratio is None else f", ratio {found.ratio:.2f}")
    yield "decision", found.decision.replace("rollback", "roll back")


def _selection(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    if "total" not in counts or "evaluated" not in counts:
        return []
    dropped = [
        (phrases.left_out(counter), number)
        for counter, number in counts.items()
        if number and counter not in ("total", "evaluated")
    ]
    return [("in all", counts["total"]), *dropped, ("evaluated", counts["evaluated"])]


def _score(value: float | None, outcome: Outcome, primary: Estimate | None) -> str:
    if value is None:
        return "no score"
    score = phrases.number(value)
    if primary and primary.rate and not primary.lower_is_better:
        score = {0.0: "fail", 1.0: "pass"}.get(value) or phrases.percent(value)
    return score if outcome == "scored" else f"{score} ({outcome})"


def _case(change: Change, primary: Estimate | None) -> Case:
    texts = {
        "input": change.input,
        "expected": change.expected,
        "baseline": change.baseline_output,
        "candidate": change.candidate_output,
    }
    return Case(
        change.id,
        change.direction == "loss",
        _score(change.baseline, change.baseline_outcome, primary),
        _score(change.candidate, change.candidate_outcome, primary),
        change.fields,
        {name: text for name, text in texts.items() if text is not None},
    )


def _recipe(findings: Findings) -> Iterator[str]:
    if gate := findings.policy.get("gate"):
        yield f"gate {gate}"
    if primary := findings.primary:
        yield from (primary.method, f"one-sided {phrases.p_value(primary.p)}")
        if primary.clusters is not None:
            df = "" if primary.df is None else f" (df {primary.df:.1f})"
            yield phrases.count(primary.clusters, "cluster") + df
    if findings.trials:
        yield f"trials {findings.trials}"
    yield from (f"split {findings.split}", f"report {findings.id[:12]}")
