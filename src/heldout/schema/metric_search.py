"""The search for the outcome, judged by all the runs together on a sample of their cases.

An outcome is a number or a yes/no at any depth, the mean of a list, a few labels, or whether one
column equals another.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np
import polars as pl

from heldout.core.findings import Finding
from heldout.core.options import USAGE, Option
from heldout.readers import cells, columns, paths
from heldout.readers.questions import Answer
from heldout.schema import grades, hints, loading, names, outcome, summaries
from heldout.schema.cases import AlignedRuns
from heldout.schema.outcome import Kind, Outcome, free_fields, scores_of
from heldout.stats.base import Floats

_SAMPLED = 500  # Cases.
_MOST_FIELDS = 300


def outcomes(aligned: AlignedRuns) -> list[Outcome]:
    """Return every field that can be the metric, the likeliest first and without copies."""
    sample = _flatten(aligned)
    fields = list(dict.fromkeys(name for arm in sample.arms for name in free_fields(arm)))
    matches = list(_matches(sample, fields))
    # Beside the expected answers, a match with another system's answers is no outcome.
    matches = [m for m in matches if hints.is_gold(m.name.split(columns.EQUALS)[1])] or matches
    answers = {side for match in matches for side in match.name.split(columns.EQUALS)}
    if "expected" in aligned.cases.columns:  # An output of "Yes" is then an answer, and no score.
        answers.add("text")
    scored = [each for name in fields if name not in answers for each in _outcomes(sample, name)]
    filled = (e for e in scored + matches if np.isnan(e.scores).mean(axis=1).min() < 0.75)
    found: list[Outcome] = []
    for each in sorted((_complete(aligned, e, bool(matches)) for e in filled), key=_likelihood):
        scores = np.nan_to_num(each.scores)
        is_copy = any(np.array_equal(scores, np.nan_to_num(other.scores)) for other in found)
        if not is_copy or (_is_verdict(each) and not each.varies):
            found.append(each)
    if any(each.kind <= Kind.VERDICT for each in found):
        found = [each for each in found if each.kind < Kind.OTHER]
    found[1:] = sorted(found[1:], key=lambda each: not (each.is_total or _is_verdict(each)))
    # What is the same in all runs describes the cases, while something else tells the runs apart.
    moving = [each for each in found if each.moves]
    if any(each.kind < Kind.OTHER for each in moving):
        return moving + [each for each in found if not each.moves and each.kind == Kind.LISTED]
    is_one_run = not moving and _are_equal(aligned)
    return [each for each in found if each.moves or each.kind < Kind.OTHER or is_one_run]


def forced(aligned: AlignedRuns, found: list[Outcome]) -> Outcome | None:
    """Return the outcome that the manual's names or the evidence leave, if they leave one."""
    if not found or found[0].labels or found[0].within or found[0].kind == Kind.OTHER:
        return None
    best, *rest = found
    sides = best.name.split(columns.EQUALS)
    if best.is_match and min(outcome.share_in_form(arm, *sides) for arm in aligned.arms) <= 0.2:
        return None  # Outputs in prose have other oracles than equality.
    may_tie = _is_main(best) or (best.kind == Kind.LISTED and best.values[-1] <= 1)
    is_result = best.moves or may_tie or _are_equal(aligned)
    return best if is_result and not any(_contests(other, best) for other in rest) else None


def _are_equal(aligned: AlignedRuns) -> bool:
    first, last = (arm.rows.drop(columns.PLACE) for arm in aligned.ends)
    return first.equals(last)


def _contests(other: Outcome, best: Outcome) -> bool:
    """Return whether the owner of the runs may as well mean another outcome as the likeliest."""
    if best.is_total and not (other.is_total or _is_main(other)):
        return False
    if best.kind != Kind.LISTED:
        return True
    # A tie on whether the answers are right is a result, and no reason to take another metric.
    if other.moves < best.moves and not other.is_yes_no:
        return False
    if _is_main(best) and best.varies:
        # A `success` that is always true only says that the call ran.
        is_verdict = _is_verdict(other) and names.words(other.name) != "success"
        return (_is_main(other) and other.varies) or (is_verdict and not best.is_yes_no)
    if best.varies and not other.varies:
        return False
    # A recorded yes/no knows better than a comparison of two texts.
    return not best.is_yes_no or (other.kind <= Kind.VERDICT and other.is_match <= best.is_match)


def _is_main(found: Outcome) -> bool:
    """Return whether a name is that of a case's one result, whatever else was measured."""
    return names.words(found.name) in (*names.SCORE, *names.OVERALL)


def _is_verdict(found: Outcome) -> bool:
    return found.is_yes_no and names.words(found.name) in names.VERDICTS


def _likelihood(each: Outcome) -> tuple[object, ...]:
    signs = _is_main(each), each.varies, hints.is_outcome(each.name), names.is_costly(each.name)
    depth = each.name.lstrip("*.").count(".")
    plainness = each.is_match, depth, not each.is_yes_no, len(each.name)
    return not each.is_total, each.kind, [not sign for sign in signs], plainness


def _flatten(aligned: AlignedRuns) -> AlignedRuns:
    """Return a sample of the cases, with a column for each value inside an object or a list."""
    size = aligned.cases.height
    sample = aligned.keep(np.arange(size) % (size // _SAMPLED + 1) == 0)
    # Such a table may have been read without its long text, so that is never looked into.
    is_plain = any(loading.has_listed_score(arm.rows) for arm in aligned.arms)
    arms = []
    for arm in sample.arms:
        rows = pl.DataFrame([loading.digested(c) if is_plain else c for c in arm.rows])
        inner = [c for name in free_fields(arm) for c in _inside(rows, name)][:_MOST_FIELDS]
        # A score that several objects of a row hold, as turns do, also counts by its mean.
        held = Counter(c.name.partition(".")[2] for c in inner if cells.is_numeric(c))
        shared = (p for p, n in held.items() if n > 1 and hints.is_score(p) and paths.EACH not in p)
        means = (columns.lookup(rows, f"{paths.EACH}.{path}") for path in shared)
        inner += [column for column in means if column is not None]
        arms.append(replace(arm, rows=rows.with_columns(inner)))
    return replace(sample, arms=tuple(arms))


def _inside(rows: pl.DataFrame, name: str) -> Iterator[pl.Series]:
    """Yield a column for each value that most of a field's objects hold."""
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


def _outcomes(sample: AlignedRuns, name: str) -> Iterator[Outcome]:
    """Yield a field as numbers, or else under each way to score its labels."""
    if (scores := scores_of(sample, name)) is not None:
        found = Outcome(name, Kind.OTHER, scores, within=_scope(sample, scores))
        yield found._replace(kind=_kind(found))
        return
    given = [c for arm in sample.arms if (c := outcome.column_of(arm, name)) is not None]
    if not given or hints.is_no_score(name) or names.is_costly(name) or hints.holds_output(name):
        return
    both = pl.concat(map(cells.as_text, given))
    is_known, ways = grades.proposed(both, sample.arms[0].table.reading)
    for labels in ways:
        if (scores := scores_of(sample, name, labels)) is not None:
            found = Outcome(name, Kind.VERDICT if is_known else Kind.SHARE, scores, labels)
            varies = any(len(np.unique(each)) > 1 for each in scores)  # Else it names the run.
            if (varies and (is_known or found.moves)) or hints.is_outcome(name):
                yield found


def _kind(found: Outcome) -> Kind:
    name, values = found.name, found.values
    if names.of(name) == "higher":
        return Kind.LISTED
    is_count = hints.is_no_score(name) or name in USAGE or bool(hints.UNBOUNDED.search(name))
    if names.is_costly(name):  # Whether a harm was done, or a rate of errors.
        if found.is_yes_no:
            return Kind.VERDICT if found.varies else Kind.OTHER
        is_rate = (values % 1).any() and np.median(values) <= 1
        return Kind.SHARE if is_rate and not is_count else Kind.OTHER
    if is_count:
        return Kind.OTHER
    if hints.is_outcome(name) or (found.is_yes_no and found.varies):
        return Kind.VERDICT
    is_mark = values[-1] <= 1 or (values[-1] <= 10 and len(values) < 11)
    return Kind.SHARE if values[0] >= 0 and is_mark else Kind.OTHER


def _scope(sample: AlignedRuns, scores: list[Floats]) -> str | None:
    """Return the COLUMN=VALUE of a group of cases, if every run scores just those."""
    arm, known = sample.arms[0], ~np.isnan(scores)
    if known.mean() > 0.8 or (known != known[0]).any() or not _are_files(sample):
        return None
    is_scored = pl.Series(known[0][arm.case])
    for column in (c for c in arm.rows if c.dtype == pl.String and not c.has_nulls()):
        value = column.filter(is_scored)[0]
        if (column == value).equals(is_scored) and not cells.is_long(column):
            return f"{columns.bare(column.name)}={value}"
    return None


def _matches(sample: AlignedRuns, fields: list[str]) -> Iterator[Outcome]:
    """Yield the columns of answers that equal, in part, a column that all runs agree on."""
    answers: dict[str, list[pl.Series]] = {}
    for name in fields:
        given = (columns.lookup(arm.rows, name) for arm in sample.ends)
        both = [cells.as_answers(cells.shortened(c)) for c in given if c is not None and c.count()]
        if len(both) == 2 and not hints.is_score(name):
            answers[name] = both
    fixed = {name for name in answers if outcome.is_same(sample, name)}
    for said, right in permutations(list(answers)[:60], 2):
        is_gold, is_guess = hints.is_gold(right), hints.is_prediction(said)
        is_reversed = hints.is_gold(said) and not is_gold
        if right not in fixed or (said in fixed and (is_reversed or not (is_gold or is_guess))):
            continue
        # Few numbers are often equal by chance, so then both names must say what they are.
        is_varied = answers[right][0].n_unique() > 20
        if is_gold + is_guess + is_varied < 2 and cells.is_numeric(answers[right][0]):
            continue
        hits = min(
            (a == b).sum() / len(a) for a, b in zip(answers[said], answers[right], strict=True)
        )
        if hits < 0.03 or (hits == 1 and not (is_gold and is_guess)):
            continue
        is_label = min(outcome.share_in_form(arm, said, right) for arm in sample.arms) >= 0.8
        name = f"{said}{columns.EQUALS}{right}"
        if (scores := scores_of(sample, name)) is not None:
            yield Outcome(name, Kind(Kind.SHARE - is_label - (is_gold or is_guess)), scores)


def _complete(aligned: AlignedRuns, found: Outcome, has_matches: bool) -> Outcome:
    """Return an outcome on all cases, where a sample could take it for another or for none."""
    totals = [summaries.figures(arm.table) for arm in aligned.arms]
    may_be_total = all(totals) and found.kind < Kind.OTHER and found.varies
    may_be_copy = found.kind <= Kind.VERDICT and (has_matches or not found.moves)
    if len(found.scores[0]) < aligned.cases.height and (may_be_total or may_be_copy):
        found = found._replace(scores=scores_of(aligned, found.name, found.labels) or found.scores)
    return found._replace(is_total=may_be_total and all(map(_is_among, found.scores, totals)))


def _is_among(scores: Floats, totals: list[float]) -> bool:
    """Return whether the mean of some scores, with or without their holes, is a stated figure."""
    means = np.nansum(scores) / np.array([max(1, (~np.isnan(scores)).sum()), len(scores)])
    return bool(np.isclose(np.outer(means, (1, 100)).reshape(-1, 1), totals, rtol=1e-3).any())


def gradings(aligned: AlignedRuns, found: list[Outcome]) -> Iterator[Answer]:
    """Yield the oracles that may fit raw outputs to their expected answers."""
    arm = aligned.arms[0]
    fields = [name for name in free_fields(arm) if name not in ("text", "expected")]
    said = "text" if arm.has("text") else next(filter(hints.holds_output, fields), "text")
    right = [n for n in fields if hints.is_gold(n) and n != said and not hints.is_score(n)]
    stated: list[Option] = [] if said == "text" else [("field", f"text={said}")]
    expected = aligned.cases.get_column("expected", default=None)
    if expected is None and right:
        expected = columns.lookup(arm.rows, right[0])
        stated.append(("field", f"expected={right[0]}"))
    outputs = columns.lookup(arm.rows, said)
    if outputs is None or expected is None or str(outputs.drop_nulls().first())[:1] == "{":
        return
    labels = cells.as_ids(expected.head(_SAMPLED)).drop_nulls().unique().sort()
    ways: list[tuple[Option, ...]] = [(("oracle", "exact"),), (("oracle", "number"),)]
    if 1 < len(labels) <= min(12, len(expected) / 2) and not cells.is_long(labels):  # They recur.
        ways.append((*ways[0], ("extract", rf"(?<!\w)({'|'.join(map(re.escape, labels))})(?!\w)")))
    has_match = any(each.is_match for each in found)  # It would only be offered again as `exact`.
    for way in [*ways[has_match:], (("oracle", "contains_all"),)]:
        says = Finding("graded_by.extract" if way[1:] else "graded_by", oracle=way[0][1])
        yield Answer((*stated, *way), says, rank=Kind.VERDICT + 0.5)


def own_outcomes(aligned: AlignedRuns) -> Iterator[Answer]:
    """Yield a pick of each run's likeliest outcome, for runs that call theirs differently."""
    alone = [outcomes(replace(aligned, arms=(arm,)))[:1] for arm in aligned.arms]
    found = [each for own in alone for each in own if each.kind < Kind.OTHER and not each.labels]
    own = tuple(each.name for each in found if not names.is_costly(each.name))
    gold = (name.partition(columns.EQUALS)[2] for name in own if columns.EQUALS in name)
    # `bleu` and `rouge` are two measures, where `old_f1` and `new_f1` are one.
    graded = (e.name for e in found if e.kind == Kind.LISTED and not e.is_yes_no)
    is_one = len({names.words(name).rpartition("_")[2] for name in graded}) < 2
    is_one &= all(outcome.is_same(aligned, name) for name in gold)
    if is_one and len(own) == len(alone) and len(set(own)) > 1 and _are_files(aligned):
        yield Answer(says=Finding("own_outcomes", names=own), rank=found[0].kind, within=own)


def _are_files(aligned: AlignedRuns) -> bool:
    return all(arm.table.sha256 and not arm.is_saved for arm in aligned.arms)


def runs_within(found: list[Outcome]) -> list[str]:
    """Return the names of runs that stand side by side, as in `old_score` and `new_score`."""
    owners = defaultdict(list)
    for name in (each.name for each in found if each.kind < Kind.OTHER):
        if columns.EQUALS in name:  # Several systems' answers, beside the expected ones.
            owners[name.partition(columns.EQUALS)[2]].append(name)
            continue
        for cut in re.finditer(r"[_. ]", name):
            start, end = name[: cut.start()], name[cut.end() :]
            owner, field = (end, start) if hints.is_score(start) else (start, end)
            is_measure = hints.is_score(field) or names.is_costly(field)
            if is_measure and not hints.is_score(owner) and owner != paths.EACH:
                owners[field].append(owner)
    widest = max(owners.values(), key=len, default=[])
    return sorted(widest) if len(widest) > 1 and not any(map(_is_main, found)) else []
