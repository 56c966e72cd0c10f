"""Which field is the case and which the trial, judged by all the runs together.

A key tells the rows of one system apart, and pairs across the runs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from heldout.core.findings import Finding
from heldout.core.options import NO_COLUMN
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
        label: The column that tells those systems apart.
    """

    name: str
    ids: list[pl.Series]
    distinct: float
    paired: float
    design: bool = False
    label: pl.Series | None = None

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
    return any(_system_of(run.rows) is not None or _merges(run.table, run.rows) for run in plain)


def _system_of(rows: pl.DataFrame) -> pl.Series | None:
    """Return a column that is named like a system's, and that has several values."""
    sample = rows.gather_every(rows.height // _SAMPLED + 1)
    found = (c for c in sample if systems.is_named(c) and 1 < c.n_unique() <= len(c) / 2)
    return next(found, None)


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
    # Where several systems ran the same cases, a field that is unique would pool them.
    designs = [key for key in keys if key.design and _outweighs(key, keys, tables)]
    unique = [key for key in keys if key.distinct == 1 and not designs]
    texts = [key for key in keys if key.is_text and key.distinct > 0.5]
    likely = designs or [key for key in unique if key.is_text] or unique
    if all(named) and (own := next((k for k in (*designs, *unique) if k.name in named), None)):
        return None if all(cells.normal_name(str(name)) == "id" for name in named) else own.name
    if all(named) and not designs and not texts:
        return None
    in_order = not others and not designs and len({table.rows.height for table in tables}) == 1
    aligned = in_order and any(all(map(key.ids[0].equals, key.ids)) for key in texts)
    # Rows with one id and several questions may yet belong together, as a conversation's turns do.
    is_open = all(named) and not designs and tables[0].format != KEYED and _pair(tables, named)
    if likely:
        summaries.require_cases(tables[0], likely[0].ids[0])
    if not is_open and likely and _is_sure(likely, texts):
        return likely[0].name
    if not is_open and aligned and len(tables) > 1:
        return columns.POSITION
    fields = list(dict.fromkeys(key.name for key in (*likely, *texts)))[:3]
    fields.insert(0 if aligned else len(fields), columns.POSITION if in_order else "")
    answers = [_answer(name, rank) for rank, name in enumerate(filter(None, fields))]
    lacking = next((t for t, name in zip(tables, named, strict=True) if not name), tables[0])
    if all(named):
        raise Question.about(Finding("id_contradicted", name=named[0]), lacking.name, answers)
    if not likely and (label := _system_of(lacking.rows)) is not None:
        answers = systems.as_picks(lacking, label)
    problem = Finding("no_id_field", fields=columns.visible(lacking.rows))
    raise Question.about(problem, lacking.name, answers)


def _outweighs(design: Key, keys: list[Key], tables: Sequence[Table]) -> bool:
    """Return whether a design is one of systems, and not of the cases that a unique id names."""
    ids = [key.name for key in keys if key.distinct == 1 and key.is_hinted]
    if design.label is None or not ids or systems.MODEL.fullmatch(names.words(design.label.name)):
        return True
    is_one_file = len({table.name for table in tables}) == 1
    is_usual = any(cells.normal_name(name) in names.ID for name in ids)
    return systems.is_named(design.label) and (is_one_file or not is_usual)


def _is_sure(likely: list[Key], texts: list[Key]) -> bool:
    """Return whether the first key is the case, or makes the same pairs as that."""
    best, *rest = likely
    if (
        not best.is_hinted
    ):  # With one run, or with some pairs, an output is as unique as a question.
        is_alone = len(best.ids) == 1 and rest
        if is_alone or best.paired < 0.9 or (texts and not best.is_text):
            return False
    return all(best.agrees_with(key) for key in rest if key.is_hinted >= best.is_hinted)


def _answer(name: str, rank: int) -> Answer:
    says = Finding("by_position") if name == columns.POSITION else Finding("by_key", name=name)
    return Answer((("id_field", name),), says, rank=2 * rank)


def _pair(tables: Sequence[Table], named: Sequence[str | None]) -> bool:
    return _paired(*(cells.as_ids(tables[end].rows[str(named[end])]) for end in (0, -1))) > 0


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
    has = [columns.lookup(table.rows[:1], name) is not None for table in tables]
    used = (name if found else own or name for found, own in zip(has, named, strict=True))
    given = map(columns.lookup, (table.rows for table in tables), used)
    ids = [cells.as_ids(column) for column in given if column is not None]
    if len(ids) < len(tables) or any(each.has_nulls() for each in ids):
        return None
    if cells.is_numeric(ids[0]) and not ids[0].head(_SAMPLED).str.contains(r"^\d+$").all():
        return None
    distinct = min(each.n_unique() / len(each) for each in ids)
    paired = min((_paired(ids[0], other) for other in (*ids[1:], *others)), default=1.0)
    key = Key(name, ids, distinct, paired)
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
    labels = list(map(systems.label_of, tables, rows)) if is_case else []
    design = is_case and all(map(_is_design, rows, labels)) and not systems.is_named(ids[0])
    label = next((each for each in labels if each is not None), None)
    return replace(key, design=design, label=label) if design or distinct > 0.5 else None


def _counts(numbers: pl.Series) -> bool:
    values = cells.as_numbers(numbers)[0].unique().sort()
    return len(values) > 5 and bool((values.diff().drop_nulls() == 1).all())


def _paired(first: pl.Series, second: pl.Series) -> float:
    """Return the share of the fewer ids that the other run has too."""
    fewer, more = sorted((first, second), key=len)
    sample = fewer.gather_every(len(fewer) // _SAMPLED + 1)
    return int(sample.is_in(more.implode()).sum()) / max(1, len(sample))


def _is_design(rows: pl.DataFrame, label: pl.Series | None) -> bool:
    """Return whether trials or systems account for the rows that share an id."""
    if rows["id"].is_unique().all():
        return True
    if label is not None:
        cases, run = rows["id"].n_unique(), rows.n_unique(["id", label.name])
        is_full = run >= (0.5 if cases > 4 else 1) * cases * label.n_unique()
        return is_full and (2 * run > rows.height or bool(_numbering(rows, label)))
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
    unnumbered = (("field", f"trial={NO_COLUMN}"),) * ("trial" in runs[0].rows.columns)
    yield Answer((*unnumbered, ("trials", "mean")), Finding("as_one_case"))
    is_alike = all(map(first.equals, others))
    if not is_alike and all(2 * ids.n_unique() > len(ids) for ids in (first, *others)):
        yield Answer((("trials", "last"),), Finding("as_resumed"), rank=1)
    if is_alike and (key := runs[0].table.roles.get("id")) is not None:
        options = ("id_field", columns.POSITION), ("cluster", key)
        yield Answer(options, Finding("by_position.clustered", name=key), rank=0.5)
