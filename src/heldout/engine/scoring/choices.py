"""No guess in silence: what heldout chose in a plain table, and what it left unused."""

from collections.abc import Iterator

from heldout.engine.evidence.measures import Measure, Scoring
from heldout.engine.evidence.pairing import Arm, Pairing
from heldout.engine.scoring import default, doubts, recorded
from heldout.model import asked, phrases
from heldout.model.errors import Refusal, listed, quoted
from heldout.model.findings import Note
from heldout.model.options import pasted
from heldout.model.policy import Policy
from heldout.readers.tables import cells, columns, failures, hints, names, roles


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
        ways = " or ".join(pasted("field", f"text={name}") for name in said[:3])
        raise Refusal("no field is known to hold the outputs", f"Add {ways}.", first.run.name)
    for other in _unused(first, "text"):
        # In a classifier's table, `text` is what was classified.
        if _same(pairing, "text") and not _same(pairing, other):
            raise Refusal(
                f"'text' is the same in both runs, so the outputs may be in {quoted(other)}",
                f"If they are, add {pasted('field', f'text={other}')}.",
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
    return bool(asked.corpus_name(metric)) and not recorded.holds(arm, metric)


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
        doubts.require_no_shared_repeats(pairing, scoring.primary)
        found += [note for arm in pairing.arms for note in _of_ids(arm)]
    if scoring.reads_text:
        found += [note for arm in pairing.arms for note in _of_roles(arm)]
    if policy.metric is None and scoring.primary.recorded:
        found += of_metric(pairing, scoring.primary)
    if scoring.primary.recorded and not scoring.primary.pooling:
        doubts.require_no_fillers(pairing, scoring.primary)
        found += doubts.of_zeros(pairing, scoring.primary)
    if policy.cluster is None and not scoring.primary.pooling:
        found += doubts.of_copies(pairing, scoring.primary)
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
            crash, void = (pasted("field", f"{k}={flag.column}") for k in ("error", "ungraded"))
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
                f"{pasted('field', f'{role}={other}')}.",
            )


def of_metric(pairing: Pairing, measure: Measure | None) -> Iterator[Note]:
    for arm in pairing.arms:
        if arm.run.table.metrics is not None or names.UNLABELLED in arm.rows.columns:
            continue
        name, column = default.chosen(pairing, arm)
        if measure is not None and not measure.metric.lower_is_better and arm is pairing.arms[0]:
            doubts.require_no_confidence(pairing, name, measure.scores)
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
                doubts.require_no_contradiction(pairing, name, measure.scores, others)
            yield Note(
                "outcome_unused",
                f"heldout took {quoted(name)} as the metric, and left out "
                f"{listed([each.name for each in others], 5)}. Choose with "
                f"{pasted('metric', name)} or {others[0].flags}.",
            )
        elif not hints.is_outcome(name):
            yield Note(
                "metric_chosen",
                f"heldout took {quoted(name)}, the only numeric field, as the metric. Confirm it "
                f"with {pasted('metric', name)}.",
            )
