"""Which field is the outcome, judged by all the runs together.

An outcome is a number or a yes/no at any depth, the mean of a list, a few labels, or whether one
column equals another.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import permutations

import numpy as np
import polars as pl

from heldout.core.findings import Finding
from heldout.core.options import USAGE, Option
from heldout.readers import cells, columns, paths
from heldout.readers.questions import Answer
from heldout.schema import case_fields, failures, grades, hints, loading, names, summaries, systems
from heldout.schema.cases import AlignedRuns
from heldout.schema.graders import names_grading
from heldout.schema.run import CASE, Run
from heldout.stats.base import Floats

_SAMPLED = 500  # Cases.
_MOST_FIELDS = 300


class Kind(IntEnum):
    """How like an outcome a field is, the likeliest first."""

    LISTED = 0  # It has one of the manual's names, or it matches labels with the expected ones.
    VERDICT = 1  # A yes/no, pass or fail in words, or a name like a score's.
    SHARE = 2  # Other numbers from 0 to 1, or a few marks.
    OTHER = 3


@dataclass(frozen=True)
class Outcome:
    """A field as the metric.

    Attributes:
        labels: What each of its words is worth.
        scores: Each run's mean for each case.
        is_total: Whether each file states the mean of these scores beside its rows.
    """

    name: str
    kind: Kind
    scores: list[Floats]
    labels: grades.Labels = ()
    is_total: bool = False

    @property
    def moves(self) -> bool:
        """Whether the runs differ in it on any case."""
        return any((np.abs(each - self.scores[0]) > 0).any() for each in self.scores[1:])

    @property
    def values(self) -> Floats:
        both = np.concatenate(self.scores)
        return np.unique(both[~np.isnan(both)])

    @property
    def is_yes_no(self) -> bool:
        return bool(np.isin(self.values, (0, 1)).all())

    @property
    def is_main(self) -> bool:
        """Whether its name is that of a case's one result, whatever else was measured."""
        return names.words(self.name) in (*names.SCORE, *names.OVERALL)

    @property
    def is_verdict(self) -> bool:
        return self.is_yes_no and names.words(self.name) in names.VERDICTS

    @property
    def is_match(self) -> bool:
        return columns.EQUALS in self.name

    def equals(self, other: "Outcome") -> bool:
        return np.array_equal(np.nan_to_num(self.scores), np.nan_to_num(other.scores))

    def answer(self, rank: float) -> Answer:
        scoring = grades.answer(self.labels, rank + self.kind)
        return replace(scoring, options=(("metric", self.name), *scoring.options))


def column_of(arm: Run, name: str) -> pl.Series | None:
    declared = arm.table.metrics or {}
    return columns.lookup(arm.rows, declared.get(columns.find(declared, name) or "", name))


def holds(arm: Run, name: str) -> bool:
    """Return whether the run has a metric of this name."""
    return bool(columns.find(arm.table.metrics or {}, name)) or column_of(arm, name) is not None


def usual_scores(arm: Run) -> list[str]:
    """Return what the run itself calls a score, as opposed to any numeric column."""
    if arm.table.metrics is not None:
        return [name for name, column in arm.table.metrics.items() if column in arm.rows.columns]
    return [name for name in columns.visible(arm.rows) if cells.normal_name(name) in names.SCORE]


def scores_of(aligned: AlignedRuns, name: str, labels: grades.Labels = ()) -> list[Floats] | None:
    """Return each run's mean for each case, or None if the field is no score in some run."""
    found, size = [], aligned.cases.height
    for arm in aligned.arms:
        if (column := column_of(arm, name)) is None:
            return None
        numbers, bad = cells.as_numbers(grades.scored(column, arm.table.reading, labels=labels))
        if bad.sum() > numbers.count():
            return None
        known = numbers.is_not_null().to_numpy()
        count = np.bincount(arm.case[known], minlength=size)
        total = np.bincount(arm.case[known], numbers.to_numpy()[known], minlength=size)
        found.append(total / np.where(count, count, np.nan))
    return None if np.isnan(found).all() else found


def search(aligned: AlignedRuns) -> list[Outcome]:
    """Return every field that can be the metric, the likeliest first and without copies."""
    sample = _flattened(aligned)
    fields = list(dict.fromkeys(name for arm in sample.arms for name in _fields(arm)))
    pairs = list(_pairs(sample, fields))
    answers = {side for pair in pairs for side in pair.name.split(columns.EQUALS)}
    if "expected" in aligned.cases.columns:  # An output of "Yes" is then an answer, and no score.
        answers.add("text")
    found = [each for name in fields if name not in answers for each in _outcomes(sample, name)]
    found = [_in_full(aligned, each, bool(pairs)) for each in (*found, *pairs) if _is_filled(each)]

    def likelihood(each: Outcome) -> tuple[object, ...]:
        varies, depth = len(each.values) > 1, each.name.lstrip("*.").count(".")
        signs = each.is_main, varies, hints.is_outcome(each.name)
        plainness = each.is_match, depth, not each.is_yes_no, len(each.name)
        return not each.is_total, each.kind, [not sign for sign in signs], plainness

    distinct: list[Outcome] = []
    for each in sorted(found, key=likelihood):
        if not any(map(each.equals, distinct)) or (each.is_verdict and len(each.values) < 2):
            distinct.append(each)
    if any(each.kind <= Kind.VERDICT for each in distinct):
        distinct = [each for each in distinct if each.kind < Kind.OTHER]
    distinct[1:] = sorted(distinct[1:], key=lambda each: not (each.is_total or each.is_verdict))
    # What is the same in all runs describes the cases, while something else tells the runs apart.
    if moving := [each for each in distinct if each.moves and each.kind < Kind.OTHER]:
        return moving + [each for each in distinct if not each.moves and each.kind == Kind.LISTED]
    return distinct


def _is_filled(outcome: Outcome) -> bool:
    return any(4 * np.isnan(each).sum() < 3 * len(each) for each in outcome.scores)


def _in_full(aligned: AlignedRuns, outcome: Outcome, has_matches: bool) -> Outcome:
    """Return an outcome on all cases, where a sample could take it for another or for none."""
    totals = [summaries.figures(arm.table) for arm in aligned.arms]
    may_be_total = all(totals) and outcome.kind < Kind.OTHER and len(outcome.values) > 1
    is_sample = len(outcome.scores[0]) < aligned.cases.height
    may_be_copy = has_matches and outcome.kind <= Kind.VERDICT
    may_move = outcome.kind == Kind.LISTED and not outcome.moves
    if is_sample and (may_be_total or may_be_copy or may_move):
        scores = scores_of(aligned, outcome.name, outcome.labels)
        outcome = replace(outcome, scores=scores or outcome.scores)
    return replace(outcome, is_total=may_be_total and all(map(_is_among, outcome.scores, totals)))


def _is_among(scores: Floats, totals: list[float]) -> bool:
    """Return whether the mean of some scores, with or without their holes, is a stated figure."""
    total, known = np.nansum(scores), max(1, int((~np.isnan(scores)).sum()))
    means = (total / count * unit for count in (known, len(scores)) for unit in (1, 100))
    return any(math.isclose(mean, each, rel_tol=1e-3) for mean in means for each in totals)


def only(aligned: AlignedRuns, found: list[Outcome]) -> Outcome | None:
    """Return the outcome that the manual's names or the evidence leave, if they leave one."""
    if not found or found[0].labels or found[0].kind == Kind.OTHER:
        return None
    best, *rest = found
    first, last = (arm.rows.drop(columns.PLACE) for arm in aligned.ends)
    may_tie = best.is_main or (best.kind == Kind.LISTED and best.values[-1] <= 1)
    if not (best.moves or may_tie or first.equals(last)):
        return None
    if best.is_total and not any(each.is_total or each.is_main for each in rest):
        return best
    if best.kind != Kind.LISTED:
        return None if rest else best
    # A tie on whether the answers are right is a result, and no reason to take another metric.
    rivals = [each for each in rest if each.moves >= best.moves or each.is_yes_no]
    if best.is_main and len(best.values) > 1:
        is_graded = not best.is_yes_no  # Then a verdict beside it is as likely the result.
        return None if any(r.is_main or (is_graded and r.is_verdict) for r in rivals) else best
    if best.is_yes_no:  # A recorded verdict knows better than a comparison of two texts.
        rivals = [r for r in rivals if r.kind <= Kind.VERDICT and r.is_match <= best.is_match]
    varied = (each for each in rivals if len(each.values) > 1 or len(best.values) < 2)
    return None if any(varied) else best


def rivals(aligned: AlignedRuns, name: str) -> list[Outcome]:
    """Return the other verdicts on the cases, beside the one that was taken and any guard's."""
    if not _has_other_fields(aligned, name):
        return []
    taken = set(map(cells.normal_name, (name, *aligned.arms[-1].table.reading.fields)))
    found = (each for each in search(aligned) if each.kind <= Kind.VERDICT)
    return [e for e in found if cells.normal_name(e.name) not in taken and len(e.values) > 1]


def contradict(aligned: AlignedRuns, name: str) -> list[Outcome]:
    """Return the likelier outcomes, if a column that is named like the score behaves like none.

    It may be a question's worth, or only say that the call ran.
    """
    scores = scores_of(aligned, name) if _has_other_fields(aligned, name) else None
    if scores is None or (named := Outcome(name, Kind.LISTED, scores)).moves:
        return []
    is_flat = len(named.values) == 1
    if cells.normal_name(name) == "success" or named.values[-1] > 1:
        return [each for each in rivals(aligned, name) if each.moves or is_flat]
    return [each for each in rivals(aligned, name) if each.moves and each.is_yes_no] * is_flat


def _has_other_fields(aligned: AlignedRuns, name: str) -> bool:
    """Return whether a search could find anything. A plainly named table skips it."""
    arm = aligned.arms[0]
    others = (
        field for field in _fields(arm) if cells.normal_name(field) != cells.normal_name(name)
    )
    first = (cells.as_text(column.head(1)) for column in arm.rows if column.name[:1] != "\0")
    has_objects = any(cell.str.starts_with("{").any() for cell in first)
    return has_objects or any(hints.is_outcome(field) or _is_gold(field) for field in others)


def _is_gold(name: str) -> bool:
    words = names.words(name)
    return bool(hints.GOLD.search(words)) and not hints.PREDICTED.search(words)


def _fields(arm: Run) -> Iterator[str]:
    """Yield the columns that have no other role."""
    table = arm.table
    if table.metrics is not None:
        yield from table.metrics
        return
    copies = {role for role, own in table.roles.items() if columns.find(arm.rows.columns, own)}
    taken = {own for role, own in table.roles.items() if role not in ("text", "expected")}
    taken |= copies - {*table.roles.values(), *USAGE}
    taken |= {"id", "trial", "error", *names.CONTRACT, "items"} - {"expected"}
    for name in columns.visible(arm.rows):
        is_model = systems.MODEL.fullmatch(names.words(name))
        if not (name in taken or is_model or failures.is_flag(name) or names_grading(name)):
            yield name


def _flattened(aligned: AlignedRuns) -> AlignedRuns:
    """Return a sample of the cases, with a column for each value inside an object or a list."""
    size = aligned.cases.height
    sample = aligned.keep(np.arange(size) % (size // _SAMPLED + 1) == 0)
    # Such a table may have been read without its long text, so that is never looked into.
    is_plain = any(loading.has_listed_score(arm.rows) for arm in aligned.arms)
    arms = []
    for arm in sample.arms:
        rows = pl.DataFrame([loading.digested(c) if is_plain else c for c in arm.rows])
        inner = [column for name in _fields(arm) for column in _inside(rows, name)][:_MOST_FIELDS]
        arms.append(replace(arm, rows=rows.with_columns(*inner, *_across(inner))))
    return replace(sample, arms=tuple(arms))


def _inside(rows: pl.DataFrame, name: str) -> Iterator[pl.Series]:
    column = columns.lookup(rows, name)
    if column is None or column.dtype != pl.String or not column.str.contains(r"^\[?\s*\{").any():
        return
    objects = [paths.parsed(cell) for cell in column]
    first = [each for each in objects if each][:10]
    found = list(dict.fromkeys(path for each in first for path in paths.ends(each, "")))
    for path in sorted(filter(None, found), key=lambda p: not hints.is_outcome(p))[:_MOST_FIELDS]:
        values = [paths.reach(each, path[1:].split(".")) for each in objects]
        if 2 * sum(value is not None for value in values) >= sum(map(bool, objects)):
            yield cells.column_of(name + path, values)


def _across(inner: Iterable[pl.Series]) -> Iterator[pl.Series]:
    """Yield the list of each score that several objects of a row hold, as turns do."""
    turns = defaultdict(list)
    for column in filter(cells.is_numeric, inner):
        turns[column.name.partition(".")[2]].append(column)
    for path, found in turns.items():
        if len(found) > 1 and hints.is_score(path) and paths.EACH not in path:
            yield cells.column_of(f"{paths.EACH}.{path}", list(map(list, zip(*found, strict=True))))


def _outcomes(sample: AlignedRuns, name: str) -> Iterator[Outcome]:
    """Yield a field as numbers, or else under each way to score its labels."""
    is_no_score = hints.is_no_score(name) or names.is_costly(name) or name in USAGE
    if (scores := scores_of(sample, name)) is not None:
        found = Outcome(name, Kind.OTHER, scores)
        values = found.values
        if names.of(name) == "higher":
            yield replace(found, kind=Kind.LISTED)
        elif is_no_score and not (found.is_yes_no and names.is_costly(name)):
            yield found
        elif hints.is_outcome(name) or (found.is_yes_no and len(values) > 1):
            yield replace(found, kind=Kind.VERDICT)
        elif values[0] >= 0 and (values[-1] <= 1 or (values[-1] <= 10 and len(values) < 11)):
            yield replace(found, kind=Kind.SHARE)
        else:
            yield found
        return
    given = [column_of(arm, name) for arm in sample.arms]
    if is_no_score or hints.holds_output(name) or any(column is None for column in given):
        return
    both = pl.concat(cells.as_text(column) for column in given if column is not None)
    known, ways = grades.proposed(both, sample.arms[0].table.reading)
    for labels in ways:
        if (scores := scores_of(sample, name, labels)) is not None:
            found = Outcome(name, Kind.VERDICT if known else Kind.SHARE, scores, labels)
            varies = any(len(np.unique(each)) > 1 for each in scores)  # Else it names the run.
            if (varies and (known or found.moves)) or hints.is_outcome(name):
                yield found


def _pairs(sample: AlignedRuns, fields: list[str]) -> Iterator[Outcome]:
    """Yield the columns of answers that equal, in part, a column that all runs agree on."""
    first, last = sample.ends
    short: dict[str, list[pl.Series]] = {}
    for name in fields:
        given = (columns.lookup(arm.rows, name) for arm in (first, last))
        both = [cells.as_answers(cells.shortened(c)) for c in given if c is not None and c.count()]
        if len(both) == 2 and not hints.is_score(name):
            short[name] = both
    fixed = {name for name in short if is_same(first, last, name)}
    for said, right in permutations(list(short)[:60], 2):
        is_gold = _is_gold(right)
        is_guess = hints.PREDICTED.search(names.words(said)) or hints.holds_output(said)
        if right not in fixed or (said in fixed and not (is_gold or is_guess)):
            continue
        is_chance = not (is_gold and (is_guess or short[right][0].n_unique() > 20))
        if cells.is_numeric(short[right][0]) and is_chance:
            continue
        hits = [(a == b).sum() / len(a) for a, b in zip(short[said], short[right], strict=True)]
        if min(hits) < 0.03 or (min(hits) == 1 and not (is_gold and is_guess)):
            continue
        is_label = min(fit(arm, said, right) for arm in sample.arms) >= 0.8
        kind = Kind.LISTED if is_label and (is_gold or is_guess) else Kind.VERDICT
        kind = kind if is_label or is_gold or is_guess else Kind.SHARE
        name = f"{said}{columns.EQUALS}{right}"
        if (scores := scores_of(sample, name)) is not None:
            yield Outcome(name, kind, scores)


def fit(arm: Run, said: str, right: str) -> float:
    """Return the share of a run's outputs that are numbers, or the expected answer of some case."""
    given = (columns.lookup(arm.rows, name) for name in (said, right))
    both = [cells.as_answers(column).drop_nulls() for column in given if column is not None]
    if len(both) < 2 or both[0].is_empty():
        return 1.0
    fits = both[0].is_in(both[1].implode())
    if cells.is_numeric(both[1]):
        fits |= ~cells.as_numbers(both[0])[1]
    return int(fits.sum()) / len(fits)


def is_same(first: Run, last: Run, name: str) -> bool:
    """Return whether two runs have a field, and agree on it in every case."""
    given = ((arm, columns.lookup(arm.rows, name)) for arm in (first, last))
    both = [arm.rows.select(CASE, v=cells.as_answers(c)) for arm, c in given if c is not None]
    if len(both) < 2 or first is last:
        return len(both) == 2
    ours, theirs = (each.drop_nulls().unique() for each in both)
    return ours.join(theirs, CASE, "semi").join(theirs, [CASE, "v"], "anti").is_empty()


def gradings(aligned: AlignedRuns) -> Iterator[Answer]:
    """Yield the oracles that may fit raw outputs to their expected answers."""
    arm = aligned.arms[0]
    fields = [name for name in _fields(arm) if name not in ("text", "expected")]
    said = ["text"] if arm.has("text") else list(filter(hints.holds_output, fields))
    right = [n for n in fields if _is_gold(n) and n not in said[:1]]
    stated: list[Option] = [("field", f"text={name}") for name in said[:1] if name != "text"]
    expected = aligned.cases.get_column("expected", default=None)
    if expected is None and right and not hints.is_score(right[0]):
        expected = columns.lookup(arm.rows, right[0])
        stated.append(("field", f"expected={right[0]}"))
    outputs = columns.lookup(arm.rows, said[0]) if said else None
    if outputs is None or expected is None or str(outputs.drop_nulls().first())[:1] == "{":
        return
    labels = cells.as_ids(expected.head(_SAMPLED)).drop_nulls().unique().sort()
    ways: list[tuple[Option, ...]] = [(("oracle", "exact"),), (("oracle", "number"),)]
    if 1 < len(labels) <= 12 and not cells.is_long(labels):  # The last label that an output names.
        ways.append((*ways[0], ("extract", rf"(?<!\w)({'|'.join(map(re.escape, labels))})(?!\w)")))
    for way in [*ways, (("oracle", "contains_all"),)]:
        says = Finding("graded_by.extract" if way[1:] else "graded_by", oracle=way[0][1])
        yield Answer((*stated, *way), says, rank=Kind.VERDICT + 0.5)


def runs_within(found: list[Outcome]) -> list[str]:
    """Return the names of runs that stand side by side, as in `old_score` and `new_score`."""
    owners = defaultdict(list)
    for each in (each for each in found if not each.is_match):
        for cut in re.finditer(r"[_. ]", each.name):
            start, end = each.name[: cut.start()], each.name[cut.end() :]
            owner, field = (end, start) if hints.is_score(start) else (start, end)
            if hints.is_score(field) and not hints.is_score(owner) and owner != paths.EACH:
                owners[field].append(owner)
    widest = max(owners.values(), key=len, default=[])
    return widest if len(widest) > 1 and not any(each.is_main for each in found) else []


def metrics_held(arm: Run) -> dict[str, tuple[str, str]]:
    """Return each metric's name and column, by its name without case and spacing."""
    offered = arm.metrics()
    if arm.table.metrics is None:
        offered = {
            name: column
            for name, column in offered.items()
            if (names.is_costly(name) or not hints.is_no_score(name))
            and not (failures.is_flag(name) or hints.holds_output(name))
            and cells.normal_name(name) not in case_fields.ANSWERS
            and name != arm.table.reading.id_field
        }
    return {
        cells.normal_name(name): (name, column)
        for name, column in (offered | {name: name for name in USAGE}).items()
        if column in arm.rows.columns
    }
