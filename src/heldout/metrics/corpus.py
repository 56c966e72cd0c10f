"""F1, BLEU and chrF, from each arm's `text` and each case's `expected`."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.report import Grader
from heldout.metrics import forms, outputs
from heldout.metrics.base import MetricInfo, Pooling, Scores
from heldout.metrics.graded import Extractor
from heldout.metrics.outputs import place, text_column
from heldout.readers import cells, paths
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.stats.figures import F1, OfSums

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


Texts = list[str | None]


_MOST_UNEXPECTED = 100
_NO_LETTER = "\uffff"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"


class _OfCorpus:
    """A figure of all outputs together. A row's own score only serves to list changed cases."""

    def __init__(self, aligned: AlignedRuns, name: str, extractor: Extractor) -> None:
        outputs.require(aligned, "text", name)
        expected = text_column(aligned.cases, "expected")
        for case in (expected.str.strip_chars().fill_null("") == "").arg_true().head(1):
            raise Refusal.of(
                "expected_missing",
                place(aligned, aligned.cases, case),
                name=name,
                case=aligned.cases["id"][case],
            )
        self.name, self._extractor = name, extractor
        self.expected: list[str] = expected.to_list()

    def score(self, run: Run) -> Scores:
        texts = outputs.field(run, "text", ~run.failed)
        if self.name.endswith("f1"):  # A blank is no class, in JSON as in CSV.
            texts = [text if text and text.strip() else None for text in texts]
        holes = [text is None for text in texts]
        misread = self._extractor.apply(run, texts, due=not all(holes))
        texts = [None if hole else text or "" for text, hole in zip(texts, holes, strict=True)]
        scores = self._pool(run, texts)
        return replace(
            scores,
            values=np.where(holes, np.nan, scores.values),
            reads_text=True,
            recipe={self.name: 1},
            misread={**misread, **scores.misread},
        )

    def _pool(self, run: Run, texts: Texts) -> Scores:
        raise NotImplementedError


class _F1(_OfCorpus):
    @cached_property
    def _classes(self) -> Classes:
        return Classes(self.expected, self.name, binary=self.name == "f1")

    def _pool(self, run: Run, texts: Texts) -> Scores:
        known, binary, micro = self._classes, self.name == "f1", self.name == "micro_f1"
        expected, counted = known.expected, ["1"] if binary else known.names
        predicted, findings = known.of(texts, run.role)
        sizes = Counter(chain(*predicted))
        if not (binary or micro):  # These add nothing to the figure, but may be unseen classes.
            longest = 2 * max(map(len, counted), default=0)  # A sentence is no class among words.
            others = (n for n in sizes.keys() - set(counted) if 0 < len(n) <= longest)
            counted = counted + sorted(others, key=lambda n: (-sizes[n], n))[:_MOST_UNEXPECTED]
        # Under f1, saying nothing is as good as saying no, so the worst output is the opposite one.
        worst = wrong = [YES_NO - own if binary else frozenset() for own in expected]
        if not binary:
            answered = set(run.case[[text is not None for text in texts]].tolist())
            wrong = _costliest(expected, answered, sizes)
        owed = [expected[case] for case in run.case.tolist()]
        sides = owed + 3 * expected, predicted + worst + expected + wrong
        table = F1(_ones(sides[0], counted), _ones(sides[1], counted), counted, micro)
        metric = MetricInfo(name=self.name, bounds=(0.0, 1.0))
        right = np.array([a == b for a, b in zip(owed, predicted, strict=True)], bool)
        nearly = forms.differ_in_markup(texts, [self.expected[case] for case in run.case.tolist()])
        return Scores(
            metric,
            right.astype(float),
            Grader("oracle", self.name),
            pooling=Pooling(metric, table, not binary),
            misread={forms.MARKUP: nearly & ~right},
            in_form=known.in_form(predicted),
            findings=(*known.findings, *findings),
        )


def _ones(rows: list[Labels], labels: list[str]) -> Any:
    """Return a sparse matrix with a 1 for each class of each row."""
    from scipy import sparse

    number = {label: index for index, label in enumerate(labels)}
    of = {row: sorted(number[label] for label in row if label in number) for row in set(rows)}
    columns = [of[row] for row in rows]
    starts = np.cumsum([0, *map(len, columns)])
    cells = np.ones(starts[-1], np.int64), np.fromiter(chain(*columns), np.int64), starts
    return sparse.csr_array(cells, shape=(len(rows), len(labels)))


def _costliest(expected: list[Labels], answered: set[int], predicted: Counter[str]) -> list[Labels]:
    """A wrong class for each case: the one whose F1 has the fewest counts to absorb it.

    The cases with no answer go first, since it is theirs that will be counted.
    """
    counts = [(size + predicted[label], label) for label, size in Counter(chain(*expected)).items()]
    heapq.heapify(counts)
    wrong = [frozenset[str]()] * len(expected)
    for case in sorted(range(len(expected)), key=answered.__contains__):
        tried = []
        while counts and not wrong[case]:
            count, label = heapq.heappop(counts)
            if label not in expected[case]:
                wrong[case], count = frozenset({label}), count + 1
            tried.append((count, label))
        for entry in tried:
            heapq.heappush(counts, entry)
    return wrong


class _SacreBleu(_OfCorpus):
    def __init__(self, aligned: AlignedRuns, name: str, extractor: Extractor) -> None:
        super().__init__(aligned, name, extractor)
        try:
            metrics = import_module("sacrebleu.metrics")
        except ImportError:
            raise Refusal.of("sacrebleu_missing", name=name) from None
        references = list(map(texts, self.expected))
        streams = [list(stream) for stream in zip_longest(*references)] or [[""]]
        self._scorer = getattr(metrics, name.upper())(references=streams)
        self._by_sentence = metrics.BLEU(effective_order=True) if name == "bleu" else self._scorer
        firsts = [own[0] for own in references]
        stand_ins = [""] * len(firsts), firsts, [re.sub(r"\S", _NO_LETTER, t) for t in firsts]
        self._fills = [self._counts(t, case) for texts in stand_ins for case, t in enumerate(texts)]

    def _counts(self, text: str | None, case: int) -> Any:
        parts = texts(text or "")  # Pipelines give an output as a list of one.
        segment = self._scorer._preprocess_segment(parts[0] if len(parts) == 1 else text)
        return self._scorer._compute_segment_statistics(segment, self._scorer._ref_cache[case])

    def _pool(self, run: Run, texts: Texts) -> Scores:
        def figure(sums: list[int], by: Any = self._scorer) -> float:
            return min(100.0, float(by._compute_score_from_stats(sums).score))

        rows = list(map(self._counts, texts, run.case.tolist()))
        signature = str(self._scorer.get_signature())
        metric = MetricInfo(name=self.name, bounds=(0.0, 100.0), signature=signature)
        answers = pl.Series(self.expected, dtype=pl.String)
        unspaced = 4 * answers.str.count_matches(_UNSPACED).sum() > answers.str.len_chars().sum()
        return Scores(
            metric,
            np.array([round(figure(list(row), self._by_sentence), 9) for row in rows]),
            Grader("oracle", self.name),
            pooling=Pooling(metric, OfSums(np.array(rows + self._fills, np.int64), figure), True),
            findings=(Finding("unspaced_script"),) * (self.name == "bleu" and unspaced),
        )


# By the names in `checks.CORPUS`.
METRICS = {"f1": _F1, "macro_f1": _F1, "micro_f1": _F1, "bleu": _SacreBleu, "chrf": _SacreBleu}
