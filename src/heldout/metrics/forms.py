"""Outputs that may be right, although their form kept an oracle from seeing it."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from heldout.oracles import Oracle
from heldout.oracles.builtin import Exact, Fields, Number
from heldout.stats.base import Bools, Floats, Ints

UNMATCHED, MARKUP = "extract_unmatched", "answer_in_markup"

# Thoughts, control tokens, tags, code fences, LaTeX commands and emphasis anywhere. Bullets, quotes
# and brackets only at the ends.
_MARKUP = (
    r"""(?s:<think\w*>.*</think\w*>)|<\|\w+\|>|\p{Cf}|^\s*[-•]\s"""
    r"""|</?[a-z_]+>|```[a-z]*\n|\\(boxed|text\w*|math\w*)|\\[()\[\]]|[*`${}]"""
    r"""|^[\s#>_"'\p{Pi}\p{Pf}(\[]+|[\s_"'\p{Pi}\p{Pf})\].!。]+$"""
)
_JSON_KEY = r"""\{\s*["']\w+["']\s*:"""
_NEXT_TO_NONE = 0.05
_MANY = 0.25
_SAMPLED = 400


def differ_in_markup(
    outputs: Sequence[str | None], answers: Sequence[str | None] | pl.Series
) -> Bools:
    """Return which outputs equal their answer, apart from markup and letter case."""
    said, right = (pl.Series(texts, dtype=pl.String) for texts in (outputs, answers))
    is_wrapped = said.str.contains("{", literal=True) & ~right.str.contains("{", literal=True)
    if is_wrapped.any():
        said = said.str.replace(_JSON_KEY, "").zip_with(is_wrapped.fill_null(False), said)
    said, right = _plain(said), _plain(right)
    return ((said == right) & (right != "")).fill_null(False).to_numpy()


def _plain(texts: pl.Series) -> pl.Series:
    plain = texts.str.to_lowercase()
    if len(marked := plain.str.contains(_MARKUP).arg_true()):
        once = plain.gather(marked).str.replace_all(_MARKUP, "")
        plain.scatter(marked, once.str.replace_all(_MARKUP, ""))  # Brackets may be in emphasis.
    return plain


def differ_in_order(outputs: Sequence[str | None], answers: pl.Series) -> Bools:
    """Return which outputs list the same parts as their answer, as "b, a" does for "a, b"."""
    said, right = (
        texts.str.replace_all(r"\s*[,;|]\s*", ",").str.split(",").list.sort()
        for texts in (pl.Series(outputs, dtype=pl.String), answers)
    )
    return (said == right).fill_null(False).to_numpy()


def near_misses(oracles: Sequence[Oracle], case: Ints, texts: list[str], grades: Floats) -> Bools:
    """Return the rows that `exact` failed only for markup or letter case."""
    failed = np.flatnonzero(grades == 0)
    graders = zip(failed.tolist(), map(oracles.__getitem__, case[failed].tolist()), strict=True)
    answers = {row: oracle.expected for row, oracle in graders if type(oracle) is Exact}
    found = np.zeros(len(grades), dtype=bool)
    found[list(answers)] = differ_in_markup([texts[row] for row in answers], [*answers.values()])
    return found


def misfits(oracles: Sequence[Oracle], case: Ints, texts: list[str], grades: Floats) -> bool:
    """Return whether next to no output passes, although many hold their answer as a whole word."""
    graded = np.flatnonzero(~np.isnan(grades))
    if not len(graded) or grades[graded].mean() > _NEXT_TO_NONE:
        return False
    rows = graded[:: len(graded) // _SAMPLED + 1].tolist()
    return sum(_mentions(texts[row] or "", oracles[case[row]]) for row in rows) > _MANY * len(rows)


def _mentions(text: str, oracle: Oracle) -> bool:
    if isinstance(oracle, Fields):
        answers = [oracle.expected[name] for name in oracle.fields or oracle.expected]
    elif isinstance(oracle, Exact | Number):
        answers = [oracle.expected]
    else:
        return False
    return all(re.search(rf"(?<![\w-]){re.escape(str(a).strip())}(?!\w)", text) for a in answers)
