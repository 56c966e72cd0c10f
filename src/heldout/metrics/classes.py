"""Cells as classes and references, however they were typed or saved."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from heldout.core.findings import Finding, Refusal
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
        findings: What there is to say of the expected answers.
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
            raise Refusal.of("f1_needs_yes_no", answers=sorted(meanings))
        self.names = sorted(YES_NO if binary else meanings)
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._spellings[meanings.get(name, name)].append(name)
        self.expected = self._read(found, answers, meanings)
        self.findings = list(self._lookalikes())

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

    def _lookalikes(self) -> Iterator[Finding]:
        if alike := [names for names in self._spellings.values() if len(names) > 1]:
            yield Finding("classes_alike", labels=alike[0])
        names = set(self.names)
        split = ((name, re.split(r"\s*[,;|]\s*", name)) for name in self.names)
        if joined := [name for name, parts in split if len(parts) > 1 and names & set(parts)]:
            yield Finding("classes_alike.joined", label=joined[0])

    def of(self, outputs: Sequence[str | None], role: str) -> tuple[list[Labels], list[Finding]]:
        """Return the labels that each output names, and findings on those that are no class."""
        counts = Counter(cell for cell in outputs if cell is not None)
        found = {cell: self._marked(_labels(cell)) for cell in counts}
        meanings = _meanings({label for row in found.values() for label in row})
        unknown = meanings.keys() - self.names
        alike = {label for label in unknown if len(self._spellings.get(meanings[label], ())) == 1}
        kinds = {
            "respelled_classes": set() if self._binary else alike,
            "unknown_classes.binary" if self._binary else "unknown_classes": unknown - alike,
        }
        findings = []
        for key, labels in kinds.items():
            if size := sum(counts[cell] for cell, row in found.items() if labels.intersection(row)):
                said = {"outputs": size, "role": role, "label": min(labels), "metric": self._metric}
                findings.append(Finding(key, **said))
        return self._read(found, outputs, meanings), findings

    def in_form(self, predicted: list[Labels]) -> bool | None:
        """Return False if the outputs are sentences or probabilities, True if any is a class."""
        names = set(self.names)
        strays = [min(row) for row in predicted if row and names.isdisjoint(row)]
        chances = sum(stray.startswith("0.") for stray in strays)
        answered = sum(map(bool, predicted))
        if len(strays) == answered > 0 or 2 * chances > answered:
            return False
        return len(strays) < answered or None
