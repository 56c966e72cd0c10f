"""Rank measures, spelled as ir_measures spells them and computed as trec_eval computes them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.stats.base import Floats, Ints

VERSION = 1
EXAMPLES = "nDCG@10, R@10, P@10, RR, RR@10, AP, AP(rel=2), Rprec or Success@10"

_SPELLING = re.compile(r"([A-Za-z]+)(?:\(([^()]*)\))?(?:@(.*))?")
_TREC_EVAL = re.compile(r"^(ndcg|map|P|recall|success)(?:_cut)?[_.]([0-9]+)$")
_PIECE = 1 << 19  # Documents joined at a time.


@dataclass(frozen=True)
class Relevance:
    """Documents with a grade, sorted by their list and then by their rank in it, from 1."""

    lists: int
    list: Ints
    rank: Ints
    grade: Floats

    def at_least(self, grade: float) -> "Relevance":
        kept = self.grade >= grade
        return Relevance(self.lists, self.list[kept], self.rank[kept], self.grade[kept])

    def total(self, values: Floats | None = None) -> Floats:
        """The sum of the values in each list; without values, the count."""
        return np.bincount(self.list, values, self.lists).astype(np.float64)

    def ordinal(self) -> Ints:
        """Each document's number among those of its list, from 1."""
        return np.arange(1, len(self.list) + 1) - np.searchsorted(self.list, self.list)


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0))


def _discounted(graded: Relevance, cutoff: float) -> Floats:
    gains = (graded.rank <= cutoff) * graded.grade / np.log2(graded.rank + 1)
    return graded.total(gains.astype(np.float64))


def _ndcg(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    best = _discounted(ideal, cutoff)[case]
    return np.minimum(_ratio(_discounted(found, cutoff), best), 1)


def _precision(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    return found.total() / cutoff


def _recall(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    return _ratio(found.total(), ideal.total()[case])


def _r_precision(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    relevant = ideal.total()[case]
    return _ratio(found.total(np.where(found.rank <= relevant[found.list], 1.0, 0.0)), relevant)


def _reciprocal_rank(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    return found.total((found.ordinal() == 1) / found.rank)


def _average_precision(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    return _ratio(found.total(found.ordinal() / found.rank), ideal.total()[case])


def _success(found: Relevance, ideal: Relevance, case: Ints, cutoff: float) -> Floats:
    return np.minimum(found.total(), 1)


_FORMULAS: dict[str, Callable[[Relevance, Relevance, Ints, float], Floats]] = {
    "nDCG": _ndcg,
    "P": _precision,
    "R": _recall,
    "Rprec": _r_precision,
    "RR": _reciprocal_rank,
    "AP": _average_precision,
    "Success": _success,
}
_FAMILIES = {family.lower(): family for family in _FORMULAS} | {
    "precision": "P",
    "recall": "R",
    "mrr": "RR",
    "map": "AP",
}


@dataclass(frozen=True)
class RankMeasure:
    """A measure over the first `cutoff` documents, of which grades from `rel` up are relevant."""

    family: str
    cutoff: int | None
    rel: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The measure, or None if the text names no family. A misspelled one is refused."""
        spelled = _TREC_EVAL.sub(r"\1@\2", text.strip()).replace("recip_rank", "RR")
        match = _SPELLING.fullmatch(spelled)
        family = _FAMILIES.get(match[1].lower()) if match else None
        if match is None or family is None:
            return None
        rel = re.fullmatch(r"\s*rel\s*=\s*([1-9][0-9]{0,8})\s*", match[2] or "rel=1")
        cutoff = match[3]
        if cutoff is None:
            cut_well = family not in ("P", "R", "Success")
        else:
            cut_well = family != "Rprec" and bool(re.fullmatch(r"[1-9][0-9]{0,8}", cutoff))
        if rel is None or not cut_well or (family == "nDCG" and match[2]):
            raise Refusal.of("bad_rank_measure", text=text)
        return cls(family, (cutoff and int(cutoff)) or None, int(rel[1]))

    def __str__(self) -> str:
        rel = f"(rel={self.rel})" if self.rel != 1 else ""
        return self.family + rel + (f"@{self.cutoff}" if self.cutoff else "")

    def score(
        self, rankings: pl.Series, case: Ints, qrels: pl.DataFrame
    ) -> tuple[Floats, Ints, Ints]:
        """Return each ranking's score, and how many documents it has with a judgement, and in all.

        Args:
            rankings: Lists of documents, best first. A repeat takes a rank and earns nothing.
            case: The case of each ranking.
            qrels: The columns case, document and grade.
        """
        if self.cutoff is not None:
            rankings = rankings.list.head(self.cutoff)
        judged = _judged(rankings, case, qrels)
        first = judged.unique(["list", "document"], keep="first", maintain_order=True)
        found = Relevance(
            len(case), *(first[name].to_numpy() for name in ("list", "rank", "grade"))
        )
        ideal = _ideal(qrels, int(case.max(initial=0)) + 1)
        least = np.finfo(np.float64).tiny if self.family == "nDCG" else self.rel
        scores = _FORMULAS[self.family](
            found.at_least(least), ideal.at_least(least), case, self.cutoff or np.inf
        )
        known = np.bincount(judged["list"].to_numpy(), minlength=len(case))
        return scores, known, rankings.list.len().fill_null(0).to_numpy().astype(np.int64)


def _ideal(qrels: pl.DataFrame, cases: int) -> Relevance:
    best = qrels.sort("case", "grade", descending=[False, True])
    case, grade = best["case"].to_numpy(), best["grade"].to_numpy()
    return Relevance(cases, case, Relevance(cases, case, case, grade).ordinal(), grade)


def _judged(rankings: pl.Series, case: Ints, qrels: pl.DataFrame) -> pl.DataFrame:
    """The ranked documents that have a grade, with their list and rank."""
    lengths = rankings.list.len().fill_null(0).to_numpy().astype(np.int64)
    pieces = 1 + int(lengths.sum()) // _PIECE
    found = []
    for lists in np.array_split(np.flatnonzero(lengths), pieces):
        sizes = lengths[lists]
        owner = np.repeat(lists, sizes)
        ranked = pl.DataFrame(
            {
                "list": owner,
                "case": case[owner],
                "rank": np.arange(1, len(owner) + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes),
                "document": rankings.gather(lists).explode(),
            }
        )
        near = qrels.filter(pl.col("case").is_in(pl.Series(case[lists]).implode()))
        found.append(ranked.join(near, on=["case", "document"], maintain_order="left"))
    return pl.concat(found)
