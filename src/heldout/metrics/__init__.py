"""The scores that a policy asks for: recorded by the runs, graded by oracles, or from rankings."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from heldout.core import checks
from heldout.core.checks import Check, Limit
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.options import format_flag
from heldout.core.policy import Policy
from heldout.core.report import Grader, Note
from heldout.diagnostics import preferences
from heldout.engine.paired import Scale
from heldout.metrics import outputs, recorded, stored
from heldout.metrics.base import Measure, Scoring
from heldout.readers import cells
from heldout.schema.cases import Pairing
from heldout.schema.labels import Labels

if TYPE_CHECKING:  # Oracles, and all that grades with them, load on use: most runs bring scores.
    from heldout.oracles.ranking import RankMeasure

ORACLE = "oracle"  # As a metric: the grades of the oracles.


def score(pairing: Pairing, policy: Policy, labels: Labels | None) -> Scoring:
    """Score every row of both arms, on the primary metric and on each other that is asked about.

    Raises:
        Refusal: If there are two readings or none, a flag would not be used, or grading fails.
    """
    name = policy.metric or _implied(pairing, policy, labels)
    wanted = {
        _split(pairing, each)[0]
        for each in filter(None, (name, *(o.metric for o in policy.others)))
    }
    if policy.rule.guards_retrieval and (policy.oracle or _has_oracles(pairing)):
        wanted.add(ORACLE)
    reads = any(_corpus_name(pairing, each) for each in wanted)
    _require_flags_apply(pairing, policy, labels, grades=ORACLE in wanted, reads=reads)
    compute = partial(_computed, policy=policy, labels=labels)
    found = {each: stored.scored(pairing, each, policy, compute) for each in sorted(wanted)}
    computed = {each: scoring for each, scoring in found.items() if scoring}
    base, q = _split(pairing, name) if name else (None, None)
    primary = _primary(pairing, policy, base, computed)
    others = [_other(pairing, each, base, primary.primary, computed) for each in policy.others]
    main = _at(q, pairing, primary.primary)
    parts = [primary, *computed.values()]
    recipe = {key: value for part in parts for key, value in part.recipe.items()}
    if any(measure.pooling for measure in (main, *others)):
        from heldout.stats import bootstrap

        recipe["resampling"] = [bootstrap.SEED, bootstrap.RESAMPLES]
    return replace(
        primary,
        primary=main,
        guards=others,
        grader=next((part.grader for part in parts if part.grader.kind == "judge"), primary.grader),
        retrieval=computed[ORACLE].retrieval if ORACLE in computed else None,
        judged=next((part.judged for part in parts if part.judged), None),
        reads_text=any(part.reads_text for part in parts),
        recipe=recipe,
        warnings=[
            *dict.fromkeys(note for part in parts for note in part.warnings),
            *_shadowing(pairing, [main, *others]),
        ],
    )


def _is_recorded(pairing: Pairing, name: str) -> bool:
    """A column of the runs wins over any other meaning of its name."""
    return any(recorded.holds(arm, name) for arm in pairing.arms)


def _shadowing(pairing: Pairing, measures: list[Measure]) -> Iterator[Note]:
    """A column that is named like a figure of the whole run may be mistaken for that figure."""
    named = {m.metric.name: m for m in measures if m.recorded and checks.corpus_name(m.metric.name)}
    for name, measure in named.items():
        seen = [np.unique(own[~np.isnan(own)]) for own in measure.scores]
        if all(len(own) == 1 and own[0] not in (0, 1) for own in seen):
            what = "the same in every row. If it is a whole run's figure, this test of it is void"
        elif "expected" in pairing.cases.columns and pairing.arms[0].run.table.metrics is None:
            what = "averaged over the cases"
        else:
            continue
        message = (
            f"{quoted(name)} is the runs' own column, {what}. Without that column, it would be "
            "computed from text and expected."
        )
        yield Note("own_column", message)


def _split(pairing: Pairing, name: str) -> tuple[str, Fraction | None]:
    """The per-case metric that a name is about, and which quantile of it, if any."""
    base, q = checks.quantile(name)
    return (name, None) if q is None or _is_recorded(pairing, name) else (base, q)


def _corpus_name(pairing: Pairing, name: str) -> str | None:
    return None if _is_recorded(pairing, name) else checks.corpus_name(name)


def _computed(pairing: Pairing, name: str, policy: Policy, labels: Labels | None) -> Scoring | None:
    """The scores of a metric that the runs do not bring."""
    if name == ORACLE:
        from heldout.metrics.graded import graded

        return graded(pairing, policy, labels)
    if known := _corpus_name(pairing, name):
        from heldout.metrics.corpus import corpus

        return corpus(pairing, known, policy)
    if name in policy.functions or (checks.is_function(name) and not _is_recorded(pairing, name)):
        from heldout.metrics.pooled import by_function

        metric = Scale(name=str(name))
        if name == policy.metric:
            metric = replace(metric, bounds=policy.bounds, lower_is_better=policy.lower_is_better)
        return by_function(pairing, metric, policy.functions.get(name))
    if measure := _rank_measure(pairing, name):
        from heldout.metrics.ranked import ranked

        return ranked(pairing, measure)
    return None


def _primary(
    pairing: Pairing, policy: Policy, name: str | None, computed: dict[str, Scoring]
) -> Scoring:
    if name is not None and name in computed:
        flags = {"--range": policy.range is not None, "--lower-is-better": policy.lower_is_better}
        _require_no_scale(name, computed[name].primary.metric, flags)
        return computed[name]
    formats = dict.fromkeys(arm.run.table.format for arm in pairing.arms)
    measure = recorded.recorded(pairing, name, policy.bounds, policy.lower_is_better)
    if preferences.is_duel(pairing):
        measure = replace(measure, metric=replace(measure.metric, duel=True))
    return Scoring(primary=measure, grader=Grader("recorded", ", ".join(formats)))


def _other(
    pairing: Pairing, other: Check, main: str | None, primary: Measure, computed: dict[str, Scoring]
) -> Measure:
    name, q = _split(pairing, other.metric)
    if name in computed:
        measure = computed[name].primary
        flag = "--ceiling" if isinstance(other, Limit) else ":lower"
        _require_no_scale(name, measure.metric, {flag: other.lower_is_better})
    elif main not in computed and cells.normal_name(name) == cells.normal_name(primary.metric.name):
        measure = primary
    else:
        measure = recorded.recorded(pairing, name, None, other.lower_is_better)
    # A hole must count against a floor or a ceiling, whichever way the metric itself points.
    if isinstance(other, Limit) or (other.direction and not measure.metric.per_case):
        metric = replace(measure.metric, lower_is_better=other.lower_is_better)
        pooling = measure.pooling and replace(measure.pooling, metric=metric)
        measure = replace(measure, metric=metric, pooling=pooling)
    return _at(q, pairing, measure)


def _at(q: Fraction | None, pairing: Pairing, measure: Measure) -> Measure:
    if q is None:
        return measure
    from heldout.metrics.pooled import quantile

    return quantile(pairing, measure, q)


def _has_oracles(pairing: Pairing) -> bool:
    cases = pairing.every_case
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
            f"Compare the recorded scores with {format_flag('metric', scores[0])}, or "
            "grade the outputs with --metric oracle.",
        )
    if not scores:
        _refuse_raw_outputs(pairing)
    for arm in pairing.arms if "expected" in pairing.cases.columns else ():
        recorded.require_no_answers(arm, pairing.cases["expected"])
    return None


def _refuse_raw_outputs(pairing: Pairing) -> None:
    """Beside raw outputs and their answers, a numeric column is as likely metadata as a score."""
    from heldout.metrics.assignment import choose_a_kind
    from heldout.oracles import ranking

    for arm in pairing.arms:
        others, answered = recorded.offered_by(arm), "expected" in pairing.cases.columns
        if outputs.has(arm, "items") and (answered or not others):
            problem = "there are rankings, but no measure to score them by"
            remedy = f"Name one with --metric, such as {ranking.EXAMPLES}."
        elif outputs.has(arm, "text") and answered:
            problem = "there are outputs and expected answers, but no score"
            remedy = (
                f"Grade them with {choose_a_kind()}. For labels there is also --metric macro_f1, "
                "and for translations bleu or chrf."
            )
        else:
            continue
        if choices := [*others, *arm.run.table.nested]:
            remedy += f" Or name a column with --metric: {listed(choices)}."
        raise Refusal(problem, remedy, arm.run.name)


def _rank_measure(pairing: Pairing, name: str) -> "RankMeasure | None":
    """The rank measure of this name, unless the runs have recorded a metric under it."""
    if _is_recorded(pairing, name):
        return None
    has_rankings = any("items" in arm.rows.columns for arm in pairing.arms)
    if not has_rankings and any(recorded.offered_by(arm) for arm in pairing.arms):
        return None
    from heldout.oracles import ranking

    measure = ranking.RankMeasure.parse(name)
    if measure is None and has_rankings:
        others = recorded.offered_by(pairing.arms[0])
        raise Refusal(
            f"there is no metric {quoted(name)}",
            f"Name a rank measure, such as {ranking.EXAMPLES}"
            + (f", or one of the columns {listed(others)}." if others else "."),
        )
    return measure


def _require_no_scale(name: str, metric: Scale, flags: dict[str, bool]) -> None:
    for flag in (flag for flag, given in flags.items() if given and metric.per_case):
        raise Refusal(
            f"{flag} has no meaning for {'graded outputs' if name == ORACLE else name}, "
            f"where scores run from 0 to {metric.best:g} and more is better",
            "Leave it out.",
        )


def _require_flags_apply(
    pairing: Pairing, policy: Policy, labels: Labels | None, *, grades: bool, reads: bool
) -> None:
    flags = {
        "--oracle": policy.oracle,
        "--extract": None if reads else policy.extract,
        "--labels": labels,
    }
    for flag in (flag for flag, value in flags.items() if value is not None and not grades):
        raise Refusal(
            f"{flag} is for grading outputs, but the scores come from "
            f"{f'--metric {quoted(policy.metric)}' if policy.metric else 'the runs'}",
            "Leave out one of them." if policy.metric else "Leave it out, or add --oracle judge.",
        )
    may_match = policy.extract or "regex" in (policy.oracle or "") or _has_oracles(pairing)
    if policy.regex_budget != Policy.regex_budget and not ((grades or reads) and may_match):
        raise Refusal("--regex-budget is given, but no regular expression is run", "Leave it out.")
