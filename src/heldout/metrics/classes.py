"""Cells as classes and references, however they were typed or saved."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from heldout.core import phrases
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.report import Note
from heldout.readers import cells, paths

Labels = frozenset[str]

YES_NO = frozenset("01")
_ENTRY = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?[0-9][0-9.]*+|[Tt]rue|[Ff]alse|null|None"""
_LIST = re.compile(rf"\[\s*+(?:(?:{_ENTRY})(?:[,\s]++|(?=\])))*+\]")
_WHOLE = re.compile(r"^(-?[0-9]+)\.0$")
_TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def _entries(cell: str) -> list[object] | None:
    """A list as JSON, Python or NumPy writes it, without its nulls."""
    if not _LIST.fullmatch(cell := cell.strip()):
        return None
    found = paths.parsed(f"[{','.join(re.findall(_ENTRY, cell))}]")
    return None if found is None else [entry for entry in found if entry is not None]


def texts(cell: str) -> list[str]:
    """The texts in a list of them, such as a segment's references. `[1]` is a text itself."""
    found = _entries(cell) or [cell]
    return list(map(str, found)) if all(isinstance(entry, str) for entry in found) else [cell]


def _labels(cell: str) -> list[str]:
    """Files differ in how they spell 1.0 and True, so that does not count."""
    found = _entries(cell)
    bare = (str(entry).strip() for entry in ([cell] if found is None else found))
    return [_TRUTHS.get(label) or _WHOLE.sub(r"\1", label) for label in bare]


def _meanings(labels: Iterable[str]) -> dict[str, str]:
    """Each label without case, and a number or a yes or no as that number."""
    spelled = pl.Series(list(labels), dtype=pl.String)
    return {
        label: label.casefold() if number is None or abs(number) > 1e15 else f"{number:.15g}"
        for label, number in zip(spelled, cells.as_numbers(spelled)[0], strict=True)
    }


class Classes:
    """The classes that some case expects. If `binary`, they are 1 and 0 however they are spelled.

    Attributes:
        expected: Each case's classes.
        names: All of them, in order.
        notes: What there is to say of the cells that were read so far.
    """

    def __init__(self, answers: Sequence[str], metric: str, *, binary: bool) -> None:
        self._metric, self._binary = metric, binary
        found = {cell: _labels(cell) for cell in set(answers)}
        # Lists of 0 and 1, all of one length, have a place for each class.
        lengths = {len(row) if set(row) <= YES_NO else 0 for row in found.values()}
        self._places = max(lengths) if len(lengths) == 1 and not binary else 0
        found = {cell: self._marked(row) for cell, row in found.items()}
        meanings = _meanings({label for row in found.values() for label in row})
        if binary and not set(meanings.values()) <= YES_NO:
            raise Refusal(
                "f1 is of the class 1, true or yes, but the expected answers are "
                + listed(sorted(meanings)),
                "Use macro_f1 or micro_f1, or write the answers as 1 and 0.",
            )
        self.names = sorted(YES_NO if binary else meanings)
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._spellings[meanings.get(name, name)].append(name)
        self.expected = self._read(found, answers, meanings)
        self.notes = list(self._doubts())

    def _marked(self, row: list[str]) -> list[str]:
        if self._places < 2 or not row:
            return row
        if len(row) != self._places or not set(row) <= YES_NO:
            return [f"[{', '.join(row)}]"]
        return [str(place) for place, mark in enumerate(row) if mark == "1"]

    def _read(
        self, found: dict[str, list[str]], given: Sequence[str | None], meanings: dict[str, str]
    ) -> list[Labels]:
        """A label stands for the one class that means the same, if there is just one."""
        meant = {label: self._spellings.get(meaning, []) for label, meaning in meanings.items()}
        known: dict[str | None, Labels] = {
            cell: frozenset(meant[label][0] if len(meant[label]) == 1 else label for label in row)
            for cell, row in found.items()
        }
        known[None] = frozenset()
        return [known[cell] for cell in given]

    def _doubts(self) -> Iterator[Note]:
        if alike := [names for names in self._spellings.values() if len(names) > 1]:
            yield Note(
                "classes_alike",
                f"The expected answers {listed(alike[0])} count as different classes. If they are "
                "one, use one spelling.",
            )
        names = set(self.names)
        split = ((name, re.split(r"\s*[,;|]\s*", name)) for name in self.names)
        if joined := [name for name, parts in split if len(parts) > 1 and names & set(parts)]:
            yield Note(
                "classes_alike",
                f"The expected answer {quoted(joined[0])} counts as one class. If it is several, "
                'write it as a list, like ["a", "b"].',
            )

    def of(self, outputs: Sequence[str | None], role: str) -> list[Labels]:
        """The classes that each of an arm's outputs names, and any label that is none."""
        counts = Counter(cell for cell in outputs if cell is not None)
        found = {cell: self._marked(_labels(cell)) for cell in counts}
        meanings = _meanings({label for row in found.values() for label in row})
        unknown = meanings.keys() - self.names
        alike = {label for label in unknown if len(self._spellings.get(meanings[label], ())) == 1}
        miss = "a no" if self._binary else "a miss, and adds no class of its own"
        kinds = {
            "respelled_classes": (
                set() if self._binary else alike,
                "named a class in another spelling. Each counts as that class.",
            ),
            "unknown_classes": (
                unknown - alike,
                f"named no expected class. Under {self._metric} each is {miss}.",
            ),
        }
        for code, (labels, what) in kinds.items():
            if labels:
                size = sum(counts[cell] for cell, row in found.items() if labels.intersection(row))
                who = f"{phrases.count(size, 'output')} of the {role}"
                self.notes.append(Note(code, f"{who}, such as {quoted(min(labels))}, {what}"))
        return self._read(found, outputs, meanings)

    def require_named(self, baseline: list[Labels], candidate: list[Labels], where: str) -> None:
        """A baseline whose outputs are in another form would lose to anything."""
        names = set(self.names)
        strays = [min(row) for row in baseline if row and names.isdisjoint(row)]
        chances = sum(stray.startswith("0.") for stray in strays)
        answered = sum(map(bool, baseline))
        foreign = len(strays) == answered > 0 or 2 * chances > answered
        if foreign and not all(map(names.isdisjoint, candidate)):
            raise Refusal(
                "the baseline's outputs are not written as the expected classes are",
                "Give each row its predicted class, and not a probability or a sentence. --field "
                "text=COLUMN names another column, and --extract takes a class out of a text.",
                where,
            )
