"""What a report says, in words and rows. Each format only escapes this and lays it out."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from heldout.core import catalogue, phrases
from heldout.core.findings import Finding
from heldout.core.policy import GATES, Gate
from heldout.core.report import Estimate, Grader, Holes, Origin, Ranking, ReportData, Resampling
from heldout.report import Result, cases, tables
from heldout.report.cases import Fact, ListedCase
from heldout.report.tables import ReportTable

IDS = 20  # The most broken cases, and flaky ones, that are named.
# The reasons of a main check that passed, and what each says after "although".
_ALTHOUGH = {
    "better": "{metric} {moved} {gain}",
    "no_worse": "{metric} is no worse than its margin allows",
    "no_regression_detected": "no regression was detected overall",
}


class View(Struct, frozen=True, kw_only=True):
    """A report or a ranking, with users' text still unescaped.

    Attributes:
        doubts: Which doubts stopped a pass, and which were accepted. They end `reasons` too.
        decision: Ship, hold or roll back, for a cycle that closed.
        hotspot: Where the regressions gather most, in a sentence.
        systems: Each arm's file and model, as far as they are known.
        figures: The facts that `overall` also holds. A format shows one or the other.
        facts: The rest of what there is to say about the evidence.
        selection: Counts of cases, from the total down to n.
        recipe: How the result was reached, in a line.
    """

    verdict: str
    headline: str
    reasons: Sequence[str]
    warnings: Sequence[str]
    doubts: Sequence[str]
    decision: str = ""
    next_step: str = ""
    hotspot: str = ""
    systems: Sequence[Fact] = ()
    cycle: Sequence[Fact] = ()
    metric: str = ""
    overall: ReportTable | None = None
    figures: Sequence[Fact] = ()
    facts: Sequence[Fact] = ()
    selection: Sequence[tuple[str, int]] = ()
    tables: Sequence[ReportTable] = ()
    cases: Sequence[ListedCase] = ()
    wins: int = 0
    losses: int = 0
    guard_ties: int = 0
    recipe: str
    gate: Gate | None = None

    @property
    def label(self) -> str:
        return self.verdict.replace("_", " ").upper()

    @property
    def left_out(self) -> list[Fact]:
        return [("left out", f"{number:,} {why}") for why, number in self.selection[1:-1]]


def view_of(result: Result, *, further: bool = False) -> View:
    """Return what a result says. `further` adds the cases that only a page has room for."""
    return _of_report(result, further) if isinstance(result, ReportData) else _of_ranking(result)


def _of_report(report: ReportData, further: bool) -> View:
    headline, *reasons = _reasons(report)
    primary, doubts = report.primary, list(_doubts(report))
    decision = report.generalization.decision if report.generalization else ""
    return View(
        verdict=report.verdict,
        headline=headline,
        reasons=[*reasons, *_leader(report), *doubts],
        doubts=doubts,
        warnings=[warning.message for warning in report.warnings],
        decision=decision.replace("rollback", "roll back"),
        next_step=advise(report),
        hotspot=_hotspot(report),
        systems=list(_systems(report)),
        cycle=list(_cycle(report)),
        metric=_metric(primary) if primary else "",
        overall=tables.overall(report),
        figures=list(_figures(primary)) if primary else (),
        facts=[fact for part in _EVIDENCE for fact in part(report)],
        selection=_selection(report),
        tables=tables.of_report(report),
        cases=cases.list_cases(report, further=further),
        wins=primary.wins if primary else 0,
        losses=primary.losses if primary else 0,
        guard_ties=report.guard_ties,
        recipe=", ".join(_recipe(report)),
        gate=GATES.get(str(report.policy.get("gate"))),
    )


def _of_ranking(ranking: Ranking) -> View:
    headline, *reasons = (reason.message for reason in ranking.reasons)
    if (others := sum(run.top for run in ranking.runs) - 1) > 1:  # Their names take many lines.
        reasons.insert(0, headline)
        headline = f"No clear best: these cases cannot tell the first run from {others:,} others."
    clusters = f" in {phrases.count(ranking.clusters, 'cluster')}" if ranking.clusters else ""
    runs = phrases.count(len(ranking.runs), "run")
    doubts = list(_doubts(ranking))
    return View(
        verdict="ranking",
        headline=headline,
        reasons=[*reasons, *doubts],
        doubts=doubts,
        warnings=[warning.message for warning in ranking.warnings],
        metric=_metric(ranking),
        facts=[
            ("cases", f"{ranking.n:,}{clusters}"),
            *_grader(ranking.grader),
            *_resampling(ranking.resampling),
        ],
        selection=_selection(ranking),
        tables=list(filter(None, (tables.standings(ranking), tables.pairs(ranking)))),
        recipe=f"{runs}, alpha {ranking.alpha:g}, split {ranking.split}, report {ranking.id[:12]}",
    )


def summarize(estimate: Estimate, share: str = "") -> str:
    """Return an estimate in one line."""
    rate = estimate.rate
    return (
        f"{phrases.level(estimate.baseline, rate)} -> {phrases.level(estimate.candidate, rate)}, "
        f"{phrases.change(estimate.delta, rate)}{share} "
        f"({phrases.interval(estimate)}), n = {estimate.n:,}"
    )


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
    if _stopping_doubts(report):
        return "settle"
    if {"futile", "budget"} & set(codes):
        return "improve" if "futile" in codes else "resume"
    if "new_clusters" in codes or "too_few_clusters" in codes:
        return "more_clusters"
    return "more_cases" if "cases_needed" in codes or "too_few_cases" in codes else "remedy"


def _stopping_doubts(report: ReportData) -> list[str]:
    """Return the codes of the doubts that stopped a pass."""
    if report.verdict != "insufficient":
        return []
    codes = dict.fromkeys(reason.code for reason in report.reasons)
    return [code for code in codes if code in catalogue.doubt_codes()]


def _reasons(report: ReportData) -> list[str]:
    """Return the reasons. A main result that passed beside a failed check is no second verdict."""
    first, *others = report.reasons
    passed = next((reason for reason in others if reason.code in _ALTHOUGH), None)
    if report.verdict == "pass" or passed is None or (e := report.primary) is None:
        return [reason.message for reason in report.reasons]
    although = _ALTHOUGH[passed.code].format(
        metric="the score" if e.metric == "score" else e.metric,
        moved="improved by" if e.lower_is_better else "gained",
        gain=phrases.amount(e.delta or 0.0, e.rate),
    )
    rest = [reason.message for reason in others if reason is not passed]
    return [first.message, f"That is so although {although}.", *rest]


def _leader(report: ReportData) -> Iterator[str]:
    """Yield which of several candidates the figures are about."""
    if race := report.race:
        yield (
            f"The figures are about {race.leader}, the leader of {len(race.candidates):,} "
            "candidates. It is tested against the baseline, not against the others."
        )


def _hotspot(report: ReportData) -> str:
    if not report.hotspots:
        return ""
    row = tables.hotspot_row(report.hotspots[0], report)
    share, n, before, after = row.figures
    moved = f", whose {n} cases went from {before} to {after}" if n else ""
    return f"{share} regressions gather in {row.name}{moved} (not tested)."


def _doubts(result: Result) -> Iterator[str]:
    if isinstance(result, ReportData) and (stopping := ", ".join(_stopping_doubts(result))):
        yield f"A pass is withheld while this is in doubt: {stopping}."
    if result.accepted:
        yield f"Accepted as harmless: {', '.join(result.accepted)}."


def _systems(report: ReportData) -> Iterator[Fact]:
    for role in ("baseline", "candidate"):
        origin: Origin = getattr(report.provenance, role, Origin())
        name = report.inputs.get(role) or origin.name
        name = None if name in (role, f"the {role}") else name  # Rows in memory, or a command.
        if name or origin.model:
            both = name and origin.model
            yield role, f"{name} (model {origin.model})" if both else str(name or origin.model)


def _metric(measured: Estimate | Ranking) -> str:
    estimates = [measured] if isinstance(measured, Estimate) else measured.pairs[:1]
    weights = [f"weighted by {each.weighted_by}" for each in estimates if each.weighted_by]
    return ", ".join([measured.metric, *["lower is better"] * measured.lower_is_better, *weights])


def _is_rate(report: ReportData) -> bool:
    return bool(report.primary and report.primary.rate)


def _figures(primary: Estimate) -> Iterator[Fact]:
    rate = primary.rate
    yield "baseline", phrases.level(primary.baseline, rate)
    yield "candidate", phrases.level(primary.candidate, rate)
    yield "difference", f"{phrases.change(primary.delta, rate)} ({phrases.interval(primary)})"


def _counts(report: ReportData) -> Iterator[Fact]:
    if e := report.primary:
        unmeasured = f"; {e.left_out:,} more not measured in both arms" if e.left_out else ""
        yield "cases", ": ".join(filter(None, (f"{e.n:,}", phrases.tally(e)))) + unmeasured
    if outcomes := report.outcomes:
        yield _holes(outcomes.baseline, outcomes.candidate, ranked=cases.is_retrieval(report))
    if report.run and report.run.looks > 1 and report.primary:
        yield "intervals", "valid at every look, however the run stopped"


def _holes(before: Holes, after: Holes, *, ranked: bool) -> Fact:
    words = phrases.unranked if ranked else phrases.holes
    counts = f"baseline {words(before)}; candidate {words(after)}"
    if ranked:
        return "missing", counts if before.total + after.total else "none: both rank every query"
    return "holes", counts if before.total + after.total else "none"


def _grader(grader: Grader | None) -> Iterator[Fact]:
    if grader and grader.kind == "judge":
        yield "grader", f"judge-scored by {grader.name}"
    elif grader and grader.kind == "oracle":
        yield "grader", f"oracle-graded by {grader.name}"


def _grading(report: ReportData) -> Iterator[Fact]:
    grader, judge = report.grader, report.judge
    if judge and (grader is None or grader.kind == "recorded"):
        yield "grader", "judge-scored, as recorded in the runs"
    yield from _grader(grader)
    if judge is None:
        return
    primary = report.primary
    alone = phrases.change(judge.uncorrected_delta, _is_rate(report))
    trusted = phrases.count(judge.n, "trusted case")
    yield "correction", f"made with {trusted}; the judge alone says {alone}"
    level = f"{phrases.coverage(primary.alpha)} interval " if primary else ""
    for role, arm in (("baseline", judge.baseline), ("candidate", judge.candidate)):
        share, low, high = map(phrases.percent, (arm.agreement, arm.lower, arm.upper))
        kappa = "" if arm.kappa is None else f", kappa {arm.kappa:.2f}"
        yield "agreement", f"{role} {share} ({level}{low} to {high}){kappa}"


def _retrieval(report: ReportData) -> Iterator[Fact]:
    if means := report.retrieval:
        before, after = means.baseline, means.candidate
        yield (
            "retrieval",
            f"recall@k {phrases.number(before.recall_at_k)} -> {phrases.number(after.recall_at_k)}"
            f", MRR {phrases.number(before.mrr)} -> {phrases.number(after.mrr)} "
            f"(plain means over {phrases.count(means.n, 'case')}, with no test)",
        )
    if judged := report.judged:
        which = "retrieved documents" if judged.depth is None else f"the top {judged.depth:,}"
        shares = phrases.percent(judged.baseline), phrases.percent(judged.candidate)
        yield "judged", f"baseline {shares[0]}, candidate {shares[1]} of {which}"


def _methods(report: ReportData) -> Iterator[Fact]:
    origins = astuple(report.provenance) if report.provenance else ()
    read = (f"{role}={name}" for each in origins for role, name in (each.columns or {}).items())
    if columns := ", ".join(dict.fromkeys(read)):
        yield "columns", columns
    if duel := report.preference:
        against = f", each arm against {duel.against}" if duel.against else ""
        both = f"; {duel.both_orders:,} judged in both orders" if duel.both_orders else ""
        yield "judgments", f"{phrases.count(duel.pairs, 'pair')}{against}{both}"
        if (bias := duel.position_bias) is not None:
            yield "order bias", f"{bias:+.2f} (+1 is always the first answer, -1 the second)"
    yield from _resampling(report.resampling)


def _resampling(drawn: Resampling | None) -> Iterator[Fact]:
    if drawn:
        yield "bootstrap", f"{drawn.resamples:,} resamples, seed {drawn.seed}"
        yield from (("signature", f"{name} {text}") for name, text in drawn.signatures.items())


def _history(report: ReportData) -> Iterator[Fact]:
    """Yield what a saved baseline and reruns add."""
    for saved in report.saves.values():
        commit = f", commit {saved.commit[:7]}" if saved.commit else ""
        name = saved.name.removeprefix("@")
        yield "saved", f"@{name} is save {saved.save[:12]} of {saved.saved_at[:10]}{commit}"
    rate = _is_rate(report)
    if drift := report.drift:
        low, high = (phrases.signed(end, rate) for end in (drift.lower, drift.upper))
        ends = f"{phrases.coverage(drift.alpha)} interval {low} to {high}"
        since = f"{phrases.change(drift.delta, rate)} since the anchor"
        yield "drift", f"{since} ({ends}), n = {drift.n:,}"
    if noise := report.noise:
        yield "noise", f"two baseline runs {phrases.noise(noise, rate)}"
    for label, ids in (("broken", report.broken), ("flaky", report.flaky)):
        if ids:
            more = f" and {len(ids) - IDS:,} more" if len(ids) > IDS else ""
            yield label, ", ".join(ids[:IDS]) + more


_EVIDENCE = (_counts, _grading, _retrieval, _methods, _history)


def _cycle(report: ReportData) -> Iterator[Fact]:
    if (cycle := report.cycle) is None:
        return
    state = "closed" if cycle.closed else "still open"
    if (lasting := report.lasting) is None:
        yield "cycle", f"{cycle.name}, look {cycle.look:,} of {cycle.looks:,}, {state}"
    elif lasting.screened_out:
        spent = f"no look spent ({lasting.looks_spent:,} so far)"
        yield "cycle", f"{cycle.name}, lasting, screened out: {spent}"
    else:
        yield "cycle", f"{cycle.name}, lasting, look {cycle.look:,}, {state}"
    if cycle.expected_lift is not None:
        yield "expected", f"a lift of {phrases.change(cycle.expected_lift, _is_rate(report))}"
    yield from _generalization(report)
    if report.exposed:
        looks = phrases.count(cycle.earlier_looks, "earlier look")
        yield "exposed", f"yes, after {looks}: this is not a fresh hold-out"
    if cycle.leaked:
        leaked = phrases.count(cycle.leaked, "held-out case")
        yield "leaked", f"{leaked}, counted against the candidate"
    if cycle.hypothesis:
        yield "hypothesis", cycle.hypothesis
    for failure in cycle.expected_failures:
        yield "may fail", failure
    if cycle.conflict_of_interest:
        yield "interests", cycle.conflict_of_interest


def _generalization(report: ReportData) -> Iterator[Fact]:
    if (found := report.generalization) is None:
        return
    rate = _is_rate(report)
    lifts = [
        f"{side} {'not measured' if lift is None else phrases.change(lift, rate)}"
        for side, lift in (("optimize", found.optimize_lift), ("held-out", found.held_out_lift))
    ]
    yield "lift", ", ".join(lifts) + ("" if found.ratio is None else f", ratio {found.ratio:.2f}")
    yield "decision", found.decision.replace("rollback", "roll back")


def _selection(result: Result) -> list[tuple[str, int]]:
    counts = result.selection
    if "total" not in counts or "evaluated" not in counts:
        return []
    dropped = [
        (phrases.left_out(counter), number)
        for counter, number in counts.items()
        if number and counter not in ("total", "evaluated")
    ]
    # A seal takes its cases out before any are counted.
    is_one_side = result.split == "optimize" and not counts.get("other_split")
    total = "on the optimize side; held-out cases are not counted" if is_one_side else "in all"
    return [(total, counts["total"]), *dropped, ("evaluated", counts["evaluated"])]


def _recipe(report: ReportData) -> Iterator[str]:
    if gate := report.policy.get("gate"):
        yield f"gate {gate}"
    if primary := report.primary:
        yield from (primary.method, f"one-sided {phrases.p_value(primary.p)}")
        if primary.clusters is not None:
            df = "" if primary.df is None else f" (df {primary.df:.1f})"
            yield phrases.count(primary.clusters, "cluster") + df
    if report.trials:
        yield f"trials {report.trials}"
    if run := report.run:
        yield from (phrases.count(run.looks, "look"), f"order seed {run.order_seed}")
    yield from (f"split {report.split}", f"report {report.id[:12]}")
