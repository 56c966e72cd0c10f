"""No guess in silence: what heldout chose in a plain table, and what it left unused."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from heldout.core import checks, phrases
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.options import NO_COLUMN, format_flag
from heldout.core.policy import Policy
from heldout.core.report import Note
from heldout.engine.repeats import trial_columns
from heldout.metrics import recorded
from heldout.metrics.base import Measure, Scoring
from heldout.readers import cells, columns
from heldout.schema import failures, grades, hints, names, roles
from heldout.schema import outcome as default
from heldout.schema.cases import Arm, Pairing
from heldout.schema.outcome import Outcome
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
    gold = next(filter(None, (columns.find(rows.columns, each) for each in _GOLD)), None)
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
            f"If it is, add {format_flag('field', f'expected={gold}')} --oracle exact. If it is not, "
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
                f"If they are, add {format_flag('field', f'ungraded={flag.column}')}. If they are true "
                f"scores, add {format_flag('field', f'ungraded={NO_COLUMN}')}.",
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
    column = next(filter(None, (columns.find(arm.rows.columns, each) for each in _QUESTIONS)), None)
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
        f"If those that share one are repeats of it, add {format_flag('cluster', column)}. If each "
        f"stands alone, add {format_flag('field', f'input={NO_COLUMN}')}."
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
            earlier = arm.run.table.place(arm.rows[columns.PLACE][row - 1])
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


def require_settled(pairing: Pairing) -> None:
    """Before outputs are graded: which column holds them, and which the right answers."""
    if not any(map(_needs_text, pairing.arms)):
        return
    suite = pairing.suite
    has_answers = suite is not None and not {"expected", "oracle"}.isdisjoint(suite.rows.columns)
    if suite is not None and not has_answers:
        roles.require_one(suite.table, suite.rows, "expected", names.SUITE_ALIASES)
    for arm in pairing.arms:
        for role in ("text",) if has_answers else ("text", "expected"):
            roles.require_one(arm.run.table, arm.rows, role, names.RUN_ALIASES)
    first = pairing.arms[0]
    said = list(filter(hints.holds_output, columns.visible(first.rows)))
    if said and not any("text" in arm.rows.columns for arm in pairing.arms):
        ways = " or ".join(format_flag("field", f"text={name}") for name in said[:3])
        raise Refusal("no field is known to hold the outputs", f"Add {ways}.", first.run.name)
    for other in _unused(first, "text"):
        # In a classifier's table, `text` is what was classified.
        if _same(pairing, "text") and not _same(pairing, other):
            raise Refusal(
                f"'text' is the same in both runs, so the outputs may be in {quoted(other)}",
                f"If they are, add {format_flag('field', f'text={other}')}.",
                pairing.arms[0].run.name,
            )


def _needs_text(arm: Arm) -> bool:
    """Not for a judge's labels, for other outputs, or for a `bleu` that the run has recorded."""
    reading = arm.run.table.reading
    if "text" not in arm.rows.columns and not set(names.OUTPUTS).isdisjoint(arm.rows.columns):
        return False
    if reading.oracle is not None:
        return not reading.oracle.startswith("judge")
    metric = reading.metric or ""
    return bool(checks.corpus_name(metric)) and not recorded.holds(arm, metric)


def _same(pairing: Pairing, column: str) -> bool:
    if any(column not in arm.rows.columns for arm in pairing.arms):
        return False
    first, second = (a.rows.select("id", v=cells.as_text(a.rows[column])) for a in pairing.arms)
    pairs = first.join(second, "id")
    return bool((pairs["v"] == pairs["v_right"]).all())


def _unused(arm: Arm, role: str) -> list[str]:
    """Columns with another usual name for a role, and other content than the one that has it."""
    table, rows = arm.run.table, arm.rows
    if table.metrics is not None or role not in rows.columns:
        return []
    others = roles.aliases(table, names.RUN_ALIASES).get(role, [])
    used = cells.as_text(rows[role])
    return [
        name
        for name in others
        if name != table.roles.get(role)
        and name in rows.columns
        and rows[name].null_count() < rows.height
        and not cells.as_text(rows[name]).equals(used)
    ]


def notes(pairing: Pairing, scoring: Scoring, policy: Policy) -> list[Note]:
    """Raises `Refusal` where the choice of the metric would decide the verdict."""
    found = [note for arm in pairing.arms for note in of_flags(arm, scoring.primary.recorded)]
    if policy.trials is None:
        require_no_shared_repeats(pairing, scoring.primary)
        found += [note for arm in pairing.arms for note in _of_ids(arm)]
    if scoring.reads_text:
        found += [note for arm in pairing.arms for note in _of_roles(arm)]
    if policy.metric is None and scoring.primary.recorded:
        found += of_metric(pairing, scoring.primary)
    if scoring.primary.recorded and not scoring.primary.pooling:
        require_no_fillers(pairing, scoring.primary)
        found += of_zeros(pairing, scoring.primary)
    if policy.cluster is None and not scoring.primary.pooling:
        found += of_copies(pairing, scoring.primary)
    return list(dict.fromkeys([*found, *_of_labels(pairing)]))


def _of_ids(arm: Arm) -> Iterator[Note]:
    """A question that serves as the id may have been asked twice."""
    table = arm.run.table
    if table.reading.id_field is None or table.metrics is not None or "trial" in arm.rows.columns:
        return
    if repeats := int((arm.case[1:] == arm.case[:-1]).sum()):
        yield Note(
            "repeated_ids",
            f"The {arm.role} has {phrases.count(repeats, 'row')} with the same "
            f"{quoted(table.roles.get('id', 'id'))} as another. Each case counts once.",
        )


def _of_labels(pairing: Pairing) -> Iterator[Note]:
    """A label that a run happens to lack is no fault, but a misspelt one would hide holes."""
    if not (given := pairing.arms[0].run.table.reading.scores):
        return
    used = set().union(*(failures.labels_used(a.run.table, a.rows) for a in pairing.arms))
    if idle := [each if isinstance(each, str) else f"{each:g}" for each in given.keys() - used]:
        message = (
            f"--score-of changes nothing for {listed(sorted(idle))}: no score or status is that."
        )
        yield Note("label_unused", message)


def of_flags(arm: Arm, is_recorded: bool) -> Iterator[Note]:
    metric = arm.run.table.reading.measured or "score"
    for flag in arm.flags:
        if flag.stated or (flag.kind == "ungraded" and not is_recorded):
            continue
        rows = phrases.count(len(flag.marks.drop_nulls()), "row")
        said = f"In the {arm.role}, {quoted(flag.column)} flags {rows}"
        if flag.kind == "doubt":
            if flag.marks.filter(~arm.failed).drop_nulls().is_empty():
                continue
            if flag.column in arm.run.table.reading.named:
                continue
            crash, void = (
                format_flag("field", f"{k}={flag.column}") for k in ("error", "ungraded")
            )
            remedy = f" If the system crashed there, add {crash}; if grading failed, {void}."
            is_status = "status" in hints.words(flag.column)
            yield Note("flag_unused", f"{said}, whose scores count.{'' if is_status else remedy}")
        elif flag.kind == "error":
            if "error" not in arm.rows.columns or not arm.errors.is_null().equals(
                cells.as_errors(arm.rows["error"]).is_null()
            ):
                yield Note("flag_used", f"{said}, counted as errors.")
        elif any(flag is each for each in recorded.ungraded_by(arm, metric)):
            yield Note("flag_used", f"{said}, counted as ungraded.")


def _of_roles(arm: Arm) -> Iterator[Note]:
    for role in ("text", "expected"):
        for other in _unused(arm, role):
            yield Note(
                "column_unused",
                f"Grading used {quoted(role)} and not {quoted(other)}. To use that, add "
                f"{format_flag('field', f'{role}={other}')}.",
            )


def of_metric(pairing: Pairing, measure: Measure | None) -> Iterator[Note]:
    for arm in pairing.arms:
        if arm.run.table.metrics is not None or names.UNLABELLED in arm.rows.columns:
            continue
        name, column = default.chosen(pairing, arm)
        if measure is not None and not measure.metric.lower_is_better and arm is pairing.arms[0]:
            require_no_confidence(pairing, name, measure.scores)
        flagged = {flag.column for flag in arm.flags}
        others = [
            each
            for each in default.outcomes(pairing, arm)
            if cells.normal_name(each.name) != cells.normal_name(name)
            and not (each.name in flagged and each.labels)
            and (found := columns.lookup(arm.rows, each.name)) is not None
            and not cells.as_numbers(found)[0].equals(cells.as_numbers(arm.rows[column])[0])
        ]
        if others:
            if measure is not None and not measure.metric.lower_is_better:
                require_no_contradiction(pairing, name, measure.scores, others)
            yield Note(
                "outcome_unused",
                f"heldout took {quoted(name)} as the metric, and left out "
                f"{listed([each.name for each in others], 5)}. Choose with "
                f"{format_flag('metric', name)} or {others[0].flags}.",
            )
        elif not hints.is_outcome(name):
            yield Note(
                "metric_chosen",
                f"heldout took {quoted(name)}, the only numeric field, as the metric. Confirm it "
                f"with {format_flag('metric', name)}.",
            )
