"""The rows that show that a call gave nothing: a script's message, a blank, or a timeout."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from heldout.diagnostics import traces
from heldout.readers import cells
from heldout.schema import failures, graders
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats

_SAMPLED = 1000
_SHORTEST_TIMEOUT = 10
_AT_LIMIT, _NEAR_LIMIT = 0.99, 0.8  # Of the longest time.
_PILE = 4  # Times as many rows are at the limit as are near it.


class Sign(NamedTuple):
    """The rows of each run on which a column shows that there was no answer."""

    column: str
    kind: Literal["message", "blank", "usage"]
    rows: list[Bools]


def find_signs(arms: Sequence[Run]) -> Iterator[Sign]:
    """Yield each column's messages and blanks, its counts of no tokens, or its timeouts."""
    own = (name for arm in arms for name in arm.rows.columns if name[:1] != "\0")
    saved = (name for arm in arms for name in traces.kept_names(arm, traces.BLANK))
    for name in dict.fromkeys((*own, *saved)):
        shown = arms[0].table.roles.get(name, name)
        if failures.counts_tokens(name) or failures.is_time(name):
            rows = [_unanswered_by_usage(arm, name) for arm in arms]
            yield Sign(shown, "usage", rows)
        elif name not in arms[0].table.roles.values() and (texts := _texts(arms, name)):
            yield Sign(shown, "message", [graders.may_stand_in(text).to_numpy() for text in texts])
            blanks = [_blanks(arm, name, text) for arm, text in zip(arms, texts, strict=True)]
            if graders.may_be_blank(name) and not any(map(np.all, blanks)):
                yield Sign(shown, "blank", blanks)


def of_save(run: Run) -> dict[str, pl.Series]:
    """Return the blank rows of each column of outputs, which a save does not keep."""
    found = {}
    for name in filter(graders.may_be_blank, run.rows.columns):
        if name not in run.table.roles.values():
            found[traces.BLANK + name] = pl.Series(_blanks(run, name, _texts([run], name)[0]))
    return found


def _blanks(run: Run, name: str, text: pl.Series) -> Bools:
    if traces.BLANK + name in run.rows:
        return run.rows[traces.BLANK + name].fill_null(False).to_numpy()
    return text.is_in(graders.BLANKS).to_numpy()


def _texts(arms: Sequence[Run], name: str) -> list[pl.Series]:
    """Return each run's outputs or reasons in a column, from inside its objects if need be."""
    is_output = graders.may_be_blank(name)
    inner, role = (graders.SAID_OR_BLANK, "text") if is_output else (graders.REASONED, "reason")
    given = [arm.rows.get_column(name, default=None) for arm in arms]
    is_inside = any(_hides_stand_in(column, inner, role) for column in given if column is not None)
    if not (is_output or is_inside or graders.is_reason(name)):
        return []
    texts = []
    for arm, column in zip(arms, given, strict=True):
        text = pl.repeat("", arm.rows.height, eager=True) if column is None else column
        text = cells.as_ids(text).fill_null("")
        texts.append((_inside(text, inner) if is_inside else text).alias(role))
    return texts


def _inside(column: pl.Series, pattern: str) -> pl.Series:
    inner = column.str.extract(pattern).fill_null(column)
    return inner.zip_with(column.str.starts_with("{"), column)


def _hides_stand_in(column: pl.Series, pattern: str, role: str) -> bool:
    """Return whether a sample of a column's objects has a blank or a message inside."""
    objects = graders.objects_in(column.gather_every(len(column) // _SAMPLED + 1))
    if objects.is_empty():
        return False
    inner = objects.str.extract(pattern).drop_nulls().alias(role)
    return graders.may_stand_in(inner).any() or inner.is_in(graders.BLANKS).any()


def _unanswered_by_usage(run: Run, name: str) -> Bools:
    """Return the rows with no tokens, or with a time at which calls were given up."""
    column = run.rows.get_column(name, default=None)
    if column is None or not cells.is_numeric(column):
        return np.zeros(run.rows.height, dtype=bool)
    amounts = cells.as_numbers(column)[0].to_numpy()
    if failures.counts_tokens(name):
        return np.asarray((amounts == 0) & (amounts > 0).any())
    return _piled_at_limit(amounts)


def _piled_at_limit(times: Floats) -> Bools:
    """Return the longest times, if many are nearly equal and stand apart from varied others."""
    limit = np.fmax.reduce(times, initial=0)
    piled, below = times >= _AT_LIMIT * limit, times < _NEAR_LIMIT * limit
    near = np.count_nonzero(times >= _NEAR_LIMIT * limit) - piled.sum()
    is_pile = limit >= _SHORTEST_TIMEOUT and piled.sum() > _PILE * (near + 1)
    return np.asarray(piled & (is_pile and not failures.has_few_values(pl.Series(times[below]))))
