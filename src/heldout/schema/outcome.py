"""The metric of a plain table when --metric names none, and the columns that could be it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from heldout.core import checks, options
from heldout.core.findings import Refusal
from heldout.core.options import HOLES, Reading, format_flag
from heldout.core.wording import quoted
from heldout.readers import cells, columns
from heldout.schema import (
    case_fields,
    directions,
    failures,
    grades,
    hints,
    names,
    roles,
    systems,
)
from heldout.schema.cases import AlignedRuns
from heldout.schema.graders import is_ruler
from heldout.schema.run import Run

_SAMPLED = 2000


@dataclass(frozen=True)
class Outcome:
    """A field that looks like a result. `labels` has the usual meaning of any words in it."""

    name: str
    labels: dict[str, str] | None = None

    @property
    def flags(self) -> str:
        """What makes it the metric."""
        lower = " --lower-is-better" if directions.is_costly(self.name) else ""
        labels = f" {grades.flags(self.labels)}" if self.labels else ""
        return format_flag("metric", self.name) + lower + labels


def chosen(aligned: AlignedRuns, arm: Run) -> tuple[str, str]:
    """The name and the column of the one score on offer."""
    table = arm.table
    if table.metrics is None and (column := columns.find(arm.rows.columns, "score")):
        return "score", column
    offered = arm.metrics()
    choices = list(offered)
    if table.metrics is None:
        usual = [name for name in offered if cells.normal_name(name) in names.SCORE]
        choices = usual or [name for name in offered if not failures.is_flag(name)]
    if len(choices) == 1:
        if table.metrics is None and not usual:
            _require_score_like(aligned, arm, choices[0], arm.rows[offered[choices[0]]])
        return choices[0], offered[choices[0]]
    likely = outcomes(aligned, arm) if table.metrics is None else []
    varied = (arm.rows[offered[name]].drop_nulls().n_unique() > 1 for name in choices)
    if choices and (likely or table.metrics is not None or arm.rows.height < 2 or any(varied)):
        unsure = [name for name in choices if not hints.is_no_score(name)]
        # What is the same in both runs, as a question's school `grade` is, describes the cases.
        shares = [Outcome(name) for name in unsure if is_share(arm.rows[offered[name]])]
        moving = [each for each in likely if _moves(aligned, each.name)]
        shares = [each for each in shares if not directions.sounds_costly(each.name)]
        moving = moving or [each for each in shares if _moves(aligned, each.name)]
        remedy = f"Pick one, as in {_either(moving or likely or map(Outcome, unsure or choices))}."
        if table.metrics is None and not likely and table.format != "data frame":
            remedy += " If each is a run, pick one with FILE#NAME."
        raise Refusal.of("several_metrics", table.name, offered=offered, remedy=remedy)
    fields = columns.visible(arm.rows)
    remedy = "Name one with --metric, or grade the outputs with --oracle."
    said = [] if "text" in fields else list(filter(hints.holds_output, fields))
    if likely:
        remedy = f"Name it: {_either(likely)}."
        holders = {path.rpartition(".")[0] for path in table.nested}
        if len(holders) > 1 and "#" not in table.name:
            remedy += " If each of these objects is a run, pick one with FILE#PATH."
    elif said:
        remedy = (
            f"If {quoted(said[0])} holds the outputs, add {format_flag('field', f'text={said[0]}')}"
        )
        remedy += " and grade them with --oracle."
    elif table.metrics is None:
        remedy += " If the file holds both runs, pick one with FILE#NAME."
    fields = [name for name in fields if table.roles.get(name) not in set(fields) - {name}]
    raise Refusal.of("no_score", table.name, fields=fields, remedy=remedy)


def _moves(aligned: AlignedRuns, name: str) -> bool:
    column = columns.find(aligned.arms[0].rows.columns, name, spread=columns.SPREAD)
    return column is None or _differs(aligned, column)


def _either(found: Iterable[Outcome]) -> str:
    return " or ".join(outcome.flags for outcome in list(found)[:3])


def _require_score_like(aligned: AlignedRuns, arm: Run, name: str, column: pl.Series) -> None:
    """A table's only numeric column may as well be a length, a latency or the answer itself."""
    values = cells.as_numbers(grades.scored(column, arm.table.reading))[0]
    beside_text = any(map(hints.holds_output, set(arm.rows.columns) - {column.name}))
    if hints.is_score(name) and not directions.sounds_costly(name):
        return
    others = [each for each in outcomes(aligned, arm, varying=True) if each.name != name]
    first, second = (each.rows.drop(columns.PLACE) for each in aligned.ends)
    fixed = values.n_unique() > 1 and not _moves(aligned, name) and not first.equals(second)
    doubts = (
        others,
        fixed and not hints.is_outcome(name),
        hints.is_no_score(name),
        directions.sounds_costly(name) and not hints.is_score(name),
        cells.normal_name(name) in (*names.SUITE_ALIASES["expected"], "label"),
        beside_text and not is_share(values),
        (values.abs() > 100).any(),
        # That the call succeeded says nothing of its answer.
        beside_text and hints.words(name) == "ok" and (values == 1).all(),
        beside_text and "status" in hints.words(name) and _says(column, "success"),
        len(values) > 10 and (values.sort().diff().drop_nulls() == 1).all(),
    )
    if not any(doubts):
        return
    others = [each for each in others if not hints.holds_output(each.name)]
    if others:
        remedy = f"The outcome seems to be in {quoted(others[0].name)}: add {_either(others)}."
    elif hints.is_no_score(name):
        remedy = "Add a column of scores, or grade the outputs with --oracle."
    elif fixed:
        remedy = (
            "It is the same in both runs. Grade the outputs with --oracle, and if it holds the "
            f"right answers, add {format_flag('field', f'expected={name}')}."
        )
    else:
        remedy = (
            f"If it is, add {Outcome(name).flags}. If it holds answers, add "
            f"{format_flag('field', f'text={name}')} and grade them with --oracle."
        )
    raise Refusal.of(
        "unclear_score",
        arm.name,
        name=name,
        remedy=remedy,
        value=" --metric can name any field." if others or hints.is_no_score(name) else "",
    )


def _says(column: pl.Series, word: str) -> bool:
    return bool((cells.as_ids(column).str.to_lowercase() == word).any())


def is_share(column: pl.Series) -> bool:
    return bool(cells.as_numbers(column)[0].is_between(0, 1).all())


def outcomes(aligned: AlignedRuns, arm: Run, *, varying: bool = False) -> list[Outcome]:
    """The fields that look like results, by their names or their labels, the likeliest first.

    With `varying`, so does any column of a few labels in which the two runs differ.
    """
    found = [*_outcomes(aligned, arm, varying), *map(Outcome, arm.table.nested)]
    return sorted(
        found,
        key=lambda each: (
            cells.normal_name(each.name) not in names.SCORE,
            not hints.is_outcome(each.name),
            "status" in hints.words(each.name),
            not hints.words(each.name.rpartition(".")[2]).startswith(("overall", "final")),
        ),
    )


def _outcomes(aligned: AlignedRuns, arm: Run, varying: bool) -> Iterator[Outcome]:
    table, offered = arm.table, arm.metrics().values()
    for column in arm.rows:
        name, word = columns.bare(column.name), hints.words(column.name)
        known = cells.normal_name(name) in names.KNOWN - {*names.SCORE, "value"}
        if known or name[:1] == "\0" or name in table.roles.values() or failures.is_flag(name):
            continue
        if is_ruler(name) or systems.MODEL.fullmatch(word):
            continue
        if column.name in offered and hints.is_score(name):
            yield Outcome(name)
        elif column.dtype == pl.String and column.head(_SAMPLED).n_unique() <= 2 * grades.MOST:
            yield from _in_words(aligned, table.reading, column, varying)
        elif column.name in offered and hints.is_outcome(name) and word != "label":
            yield Outcome(name)


def _in_words(
    aligned: AlignedRuns, reading: Reading, column: pl.Series, varying: bool
) -> Iterator[Outcome]:
    name, word = columns.bare(column.name), hints.words(column.name)
    both = [arm.rows.get_column(column.name, default=column) for arm in aligned.arms]
    spelled = pl.concat([cells.as_text(each.unique()) for each in both]).unique().drop_nulls()
    rest = grades.scored(spelled, reading)
    numbers, unknown = cells.as_numbers(rest)
    labels = grades.proposed(rest) or {}
    marks = [score for score in labels.values() if score not in HOLES]
    distinct = len(marks) + len(numbers.drop_nulls())
    if (unknown.any() and not labels) or (
        "status" in word and distinct < 2 and not _says(rest, "pass")
    ):
        return
    # A gold `label` is the same in both runs.
    named = hints.is_outcome(name) and (word != "label" or _differs(aligned, column.name))
    verdicts = distinct > 1 and marks and "SCORE" not in marks
    if named or verdicts or (varying and labels and _differs(aligned, column.name)):
        yield Outcome(name, labels)


def _differs(aligned: AlignedRuns, column: str) -> bool:
    """Whether the runs differ in a column that is no name of either."""
    if any(column not in arm.rows.columns for arm in aligned.arms):
        return False
    first, second = (
        arm.rows.select("id", v=cells.as_ids(arm.rows[column])) for arm in aligned.ends
    )
    if max(first["v"].n_unique(), second["v"].n_unique()) < 2 or hints.counts_repeats(column):
        return False
    unlike = first.join(second, ["id", "v"], "anti", nulls_equal=True)
    return not unlike.join(second, "id", "semi").is_empty()


def require_settled(aligned: AlignedRuns) -> None:
    """Before outputs are graded: which column holds them, and which the right answers."""
    if not any(map(_needs_text, aligned.arms)):
        return
    suite = aligned.suite
    has_answers = suite is not None and not {"expected", "oracle"}.isdisjoint(suite.rows.columns)
    if suite is not None and not has_answers:
        roles.require_one(suite.table, suite.rows, "expected", names.SUITE_ALIASES)
    for arm in aligned.arms:
        for role in ("text",) if has_answers else ("text", "expected"):
            roles.require_one(arm.table, arm.rows, role, names.RUN_ALIASES)
    first = aligned.arms[0]
    said = list(filter(hints.holds_output, columns.visible(first.rows)))
    if said and not any("text" in arm.rows.columns for arm in aligned.arms):
        ways = " or ".join(format_flag("field", f"text={name}") for name in said[:3])
        raise Refusal.of("no_output_field", first.name, ways=ways)
    for other in unused_columns(first, "text"):
        # In a classifier's table, `text` is what was classified.
        if _same(aligned, "text") and not _same(aligned, other):
            raise Refusal.of("unclear_output_field", aligned.arms[0].name, other=other)


def _needs_text(arm: Run) -> bool:
    """Not for a judge's labels, for other outputs, or for a `bleu` that the run has recorded."""
    reading = arm.table.reading
    if "text" not in arm.rows.columns and not set(names.OUTPUTS).isdisjoint(arm.rows.columns):
        return False
    if reading.oracle is not None:
        return not reading.oracle.startswith("judge")
    metric = reading.metric or ""
    return bool(checks.corpus_name(metric)) and not holds(arm, metric)


def _same(aligned: AlignedRuns, column: str) -> bool:
    if any(column not in arm.rows.columns for arm in aligned.arms):
        return False
    first, second = (a.rows.select("id", v=cells.as_text(a.rows[column])) for a in aligned.ends)
    pairs = first.join(second, "id")
    return bool((pairs["v"] == pairs["v_right"]).all())


def unused_columns(arm: Run, role: str) -> list[str]:
    """Columns with another usual name for a role, and other content than the one that has it."""
    table, rows = arm.table, arm.rows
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


def holds(arm: Run, wanted: str) -> bool:
    """Whether the run has a metric of this name."""
    declared = columns.find(arm.table.metrics or {}, wanted)
    return bool(declared) or columns.lookup(arm.rows, wanted) is not None


def usual_scores(arm: Run) -> list[str]:
    """What the run itself calls a score, as opposed to any numeric column."""
    if arm.table.metrics is not None:
        return [name for name, column in arm.table.metrics.items() if column in arm.rows.columns]
    return [name for name in columns.visible(arm.rows) if cells.normal_name(name) in names.SCORE]


def require_no_answers(arm: Run, expected: pl.Series) -> None:
    """A column picked by FILE#NAME that looks like the expected answers could be either."""
    if names.UNLABELLED not in arm.rows.columns or not cells.is_numeric(expected):
        return
    if is_share(expected) or not is_share(arm.rows["score"]):
        raise Refusal.of("scores_or_answers", arm.name)


def metrics_held(arm: Run) -> dict[str, tuple[str, str]]:
    """Each metric's name and column, by its name without case and spacing."""
    table = arm.table
    offered = arm.metrics()
    if table.metrics is None:
        offered = {
            name: column
            for name, column in offered.items()
            if (directions.sounds_costly(name) or not hints.is_no_score(name))
            and not (failures.is_flag(name) or hints.holds_output(name))
            and cells.normal_name(name) not in case_fields.ANSWERS
            and name != table.reading.id_field
        }
    usage = {name: name for name in options.USAGE}
    return {
        cells.normal_name(name): (name, column)
        for name, column in (offered | usage).items()
        if column in arm.rows.columns
    }
