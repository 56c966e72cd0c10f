"""F1, BLEU and chrF, from each arm's `text` and each case's `expected`."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain, zip_longest
from typing import Any

import msgspec
import numpy as np
import polars as pl

from heldout.engine.evidence.measures import Measure, Pooling, Scoring
from heldout.engine.evidence.pairing import Pairing
from heldout.engine.evidence.sample import Metric
from heldout.engine.scoring import outputs
from heldout.engine.scoring.assignment import place, text_column
from heldout.engine.scoring.graded import extracts
from heldout.model import phrases
from heldout.model.errors import Refusal, listed, quoted
from heldout.model.findings import Grader, Note
from heldout.model.policy import Policy
from heldout.readers.tables import cells
from heldout.stats.base import Floats
from heldout.stats.figures import F1, OfSums

Texts = list[str | None]

_LIST = msgspec.json.Decoder(list[str | int])
_SMALL_CLASS = 10
_NO_LETTER = "\uffff"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"


@dataclass(frozen=True)
class _Corpus:
    """`texts` has each arm's outputs, by row, and `expected` each case's answer."""

    name: str
    pairing: Pairing
    texts: list[Texts]
    expected: list[str]

    def scoring(self, pooling: Pooling, scores: list[Floats], notes: list[Note]) -> Scoring:
        """`scores` has each row's own score, which only serves to list the changed cases."""
        first, second = (
            np.where([text is None for text in texts], np.nan, own)
            for texts, own in zip(self.texts, scores, strict=True)
        )
        return Scoring(
            primary=Measure(pooling.metric, (first, second), pooling=pooling),
            grader=Grader("oracle", self.name),
            reads_text=True,
            recipe={self.name: 1},
            warnings=notes,
        )


def corpus(pairing: Pairing, name: str, policy: Policy) -> Scoring:
    outputs.require(pairing, "text", name)
    expected = text_column(pairing.cases, "expected")
    for case in (expected.str.strip_chars().fill_null("") == "").arg_true().head(1):
        raise Refusal(
            f"{name} needs expected answers, and case {quoted(pairing.cases['id'][case])} has none",
            "Give them in the runs or with --cases, and name their column with "
            "--field expected=COLUMN unless it is called expected.",
            place(pairing, pairing.cases, case),
        )
    texts = [outputs.field(arm, "text", ~arm.failed) for arm in pairing.arms]
    notes = extracts(pairing, policy, texts)
    scoring = _METRICS[name](_Corpus(name, pairing, texts, expected.to_list()))
    return replace(scoring, warnings=[*notes, *scoring.warnings])


def _several(cell: str) -> list[str]:
    """A JSON list as its entries: a case's labels, or its references."""
    try:
        return list(map(str, _LIST.decode(cell))) if cell.lstrip().startswith("[") else [cell]
    except msgspec.DecodeError:
        return [cell]


def _labels(texts: Texts | list[str], *, binary: bool) -> list[frozenset[str]]:
    """Each cell's classes. Files differ in how they spell 1.0 and True, so that does not count."""
    distinct = pl.Series(list(set(texts) - {None}), dtype=pl.String)
    if binary:
        numbers = cells.as_numbers(distinct)[0]
        plain = numbers.replace_strict({0.0: "0", 1.0: "1"}, default=None).fill_null(distinct)
    else:
        plain = cells.comparable(distinct.str.strip_chars())
        plain = plain.replace(["True", "TRUE", "False", "FALSE"], ["true"] * 2 + ["false"] * 2)
    found = {a: frozenset(_several(b)) for a, b in zip(distinct, plain, strict=True)}
    return [found.get(text, frozenset()) for text in texts]


def _f1(given: _Corpus, *, micro: bool = False, binary: bool = False) -> Scoring:
    from scipy import sparse

    expected = _labels(given.expected, binary=binary)
    classes = sorted(frozenset().union(*set(expected)))
    if binary and not set(classes) <= {"0", "1"}:
        raise Refusal(
            f"f1 is of the class 1, true or yes, but the expected answers are {listed(classes)}",
            "Use macro_f1 or micro_f1, or write the answers as 1 and 0.",
        )
    counted = ["1"] if binary else classes
    number = {label: index for index, label in enumerate(counted)}

    def ones(rows: list[frozenset[str]]) -> Any:
        known = {
            row: sorted(number[label] for label in row if label in number) for row in set(rows)
        }
        columns = [known[row] for row in rows]
        starts = np.cumsum([0, *map(len, columns)])
        cells = np.ones(starts[-1], np.int64), np.fromiter(chain(*columns), np.int64), starts
        return sparse.csr_array(cells, shape=(len(rows), len(counted)))

    # Under f1, saying nothing is as good as saying no, so the worst output is the opposite one.
    worst = [frozenset({"0", "1"}) - own if binary else frozenset() for own in expected]
    tables, scores = [], []
    notes: list[Note] = []
    for arm, texts in zip(given.pairing.arms, given.texts, strict=True):
        predicted = _labels(texts, binary=binary)
        owed = [expected[case] for case in arm.case.tolist()]
        wrong = worst
        if not binary:
            answered = set(arm.case[[text is not None for text in texts]].tolist())
            wrong = _costliest(expected, answered, Counter(chain(*predicted)))
        matrices = ones(owed + 3 * expected), ones(predicted + worst + expected + wrong)
        tables.append(F1(*matrices, counted, micro))
        scores.append(np.array([a == b for a, b in zip(owed, predicted, strict=True)], float))
        notes += _strays(given.name, arm.role, predicted, {"0", "1"} if binary else set(classes))
    sizes = Counter(chain(*expected))
    small = [label for label in counted if sizes[label] < _SMALL_CLASS]
    if small and not micro:
        message = (
            f"{phrases.count(len(small), 'class has', 'classes have')} under {_SMALL_CLASS} cases "
            f"({listed(small)}), and {given.name} can then pass too easily."
        )
        notes.append(Note("small_classes", message))
    metric = Metric(name=given.name, bounds=(0.0, 1.0))
    return given.scoring(Pooling(metric, (tables[0], tables[1]), not binary), scores, notes)


def _costliest(
    expected: list[frozenset[str]], answered: set[int], predicted: Counter[str]
) -> list[frozenset[str]]:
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


def _strays(
    name: str, role: str, predicted: list[frozenset[str]], classes: set[str]
) -> Iterator[Note]:
    if strays := [row - classes for row in predicted if not row <= classes]:
        yield Note(
            "unknown_classes",
            f"{phrases.count(len(strays), 'output')} of the {role}, such as "
            f"{quoted(min(map(min, strays)))}, named no expected class. Under {name} each is a "
            "miss, and adds no class of its own.",
        )


def _by_sacrebleu(given: _Corpus, *, kind: str) -> Scoring:
    try:
        metrics = import_module("sacrebleu.metrics")
    except ImportError:
        raise Refusal(
            f"{given.name} comes from sacreBLEU, which is not installed",
            "Install it with: pip install 'heldout[bleu]'",
        ) from None
    references = [_several(cell) or [cell] for cell in given.expected]
    streams = [list(stream) for stream in zip_longest(*references)] or [[""]]
    scorer = getattr(metrics, kind)(references=streams)

    def counts(text: str | None, case: int) -> Any:
        segment = scorer._preprocess_segment(text or "")
        return scorer._compute_segment_statistics(segment, scorer._ref_cache[case])

    def figure(sums: list[int], by: Any = scorer) -> float:
        return min(100.0, float(by._compute_score_from_stats(sums).score))

    by_sentence = metrics.BLEU(effective_order=True) if kind == "BLEU" else scorer
    tables, scores = [], []
    for arm, texts in zip(given.pairing.arms, given.texts, strict=True):
        rows = list(map(counts, texts, arm.case.tolist()))
        tables.append(rows)
        scores.append(np.array([round(figure(list(row), by_sentence), 9) for row in rows]))
    fills = [counts("", case) for case in range(len(references))]
    fills += [counts(own[0], case) for case, own in enumerate(references)]
    fills += [counts(re.sub(r"\S", _NO_LETTER, own[0]), n) for n, own in enumerate(references)]
    first, second = (OfSums(np.array(rows + fills, np.int64), figure) for rows in tables)
    metric = Metric(name=given.name, bounds=(0.0, 100.0), signature=str(scorer.get_signature()))
    notes = []
    answers = pl.Series(given.expected, dtype=pl.String)
    unspaced = answers.str.count_matches(_UNSPACED).sum()
    if kind == "BLEU" and 4 * unspaced > answers.str.len_chars().sum():
        message = "BLEU counts words between spaces, which this script does not have. Use chrf."
        notes.append(Note("unspaced_script", message))
    return given.scoring(Pooling(metric, (first, second), True), scores, notes)


# By the names in `asked.CORPUS`.
_METRICS: dict[str, Callable[[_Corpus], Scoring]] = {
    "f1": partial(_f1, binary=True),
    "macro_f1": _f1,
    "micro_f1": partial(_f1, micro=True),
    "bleu": partial(_by_sacrebleu, kind="BLEU"),
    "chrf": partial(_by_sacrebleu, kind="CHRF"),
}
