"""F1, BLEU and chrF, from each arm's `text` and each case's `expected`."""

import heapq
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import polars as pl

from heldout.core.findings import Refusal, quoted
from heldout.core.policy import Policy
from heldout.core.report import Grader, Note
from heldout.engine.paired import Scale
from heldout.metrics import classes, outputs
from heldout.metrics.assignment import place, text_column
from heldout.metrics.base import Measure, Pooling, Scoring
from heldout.metrics.classes import YES_NO, Classes, Labels
from heldout.metrics.graded import extracts
from heldout.schema.cases import Pairing
from heldout.stats.base import Floats
from heldout.stats.figures import F1, OfSums

Texts = list[str | None]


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
    if name.endswith("f1"):  # A blank is no class, in JSON as in CSV.
        texts = [[text if text and text.strip() else None for text in own] for own in texts]
    notes = extracts(pairing, policy, texts)
    scoring = _METRICS[name](_Corpus(name, pairing, texts, expected.to_list()))
    return replace(scoring, warnings=[*notes, *scoring.warnings])


def _f1(given: _Corpus, *, micro: bool = False, binary: bool = False) -> Scoring:
    from scipy import sparse

    known, arms = Classes(given.expected, given.name, binary=binary), given.pairing.arms
    expected, counted = known.expected, ["1"] if binary else known.names
    said = [known.of(texts, arm.role) for arm, texts in zip(arms, given.texts, strict=True)]
    known.require_named(said[0], said[1], arms[0].run.name)
    if not (binary or micro):  # These add nothing to the figure, but may be classes with no case.
        first, second = (set(chain(*labels)) for labels in said)
        longest = 2 * max(map(len, counted), default=0)  # A sentence is no class among words.
        others = (first & second) - set(counted)
        counted = counted + sorted(label for label in others if 0 < len(label) <= longest)
    number = {label: index for index, label in enumerate(counted)}

    def ones(rows: list[Labels]) -> Any:
        of = {row: sorted(number[label] for label in row if label in number) for row in set(rows)}
        columns = [of[row] for row in rows]
        starts = np.cumsum([0, *map(len, columns)])
        cells = np.ones(starts[-1], np.int64), np.fromiter(chain(*columns), np.int64), starts
        return sparse.csr_array(cells, shape=(len(rows), len(counted)))

    # Under f1, saying nothing is as good as saying no, so the worst output is the opposite one.
    worst = [YES_NO - own if binary else frozenset() for own in expected]
    tables, scores, notes = [], [], known.notes
    for arm, texts, predicted in zip(arms, given.texts, said, strict=True):
        owed = [expected[case] for case in arm.case.tolist()]
        wrong = worst
        if not binary:
            answered = set(arm.case[[text is not None for text in texts]].tolist())
            wrong = _costliest(expected, answered, Counter(chain(*predicted)))
        matrices = ones(owed + 3 * expected), ones(predicted + worst + expected + wrong)
        tables.append(F1(*matrices, counted, micro))
        scores.append(np.array([a == b for a, b in zip(owed, predicted, strict=True)], float))
    metric = Scale(name=given.name, bounds=(0.0, 1.0))
    return given.scoring(Pooling(metric, (tables[0], tables[1]), not binary), scores, notes)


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


def _by_sacrebleu(given: _Corpus, *, kind: str) -> Scoring:
    try:
        metrics = import_module("sacrebleu.metrics")
    except ImportError:
        raise Refusal(
            f"{given.name} comes from sacreBLEU, which is not installed",
            "Install it with: pip install sacrebleu",
        ) from None
    references = list(map(classes.texts, given.expected))
    streams = [list(stream) for stream in zip_longest(*references)] or [[""]]
    scorer = getattr(metrics, kind)(references=streams)

    def counts(text: str | None, case: int) -> Any:
        parts = classes.texts(text or "")  # Pipelines give an output as a list of one.
        segment = scorer._preprocess_segment(parts[0] if len(parts) == 1 else text)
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
    metric = Scale(name=given.name, bounds=(0.0, 100.0), signature=str(scorer.get_signature()))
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
