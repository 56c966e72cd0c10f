"""Which field is the case and which the trial, judged by all the runs together.

A key tells the rows of one system apart, and pairs across the runs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from heldout.core.findings import Finding
from heldout.readers import cells, columns, paths
from heldout.readers.plain.json_document import KEYED
from heldout.readers.questions import Answer, Question
from heldout.readers.table import Table
from heldout.schema import hints, names, summaries, systems
from heldout.schema.run import Run

_SAMPLED = 2000


@dataclass(frozen=True)
class Key:
    """A field that may be the case.

    Attributes:
        ids: Its values in each table.
        distinct: The least share of a table's rows that it tells apart.
        paired: The least share of the smaller of two tables that it pairs.
        design: Whether its repeats are those of numbered trials or of several systems.
    """

    name: str
    ids: list[pl.Series]
    distinct: float
    paired: float
    design: bool

    @property
    def is_text(self) -> bool:
        """A number may only count the rows, and then it pairs whatever they hold."""
        return not cells.is_numeric(self.ids[0])

    @property
    def is_hinted(self) -> bool:
        return bool(hints.CASE.fullmatch(names.words(self.name).rpartition("_")[2]))

    def agrees_with(self, other: "Key") -> bool:
        """Return whether both keys make the same pairs, where both make any."""
        both = zip(self.ids, other.ids, strict=True)
        pairs = pl.concat(pl.DataFrame({"ours": a, "theirs": b}) for a, b in both).unique()
        return self.paired > other.paired or pairs["ours"].is_unique().all()


def is_id_in_doubt(runs: Sequence[Run]) -> bool:
    """Return whether the data may contradict a column that is named like the id."""
    plain = [run for run in runs if run.table.metrics is None and not run.is_saved]
    ends = [run.rows["id"] for run in (runs[0], runs[-1])]
    if plain and not ends[0].head(9).equals(ends[1].head(9)) and not _paired(*ends):
        return True
    return any(_has_systems(run.rows) or _merges(run.table, run.rows) for run in plain)


def _has_systems(rows: pl.DataFrame) -> bool:
    first = rows.gather_every(rows.height // _SAMPLED + 1)
    return any(systems.is_named(column) and column.n_unique() > 1 for column in first)


def _merges(table: Table, rows: pl.DataFrame) -> bool:
    """Return whether rows with one id ask different questions. Numbered trials may."""
    first = rows.head(_SAMPLED)
    if table.format != KEYED and columns.find(rows.columns, "trial"):
        return False
    asked = [c for c in first.columns if cells.normal_name(c) in names.SUBJECTS]
    return any(first.n_unique(["id", name]) > first["id"].n_unique() for name in asked)


def search(tables: Sequence[Table], others: Sequence[pl.Series] = ()) -> str | None:
    """Return the field that is the case, or None if the named ones stand.

    `others` are ids that it must pair with, such as those of a saved baseline.

    Raises:
        Question: If the evidence leaves several, or only the order of the rows.
    """
    named = [table.reading.id_key(table.rows.columns) for table in tables]
    found = (_key(name, tables, named, others) for name in dict.fromkeys(_fields(tables)))
    keys = sorted(filter(None, found), key=_likelihood)
    designs = [key for key in keys if key.design]
    unique = [key for key in keys if key.distinct == 1]
    own = next((key for key in keys if key.name in named), None)
    if own and all(named) and (own.design or (own.distinct == 1 and not designs)):
        return None if len(set(named)) > 1 or not _has_several_ids(tables) else own.name
    if all(named) and not designs and not any(key.is_text for key in keys if key is not own):
        return None
    # Where several systems ran the same cases, a field that is unique would pool them.
    likely = designs or [key for key in unique if key.is_text] or unique
    texts = [key for key in keys if key.is_text and key.distinct > 0.5]
    in_order = not others and len({table.rows.height for table in tables}) == 1
    aligned = in_order and any(all(map(key.ids[0].equals, key.ids)) for key in texts)
    merged = (
        all(named) and own is None and tables[0].format != KEYED and not _disjoint(tables, named)
    )
    if likely:
        best, *rest = likely
        summaries.require_cases(tables[0], best.ids[0])
        is_sure = len(tables) + len(others) > 1 or best.is_hinted or not rest
        is_sure &= best.is_text or best.is_hinted or not texts
        rivals = (key for key in rest if key.is_hinted >= best.is_hinted)
        if is_sure and not merged and all(map(best.agrees_with, rivals)):
            return best.name
    if aligned and len(tables) > 1 and not designs and not merged:
        return columns.POSITION
    answers = [_answer(key) for key in dict.fromkeys(k.name for k in (*likely, *texts))][:3]
    if in_order and not designs:
        order = Answer((("id_field", columns.POSITION),), Finding("by_position"))
        answers.insert(0 if aligned else len(answers), order)
    ranked = (Answer(each.options, each.says, rank=2 * n) for n, each in enumerate(answers))
    lacking = next((t for t, name in zip(tables, named, strict=True) if not name), tables[0])
    if all(named):
        problem = Finding("id_contradicted", name=named[0])
    else:
        problem = Finding("no_id_field", fields=columns.visible(lacking.rows))
    raise Question.about(problem, lacking.name, ranked)


def _answer(name: str) -> Answer:
    return Answer((("id_field", name),), Finding("by_key", name=name))


def _has_several_ids(tables: Sequence[Table]) -> bool:
    return not all(columns.find(table.rows.columns, "id") for table in tables)


def _disjoint(tables: Sequence[Table], named: Sequence[str | None]) -> bool:
    return not _paired(*(cells.as_ids(tables[end].rows[str(named[end])]) for end in (0, -1)))


def _likelihood(key: Key) -> tuple[object, ...]:
    usual = cells.normal_name(key.name.rpartition(".")[2]) in names.ID
    size = key.ids[0].head(50).str.len_bytes().sum()
    return -round(key.paired, 1), not usual, not key.is_hinted, -key.distinct, size, key.name


def _fields(tables: Sequence[Table]) -> Iterator[str]:
    for column in (column for table in tables for column in table.rows):
        name, first = columns.bare(column.name), str(column[0])
        if name[:1] == "\0" or column.dtype in (pl.Float64, pl.Boolean):
            continue
        yield from paths.ends(paths.parsed(first), name) if first[:1] == "{" else [name]


def _key(
    name: str, tables: Sequence[Table], named: Sequence[str | None], others: Sequence[pl.Series]
) -> Key | None:
    """Return a field as a key, if it can be one. A table that lacks it keeps its named id."""
    is_result = cells.normal_name(name) in (*names.SCORE, *names.USAGE, "trial")
    if is_result or hints.is_score(name) or systems.MODEL.fullmatch(names.words(name)):
        return None
    given = (
        columns.lookup(
            table.rows, name if columns.lookup(table.rows[:1], name) is not None else own or name
        )
        for table, own in zip(tables, named, strict=True)
    )
    ids = [cells.as_ids(column) for column in given if column is not None]
    if len(ids) < len(tables) or any(each.has_nulls() for each in ids):
        return None
    if cells.is_numeric(ids[0]) and not ids[0].head(_SAMPLED).str.contains(r"^\d+$").all():
        return None
    distinct = min(each.n_unique() / len(each) for each in ids)
    paired = min((_paired(ids[0], other) for other in (*ids[1:], *others)), default=1.0)
    key = Key(name, ids, distinct, paired, design=False)
    if paired < 0.5 or (not key.is_text and not key.is_hinted and not _counts(ids[0])):
        return None
    if distinct == 1:
        return key
    rows = [
        table.rows.with_columns(id=each).sort("id") for table, each in zip(tables, ids, strict=True)
    ]
    if any(map(_merges, tables, rows)):
        return None
    is_case = key.is_hinted or ids[0].n_unique() ** 2 > len(ids[0])
    design = is_case and all(map(_is_design, tables, rows)) and not systems.is_named(ids[0])
    return Key(name, ids, distinct, paired, design) if design or distinct > 0.5 else None


def _counts(numbers: pl.Series) -> bool:
    values = cells.as_numbers(numbers)[0].unique().sort()
    return len(values) > 5 and bool((values.diff().drop_nulls() == 1).all())


def _paired(first: pl.Series, second: pl.Series) -> float:
    """Return the share of the fewer ids that the other run has too."""
    fewer, more = sorted((first, second), key=len)
    sample = fewer.gather_every(len(fewer) // _SAMPLED + 1)
    return int(sample.is_in(more.implode()).sum()) / max(1, len(sample))


def _is_design(table: Table, rows: pl.DataFrame) -> bool:
    """Return whether trials or systems account for the rows that share an id."""
    if rows["id"].is_unique().all():
        return True
    label = systems.label_of(table, rows)
    if label is not None and systems.is_named(label):
        cells_run = rows.n_unique(["id", label.name])
        is_full = cells_run > 0.7 * rows["id"].n_unique() * label.n_unique()
        return is_full and (2 * cells_run > rows.height or bool(_numbering(rows, label)))
    return bool(_numbering(rows))


def _numbering(rows: pl.DataFrame, *within: pl.Series) -> str | None:
    """Return the column that numbers the rows of each id."""
    keys = ["id", *(column.name for column in within)]
    most = rows.group_by(keys).len()["len"].max()
    for column in (c for c in rows if hints.counts_repeats(c.name) and c.name not in keys):
        fits = column.n_unique() == most and not column.has_nulls()
        if fits and rows.n_unique([*keys, column.name]) == rows.height:
            return column.name
    return None


def trial_field(runs: Iterable[Run]) -> str | None:
    """Return the one column that numbers the trials of all runs that repeat their cases."""
    plain = [run for run in runs if run.table.metrics is None and "trial" not in run.rows.columns]
    repeating = (run for run in plain if (run.rows["id"][1:] == run.rows["id"][:-1]).any())
    found = {_numbering(run.rows) for run in repeating}
    return found.pop() if len(found) == 1 else None


def holding(tables: Sequence[Table], ids: pl.Series) -> str | None:
    """Return the one column in which most of some known ids stand."""
    found = {
        columns.bare(column.name)
        for table in tables
        for column in table.rows.drop(columns.PLACE)
        if 2 * ids.is_in(cells.as_ids(column).implode()).sum() > len(ids)
    }
    return found.pop() if len(found) == 1 else None


def of_repeats(runs: Sequence[Run]) -> Iterator[Answer]:
    """Yield the ways to read rows that share an id, and that nothing numbers."""
    first, *others = (run.rows.sort(columns.PLACE)["id"] for run in runs)
    yield Answer((("trials", "mean"),), Finding("as_one_case"))
    if not all(map(first.equals, others)):  # Only then can one of them have been resumed.
        yield Answer((("trials", "last"),), Finding("as_resumed"), rank=1)
    elif (key := runs[0].table.roles.get("id")) is not None:
        options = ("id_field", columns.POSITION), ("cluster", key)
        yield Answer(options, Finding("by_position.clustered", name=key), rank=0.5)
