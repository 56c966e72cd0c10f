"""Texts as sequences of words, without case, spacing, punctuation or string escapes."""

import heapq
import html
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from heldout.stats.base import Bools, Ints

ENOUGH = 10  # With fewer cases, a few common words are as likely to be chance.

# Scripts that put no space between words: each character stands for one.
_HAN = r"\p{Han}"
_PHONETIC = r"\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = r"\p{L}\p{N}"
_OPERATOR = r"[-+*/^=<>\u00d7\u00f7]"
_WORD = (
    rf"[{_LETTER}--{_HAN}{_PHONETIC}][{_LETTER}\p{{M}}--{_HAN}{_PHONETIC}]*"
    rf"|[{_LETTER}]\p{{M}}*|{_OPERATOR}"
)
_INVISIBLE = r"[\p{Cf}\p{Variation_Selector}]"
# Any number of backslashes, so that a text gives the same words however often it was escaped.
_ESCAPE = r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|U(000[0-9a-fA-F]{5})|[nrtf]|)"
_STRING_PREFIX = r"""(["']\s*\n\s*)[fr]{1,2}["']"""  # Python literals that run over lines.

_PIECE = 3_000_000  # Characters. Splitting text into words takes many times its size.
_ODD = 0x9E3779B97F4A7C15  # Multiplying by it mixes a hash, and can be undone.
_SAMPLE = 2_000  # Cases from which a template is learnt.


class Words:
    """The words of `count` texts, end to end.

    `frame` has each one's `text`, its `line` there (from 0), its `hash` (only valid in this
    process), its `width`, and whether it is one character of a `phonetic` script.
    """

    def __init__(self, count: int, frame: pl.DataFrame) -> None:
        self.count, self.frame = count, frame
        self.text, self.line = frame["text"].to_numpy(), frame["line"].to_numpy()
        self.sizes = np.bincount(self.text, minlength=count)
        self.ends = self.sizes.cumsum()
        self.starts = self.ends - self.sizes

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Words":
        return cls(len(texts), pl.concat([_split(*piece) for piece in pieces(texts)], rechunk=True))

    def only(self, kept: Bools) -> "Words":
        """Return the same texts with only these words."""
        return self if kept.all() else Words(self.count, self.frame.filter(kept))

    def runs(self, starts: Ints, sizes: Ints | int) -> pl.DataFrame:
        """Return the `text`, `start` and `hash` of runs of words. Long ones take no longer."""
        sums, inverses = self._rolling
        hashes = (sums[starts + sizes] - sums[starts]) * inverses[starts]
        return pl.DataFrame({"text": self.text[starts], "start": starts, "hash": hashes})

    def runs_of(self, size: int, edge: str | None = None) -> pl.DataFrame:
        """Return every run of so many words, or only each text's at its "start" or its "end"."""
        if edge is None:
            fits = np.arange(len(self.text)) + size <= self.ends[self.text]
            return self.runs(np.flatnonzero(fits), size)
        starts = self.starts if edge == "start" else self.ends - size
        return self.runs(starts[self.sizes >= size], size)

    def whole(self) -> pl.DataFrame:
        """Return each text that has any words as one run."""
        return self.runs(self.starts[self.sizes > 0], self.sizes[self.sizes > 0])

    def terms(self) -> pl.DataFrame:
        """Return each text's different words, with each phonetic character joined to the next.

        Alone, those few dozen characters would make any two long texts alike.
        """
        text, word, phonetic = pl.col("text"), pl.col("hash"), pl.col("phonetic")
        is_joined = phonetic & phonetic.shift(-1) & (text == text.shift(-1))
        term = pl.when(is_joined).then(word * _ODD + word.shift(-1)).otherwise(word)
        terms = self.frame.select(text, term=term)
        return terms.filter((pl.col("term") + text.cast(pl.UInt64)).is_first_distinct())

    @cached_property
    def _rolling(self) -> tuple[Any, Any]:
        hashes = self.frame["hash"].to_numpy()
        sums = np.zeros(len(hashes) + 1, np.uint64)
        np.cumsum(hashes * np.full(len(hashes), _ODD, np.uint64).cumprod(), out=sums[1:])
        return sums, np.full(len(sums), pow(_ODD, -1, 1 << 64), np.uint64).cumprod()


def pieces(texts: Sequence[str]) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield a few of the texts at a time, after the number of the first."""
    step = 1 + _PIECE * len(texts) // (1 + sum(map(len, texts)))
    return ((start, texts[start : start + step]) for start in range(0, len(texts) or 1, step))


def _split(first: int, texts: Sequence[str]) -> pl.DataFrame:
    text, word = pl.col("text"), pl.col("word")
    visible = word.str.replace_all(_INVISIBLE, "").str.replace_all(_STRING_PREFIX, "$1")
    # An operator between two numbers is no punctuation: 12 + 7 is not 12 - 7.
    number = word.str.contains(r"^\d+$")
    is_between = number.shift(1) & number.shift(-1) & (text.shift(1) == text.shift(-1))
    phonetic = word.str.contains(f"^[{_PHONETIC}]")
    width = pl.when(word.str.contains(_HAN)).then(3).when(phonetic).then(2)
    return (
        pl.LazyFrame({"word": list(map(_fold, texts))}, {"word": pl.String})
        .with_columns(visible.str.split("\n"), text=first + pl.int_range(pl.len()))
        .with_columns(line=pl.int_ranges(word.list.len()))
        .explode("word", "line")
        .with_columns(word.str.extract_all(_WORD))
        .explode("word", empty_as_null=False)
        .filter(is_between | ~word.str.contains(_OPERATOR))
        .with_columns(hash=word.hash(), width=width.otherwise(word.str.len_chars() + 1))
        .select(pl.exclude("word"), phonetic=phonetic)
        .collect()
    )


def _fold(text: str) -> str:
    if "\\" in text:
        text = valid(re.sub(_ESCAPE, _unescape, text))
    if "&" in text:
        text = re.sub(r"&#?\w{1,8};", lambda name: html.unescape(name[0]).replace("\n", " "), text)
    return unicodedata.normalize("NFKC", text).casefold()


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[match.lastindex], 16)).replace("\n", " ") if match.lastindex else " "


def valid(text: str) -> str:
    """Return the text with surrogate pairs joined, and stray halves replaced."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Template:
    """The wording that cases share. Only they show it, so no scanned file can hide a copy."""

    def __init__(self, texts: Iterable[str]) -> None:
        # Any order, and any split into sides, gives the same sample.
        sample = heapq.nsmallest(_SAMPLE, set(texts), key=lambda t: (zlib.crc32(t.encode()), t))
        cases = Words.of(sample)
        different = cases.whole().unique("hash")["text"]
        count = len(different) + (0 in cases.sizes)
        # By a run's length and where it stands, how many different cases must have it.
        most = count // 2 + 1
        rules: dict[Any, float] = {(8, None): min(max(3, most), max(20, count / 20))}
        if count >= ENOUGH:
            rules[4, None] = most
            rules |= {(size, edge): 0.9 * count for size in (1, 2, 3) for edge in ("start", "end")}
        self._shared = {}
        for rule, least in rules.items():
            runs = cases.runs_of(*rule).filter(pl.col("text").is_in(different.implode()))
            shared = runs.filter(pl.col("text").n_unique().over("hash") >= least)["hash"].unique()
            if len(shared):
                self._shared[rule] = shared.implode()

    def covers(self, words: Words) -> Bools:
        """Return which of these words belong to the template."""
        covered = np.zeros(len(words.text), bool)
        for (size, edge), shared in self._shared.items():
            starts = words.runs_of(size, edge).filter(pl.col("hash").is_in(shared))["start"]
            for step in range(size):
                covered[starts.to_numpy() + step] = True
        return covered
