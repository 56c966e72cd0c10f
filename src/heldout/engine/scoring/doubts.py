"""Where a plain table can be read in two ways and the scores show that it matters, ask."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from heldout.engine.evidence.measures import Measure
from heldout.engine.evidence.pairing import Arm, Pairing
from heldout.engine.evidence.repeats import trial_columns
from heldout.engine.scoring.default import Outcome
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.model.files import NO_COLUMN
from heldout.model.findings import Note
from heldout.model.options import pasted
from heldout.readers.tables import cells, columns, failures, grades, hints, names
from heldout.stats.base import Bools, Floats

_SAMPLED = 2000
_GOLD = ("expected", "true_label", "gold_label", "label")
_VERDICTS = (*names.SCORE, *"acc accuracy exact_match solved grade verdict outcome".split())
_QUESTIONS = ("question", "question_text", "query", "problem", "user_input")
_FEWEST = 5  # With fewer questions, each is an instruction that many cases share.


def require_no_contradiction(
    pairing: Pairing, name: str, scores: tuple[Floats, Floats], others: list[Outcome]
) -> None:
    """Where another verdict on the same cases plainly fell and the metric did not, ask."""
    both = np.concatenate(scores)
    flat = len(np.unique(both[~np.isnan(both)])) < 2  # As `success` is, where it is of the call.
    flat = flat or (cells.normal_name(name) == "success" and not (scores[1] < 1).any())
    for other in others:
        given = [columns.lookup(arm.rows, other.name) for arm in pairing.arms]
        word = hints.words(other.name.rpartition(".")[2])
        if not (flat or word in _VERDICTS) or any(column is None for column in given):
            continue
        values = [_as_scores(c, other, pairing.arms[0]) for c in given if c is not None]
        if _fell(pairing, values) and not _fell(pairing, scores):
            raise Refusal(
                f"{quoted(other.name)} fell but {quoted(name)} did not, and either could be the "
                "metric",
                f"If {quoted(other.name)} is the outcome, add {other.flags}. If it is not, name "
                "the metric with --metric.",
            )


def require_no_confidence(pairing: Pairing, name: str, scores: tuple[Floats, Floats]) -> None:
    """A classifier's `score` is how sure it was. Ask if that held up while its hits fell."""
    rows = pairing.arms[0].rows
    gold = next(filter(None, (names.find(rows.columns, each) for each in _GOLD)), None)
    if gold is None or any(not {"text", gold} <= set(arm.rows.columns) for arm in pairing.arms):
        return
    if len(np.unique(scores[0][:_SAMPLED])) < 6 or rows[gold].n_unique() > rows.height / 4:
        return
    both = ((cells.as_ids(arm.rows[c]) for c in ("text", gold)) for arm in pairing.arms)
    hits = [(said == right).cast(pl.Float64).to_numpy() for said, right in both]
    if _fell(pairing, hits) and not _fell(pairing, scores):
        raise Refusal(
            f"fewer outputs equal {quoted(gold)}, but {quoted(name)} did not fall, so it may be "
            "only a confidence",
            f"If it is, add {pasted('field', f'expected={gold}')} --oracle exact. If it is not, "
            "name the metric with --metric.",
        )


def _as_scores(column: pl.Series, outcome: Outcome, arm: Arm) -> Floats:
    column = grades.scored(column, arm.run.table.reading)
    if outcome.labels:
        column = cells.as_ids(column).replace(outcome.labels)
    return cells.as_numbers(column)[0].to_numpy()


def _fell(pairing: Pairing, scores: Iterable[Floats]) -> bool:
    """By two standard errors. This only decides whether to ask."""
    gain, error = _gain(pairing, scores)
    return gain < -2 * error


def require_no_fillers(pairing: Pairing, measure: Measure) -> None:
    """Ask about a flag of unclear meaning if the gain comes from the baseline's rows with it."""
    baseline = pairing.arms[0]
    for flag in filter(failures.may_be_fillers, baseline.flags):
        is_named = flag.column in baseline.run.table.reading.named
        if not is_named and _gains_on(pairing, measure, flag.marks.is_not_null().to_numpy()):
            raise Refusal(
                f"the candidate gains on the rows that {quoted(flag.column)} flags in the "
                "baseline, whose scores may be only fillers",
                f"If they are, add {pasted('field', f'ungraded={flag.column}')}. If they are true "
                f"scores, add {pasted('field', f'ungraded={NO_COLUMN}')}.",
                baseline.run.name,
            )


def of_zeros(pairing: Pairing, measure: Measure) -> Iterator[Note]:
    """A script that asks for a mark from 1 to 5 often writes 0 where it got none."""
    metric, (before, after) = measure.metric, measure.scores
    top = np.nanmax(after, initial=0)
    if metric.bounds is not None or metric.lower_is_better or top not in (5, 10):
        return
    zeros = int((before == 0).sum())
    if zeros <= max(2, (before == 1).sum(), 2 * (after == 0).sum()):
        return
    if not any(((arm > 0) & (arm < top)).any() for arm in measure.scores):
        return  # All or nothing, so 0 is a mark.
    said = f"baseline's {metric.name} is 0 on {phrases.count(zeros, 'row')}"
    remedy = "If marks start at 1 and 0 means that grading failed, add --score-of 0=ungraded."
    if _gains_on(pairing, measure, before == 0):
        real = f"If 0 is a real mark, add --range 0:{np.nanmax(before, initial=top):g}."
        raise Refusal(f"the {said}, and the candidate gains on those", f"{remedy} {real}")
    yield Note("zeros", f"The {said}. {remedy}")


def of_copies(pairing: Pairing, measure: Measure) -> Iterator[Note]:
    """A script that asks each question ten times may give each row an id of its own."""
    arm = pairing.arms[1]
    column = next(filter(None, (names.find(arm.rows.columns, each) for each in _QUESTIONS)), None)
    # Where the inputs are stated, so is which of them are copies.
    stated = {*arm.rows.columns, *pairing.cases.columns, *arm.run.table.reading.roles}
    if column is None or stated & {"input", "input_ref"}:
        return
    asked = pl.DataFrame({"case": arm.case, "text": cells.as_ids(arm.rows[column])}).drop_nulls()
    asked = asked.filter(pl.col("case").is_first_distinct())
    if not _FEWEST <= (questions := asked["text"].n_unique()) < asked.height:
        return
    said = f"{asked.height:,} cases have only {questions:,} different values of {quoted(column)}"
    remedy = (
        f"If those that share one are repeats of it, add {pasted('cluster', column)}. If each "
        f"stands alone, add {pasted('field', f'input={NO_COLUMN}')}."
    )
    gains = pl.Series(_gains(pairing, measure.scores)[asked["case"]], nan_to_null=True)
    off = asked.with_columns(off=gains - (gains.mean() or 0))
    # Copies that move together make the variance of the mean larger than that of so many cases.
    together, alone = (
        np.nansum(f["off"].to_numpy() ** 2) for f in (off.group_by("text").sum(), off)
    )
    if together > 1.25 * alone and pairing.suite is None:  # A suite says what a case is.
        raise Refusal(f"the {said}, so they may not be independent", remedy, arm.run.name)
    yield Note("repeated_inputs", f"The {said}. {remedy}")


def require_no_shared_repeats(pairing: Pairing, measure: Measure) -> None:
    """A few ids with several scores, the same few in both runs, come from the cases themselves.

    No run was resumed there, and `--trials last` would drop results.
    """
    baseline, candidate = pairing.arms
    again = np.flatnonzero(baseline.case[1:] == baseline.case[:-1]) + 1
    if not 0 < len(again) < pairing.cases.height / 2:
        return
    is_bare = all(a.run.table.metrics is None and not trial_columns(a) for a in pairing.arms)
    if not is_bare or not np.array_equal(baseline.case, candidate.case):
        return
    for arm, scores in zip(pairing.arms, measure.scores, strict=True):
        for row in again[np.abs(scores[again] - scores[again - 1]) > 0][:1].tolist():
            earlier = arm.run.table.place(arm.rows[names.PLACE][row - 1])
            raise Refusal(
                f"case {quoted(arm.rows['id'][row])} also appears on {earlier} with another "
                "result, and both runs repeat the same ids",
                "Add --trials mean, which makes one case of the rows that share an id. If they "
                "are unrelated, name another id with --id-field.",
                arm.where(row),
            )


def _gains_on(pairing: Pairing, measure: Measure, rows: Bools) -> bool:
    """Whether the candidate owes its standing to these rows of the baseline."""
    before, after = (measure.metric.sign * s for s in measure.scores)
    gain, error = _gain(pairing, (before, after))
    rest, _ = _gain(pairing, (np.where(rows, np.nan, before), after))
    return gain - rest > error / 2 and gain > -2 * error and rest < 2 * error


def _gain(pairing: Pairing, scores: Iterable[Floats]) -> tuple[float, float]:
    """The mean gain on the cases that both arms have, and its standard error."""
    gains = _gains(pairing, scores)
    gains = gains[~np.isnan(gains)]
    if len(gains) < 2:
        return 0.0, 0.0
    return float(gains.mean()), float(gains.std() / np.sqrt(len(gains)))


def _gains(pairing: Pairing, scores: Iterable[Floats]) -> Floats:
    """Each case's difference, or NaN if an arm has no score for it."""
    means, size = [], pairing.cases.height
    for arm, values in zip(pairing.arms, scores, strict=True):
        known = ~np.isnan(values)
        count = np.bincount(arm.case[known], minlength=size)
        total = np.bincount(arm.case[known], values[known], minlength=size)
        means.append(total / np.where(count > 0, count, np.nan))
    return np.asarray(means[1] - means[0])
