"""Texts as sequences of words, without case, spacing, punctuation or string escapes."""

import html
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.leaks.arrays import ODD, Hashes, Ints, Mask, offsets, ranges

# Scripts that put no space between words: each character stands for one.
_HAN = r"\p{Han}"
_PHONETIC = r"\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = r"\p{L}\p{N}"
_OPERATOR = r"[-+*/^=<>\u00d7\u00f7]"
_WORD = (
    rf"[{_LETTER}--{_HAN}{_PHONETIC}][{_LETTER}\p{{M}}--{_HAN}{_PHONETIC}]*"
    rf"|[{_LETTER}]\p{{M}}*|{_OPERATOR}|\n"
)
_INVISIBLE = r"[\p{Cf}\p{Variation_Selector}]"

# Any number of backslashes, so that a text gives the same words however often it was escaped.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|U(000[0-9a-fA-F]{5})|[nrtf]|)")
_ENTITY = re.compile(r"&#?\w{1,8};")
_STRING_PREFIX = r"""(["']\s*\n\s*)[fr]{1,2}["']"""  # Python literals that run over lines.
_PIECE = 3_000_000  # Characters. Splitting text into words takes many times its size.
_INVERSE = np.uint64(pow(int(ODD), -1, 1 << 64))


def valid(text: str) -> str:
    """Return the text with surrogate pairs joined, and stray halves replaced."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[match.lastindex], 16)).replace("\n", " ") if match.lastindex else " "


def _fold(text: str) -> str:
    if "\\" in text:
        text = valid(_ESCAPE.sub(_unescape, text))
    if "&" in text:
        text = _ENTITY.sub(lambda match: html.unescape(match[0]).replace("\n", " "), text)
    return unicodedata.normalize("NFKC", text).casefold()


@dataclass(frozen=True)
class Words:
    """The words of many texts, end to end.

    Attributes:
        count: How many texts there are.
        text: Each word's text.
        hashes: Each word's hash. It means nothing outside this process.
        line: Its line within its text, from 0.
        width: Its characters and a space; 3 for a Chinese character, 2 for a phonetic one.
        phonetic: Whether it is one character of a phonetic script that is written without spaces.
    """

    count: int
    text: Ints
    hashes: Hashes
    line: Ints
    width: NDArray[np.uint32]
    phonetic: Mask

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        if len(texts) < 2 or sum(map(len, texts)) <= _PIECE:
            return cls._of_piece(texts)
        half = len(texts) // 2
        head, tail = cls.of(texts[:half]), cls.of(texts[half:])
        pairs = zip(head._columns, replace(tail, text=tail.text + half)._columns, strict=True)
        return cls(len(texts), *map(np.concatenate, pairs))

    @classmethod
    def _of_piece(cls, texts: Sequence[str]) -> Self:
        folded = pl.Series([_fold(text) for text in texts], dtype=pl.String)
        folded = folded.str.replace_all(_INVISIBLE, "").str.replace_all(_STRING_PREFIX, "$1")
        lists = folded.str.extract_all(_WORD)
        sizes = lists.list.len().to_numpy()
        tokens = lists.filter(sizes > 0).explode()
        spellings = tokens.unique()

        def matching(pattern: str) -> Mask:
            return tokens.is_in(
                spellings.filter(spellings.str.contains(pattern)).implode()
            ).to_numpy()

        text = np.repeat(np.arange(len(texts)), sizes)
        breaks = matching(r"\n")
        lines = offsets(breaks)
        phonetic = matching(f"^[{_PHONETIC}]")
        width = np.where(matching(_HAN), 3, np.where(phonetic, 2, tokens.str.len_chars() + 1))
        line = lines[:-1] - lines[offsets(sizes)[:-1]][text]
        words = cls(len(texts), text, tokens.hash().to_numpy(), line, width, phonetic)

        # An operator between two numbers is no punctuation: 12 + 7 is not 12 - 7.
        at = np.flatnonzero(~breaks)
        number, owner = matching(r"^\d+$")[at], text[at]
        between = np.zeros(len(text), dtype=bool)
        between[at[1:-1]] = number[:-2] & number[2:] & (owner[:-2] == owner[2:])
        return words.only(~breaks & (between | ~matching(_OPERATOR)))

    def only(self, kept: Mask) -> Self:
        """Return the same texts with only these words."""
        if kept.all():
            return self
        return type(self)(self.count, *(column[kept] for column in self._columns))

    @property
    def _columns(self) -> list[Any]:
        return [self.text, self.hashes, self.line, self.width, self.phonetic]

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.text, minlength=self.count)

    @cached_property
    def starts(self) -> Ints:
        return offsets(self.sizes)[:-1]

    @cached_property
    def ends(self) -> Ints:
        return self.starts + self.sizes

    def span(self, starts: Ints, sizes: Ints | int) -> Hashes:
        """Return the hash of each run of words, in constant time whatever its length."""
        sums, inverses = self._rolling
        hashes: Hashes = (sums[starts + sizes] - sums[starts]) * inverses[starts]
        return hashes

    def whole(self) -> Hashes:
        return self.span(self.starts, self.sizes)

    def runs(self, size: int) -> tuple[Ints, Hashes]:
        """Return every run of so many words within one text: where it starts, and its hash."""
        _, starts = ranges(self.starts, np.maximum(self.sizes - size + 1, 0))
        return starts, self.span(starts, size)

    def terms(self) -> Hashes:
        """Return what similarity counts: words, with each phonetic character joined to the next.

        Alone, those few dozen characters would make any two long texts alike.
        """
        joined = np.flatnonzero(
            self.phonetic[:-1] & self.phonetic[1:] & (self.text[:-1] == self.text[1:])
        )
        terms = self.hashes.copy()
        terms[joined] = self.hashes[joined] * ODD + self.hashes[joined + 1]
        return terms

    @cached_property
    def _rolling(self) -> tuple[Hashes, Hashes]:
        size = len(self.hashes)
        sums = np.zeros(size + 1, dtype=np.uint64)
        np.cumsum(self.hashes * np.cumprod(np.full(size, ODD)), out=sums[1:])
        return sums, np.cumprod(np.full(size + 1, _INVERSE), dtype=np.uint64)
