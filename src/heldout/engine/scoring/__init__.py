"""The scores that a policy asks for: recorded by the runs, graded by oracles, or from rankings."""

from dataclasses import replace

from heldout.engine.evidence.measures import Scoring
from heldout.engine.evidence.pairing import Pairing
from heldout.engine.scoring import outputs, recorded
from heldout.engine.scoring.assignment import choose_a_kind, every_case
from heldout.engine.scoring.graded import graded
from heldout.engine.scoring.ranked import ranked
from heldout.model.errors import Refusal, listed, quoted
from heldout.model.findings import Grader
from heldout.model.policy import Policy
from heldout.oracles import ranking
from heldout.oracles.ranking import RankMeasure
from heldout.readers.labels import Labels

ORACLE = "oracle"  # As a metric: the grades of the oracles.


def score(pairing: Pairing, policy: Policy, labels: Labels | None) -> Scoring:
    """Score every row of both arms, on the primary metric and on each guard.

    Raises:
        Refusal: If there are two readings or none, a flag would not be used, or grading fails.
    """
    name = policy.metric or _implied(pairing, policy, labels)
    wanted = {name, *(guard.metric for guard in policy.guards)}
    if policy.rule.guards_retrieval and (policy.oracle or _has_oracles(pairing)):
        wanted.add(ORACLE)
    _require_flags_apply(pairing, policy, labels, grades=ORACLE in wanted)
    computed = {
        metric: graded(pairing, policy, labels) if measure is None else ranked(pairing, measure)
        for metric in sorted(filter(None, wanted))
        if (measure := _rank_measure(pairing, metric)) or metric == ORACLE
    }
    primary = _primary(pairing, policy, name, computed)
    guards = []
    for guard in policy.guards:
        if guard.metric in computed:
            _require_no_scale(guard.metric, {":lower": guard.lower_is_better})
            guards.append(computed[guard.metric].primary)
        elif name not in computed and guard.metric == primary.primary.metric.name:
            guards.append(primary.primary)
        else:
            guards.append(recorded.recorded(pairing, guard.metric, None, guard.lower_is_better))
    parts = [primary, *computed.values()]
    return replace(
        primary,
        guards=guards,
        grader=next((part.grader for part in parts if part.grader.kind == "judge"), primary.grader),
        retrieval=computed[ORACLE].retrieval if ORACLE in computed else None,
        judged=next((part.judged for part in parts if part.judged), None),
        reads_text=any(part.reads_text for part in parts),
        recipe={key: value for part in parts for key, value in part.recipe.items()},
        warnings=list(dict.fromkeys(note for part in parts for note in part.warnings)),
    )


def _primary(
    pairing: Pairing, policy: Policy, name: str | None, computed: dict[str, Scoring]
) -> Scoring:
    if name is not None and name in computed:
        flags = {"--range": policy.range is not None, "--lower-is-better": policy.lower_is_better}
        _require_no_scale(name, flags)
        return computed[name]
    formats = dict.fromkeys(arm.run.table.format for arm in pairing.arms)
    return Scoring(
        primary=recorded.recorded(pairing, name, policy.bounds, policy.lower_is_better),
        grader=Grader("recorded", ", ".join(formats)),
    )


def _has_oracles(pairing: Pairing) -> bool:
    cases = every_case(pairing)
    return ORACLE in cases.columns and cases[ORACLE].null_count() < cases.height


def _implied(pairing: Pairing, policy: Policy, labels: Labels | None) -> str | None:
    """The metric when --metric names none. None leaves it to the runs' own columns."""
    if policy.oracle is not None or policy.extract is not None:
        return ORACLE
    scores = [name for arm in pairing.arms for name in recorded.usual_scores(arm)]
    if _has_oracles(pairing) and (labels is not None or not scores):
        return ORACLE
    if scores and pairing.suite and ORACLE in pairing.suite.rows.columns and _has_oracles(pairing):
        raise Refusal(
            f"the cases have oracles, but the runs also have their own {quoted(scores[0])}",
            f"Compare the recorded scores with --metric {quoted(scores[0]).strip(chr(39))}, or "
            "grade the outputs with --metric oracle.",
        )
    if not scores:
        _refuse_raw_outputs(pairing)
    for arm in pairing.arms if "expected" in pairing.cases.columns else ():
        recorded.require_no_answers(arm, pairing.cases["expected"])
    return None


def _refuse_raw_outputs(pairing: Pairing) -> None:
    """Beside raw outputs and their answers, a numeric column is as likely metadata as a score."""
    for arm in pairing.arms:
        others, answered = recorded.offered_by(arm), "expected" in pairing.cases.columns
        if outputs.has(arm, "items") and (answered or not others):
            problem = "there are rankings, but no measure to score them by"
            remedy = f"Name one with --metric, such as {ranking.EXAMPLES}."
        elif outputs.has(arm, "text") and answered:
            problem = "there are outputs and expected answers, but no score"
            remedy = f"Grade them with {choose_a_kind()}."
        else:
            continue
        if others:
            remedy += f" Or name a column with --metric: {listed(others)}."
        raise Refusal(problem, remedy, arm.run.name)


def _rank_measure(pairing: Pairing, name: str) -> RankMeasure | None:
    """The rank measure of this name, unless the runs have recorded a metric under it."""
    if name == ORACLE or any(recorded.holds(arm, name) for arm in pairing.arms):
        return None
    has_rankings = any("items" in arm.rows.columns for arm in pairing.arms)
    if not has_rankings and any(recorded.offered_by(arm) for arm in pairing.arms):
        return None
    measure = RankMeasure.parse(name)
    if measure is None and has_rankings:
        others = recorded.offered_by(pairing.arms[0])
        raise Refusal(
            f"there is no metric {quoted(name)}",
            f"Name a rank measure, such as {ranking.EXAMPLES}"
            + (f", or one of the columns {listed(others)}." if others else "."),
        )
    return measure


def _require_no_scale(name: str, flags: dict[str, bool]) -> None:
    for flag in (flag for flag, given in flags.items() if given):
        raise Refusal(
            f"{flag} has no meaning for {'graded outputs' if name == ORACLE else name}, "
            "where scores run from 0 to 1 and more is better",
            "Leave it out.",
        )


def _require_flags_apply(
    pairing: Pairing, policy: Policy, labels: Labels | None, *, grades: bool
) -> None:
    flags = {"--oracle": policy.oracle, "--extract": policy.extract, "--labels": labels}
    for flag in (flag for flag, value in flags.items() if value is not None and not grades):
        raise Refusal(
            f"{flag} is for grading outputs, but the scores come from "
            f"{f'--metric {quoted(policy.metric)}' if policy.metric else 'the runs'}",
            "Leave out one of them." if policy.metric else "Leave it out, or add --oracle judge.",
        )
    may_match = policy.extract or "regex" in (policy.oracle or "") or _has_oracles(pairing)
    if policy.regex_budget != Policy.regex_budget and not (grades and may_match):
        raise Refusal("--regex-budget is given, but no regular expression is run", "Leave it out.")
