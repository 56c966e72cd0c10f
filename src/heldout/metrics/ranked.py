"""Scores from a rank measure: each arm's `items` against each case's relevant documents."""

from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from heldout.core import phrases
from heldout.core.findings import Refusal, quoted
from heldout.core.report import Grader, Judged, Note
from heldout.engine.paired import Scale
from heldout.metrics import outputs
from heldout.metrics.assignment import Assignment, place, text_column
from heldout.metrics.base import Measure, Scoring
from heldout.oracles import ranking
from heldout.oracles.builtin import RankedRecall
from heldout.oracles.ranking import RankMeasure
from heldout.oracles.registry import Spec
from heldout.schema.cases import Pairing
from heldout.stats.base import Bools

_UNEVEN = 0.1  # The gap between the arms' judged shares that earns a warning.
_Grade = Annotated[float, msgspec.Meta(le=1e100)]
_RELEVANT = msgspec.json.Decoder(list[str | int] | dict[str, _Grade])


def ranked(pairing: Pairing, measure: RankMeasure) -> Scoring:
    """Score both arms' rankings. The result has no guards."""
    outputs.require(pairing, "items", str(measure))
    qrels, applies = judgements(pairing)
    if len(applies) and not applies.any():
        raise Refusal(
            f"{measure} needs relevance judgements, but no selected case has any",
            "Give qrels with --cases, or cases whose expected lists the relevant ids.",
        )
    scores, shares = [], []
    for arm in pairing.arms:
        rankings = outputs.rankings(arm, applies[arm.case] & ~arm.failed)
        score, share = measure.score(rankings, arm.case, qrels)
        scores.append(np.where(rankings.is_null().to_numpy(), np.nan, score))
        shares.append(share)
    metric = Scale(name=str(measure), bounds=(0.0, 1.0), rate=measure.family == "Success")
    judged = Judged(shares[0], shares[1], measure.cutoff)
    return Scoring(
        primary=Measure(metric, (scores[0], scores[1]), None if applies.all() else applies),
        grader=Grader("oracle", str(measure)),
        judged=judged,
        recipe={"rank measures": ranking.VERSION},
        warnings=_cautions(judged, measure) if len(applies) else [],
    )


def _cautions(judged: Judged, measure: RankMeasure) -> list[Note]:
    if not judged.baseline and not judged.candidate:
        message = (
            f"No document that {measure} looks at has a judgement, in either arm. Check that the "
            "runs and the cases use the same document ids."
        )
        return [Note("nothing_judged", message)]
    if abs(judged.baseline - judged.candidate) <= _UNEVEN + 1e-12:
        return []
    baseline, candidate = (phrases.level(s, True) for s in (judged.baseline, judged.candidate))
    message = (
        f"Of the documents that {measure} looks at, {baseline} of the baseline's have a judgement "
        f"and {candidate} of the candidate's. Unjudged documents count as not relevant, which may "
        "understate the arm with fewer."
    )
    return [Note("judged_differs", message)]


def judgements(pairing: Pairing) -> tuple[pl.DataFrame, Bools]:
    """Every judgement (case, document, grade), and the cases that are about retrieval."""
    cases = pairing.cases
    own, expected = (text_column(cases, name) for name in ("oracle", "expected"))
    answers = expected.to_list()
    plain = (own.is_null() & expected.is_not_null()).arg_true()
    grades = {case: _relevant(pairing, case, answers[case]) for case in plain}
    with_oracle = own.str.contains(RankedRecall.kind, literal=True).arg_true()
    oracles = Assignment(pairing, cases[with_oracle], None).oracles
    for case, oracle in zip(with_oracle, oracles, strict=True):
        if not isinstance(oracle, RankedRecall):
            continue
        # An oracle that took its items from graded judgements has kept only their ids.
        if answers[case] is not None and Spec.parse(own[case], in_case=True).takes_expected:
            grades[case] = _relevant(pairing, case, answers[case])
        else:
            grades[case] = dict.fromkeys(oracle.expected_items, 1.0)
    index = np.array(list(grades), dtype=np.int64)
    applies = np.zeros(cases.height, dtype=bool)
    applies[index] = True
    qrels = {
        "case": np.repeat(index, [len(each) for each in grades.values()]),
        "document": pl.Series([name for each in grades.values() for name in each], dtype=pl.String),
        "grade": np.array([grade for each in grades.values() for grade in each.values()], float),
    }
    return pl.DataFrame(qrels), applies


def _relevant(pairing: Pairing, case: int, expected: str) -> dict[str, float]:
    if not expected.lstrip().startswith(("[", "{")):
        return {expected.strip(): 1.0}
    try:
        found = _RELEVANT.decode(expected)
    except msgspec.DecodeError:
        raise Refusal(
            f"expected of case {quoted(pairing.cases['id'][case])} is {quoted(expected)}",
            'Write the relevant ids like ["d7", "d2"], or with grades like {"d7": 2, "d2": 0}.',
            place(pairing, pairing.cases, case),
        ) from None
    return found if isinstance(found, dict) else dict.fromkeys(map(str, found), 1.0)
