"""Which documents moved between two rankings of one query."""

import math
from collections.abc import Mapping, Sequence

from heldout.model.changes import Document

_TOP = 10  # Without a cutoff, how far down a document matters even if it is not relevant.

Grades = Mapping[str, float]


def moved(
    baseline: Sequence[str], candidate: Sequence[str], grades: Grades, depth: int | None
) -> list[Document]:
    """The relevant ones first, by how much their move weighs; then the others, from the top."""
    before, after = _ranks(baseline), _ranks(candidate)
    relevant = () if depth else (name for name, grade in grades.items() if grade > 0)
    near = {*baseline[: depth or _TOP], *candidate[: depth or _TOP], *relevant}
    found = [Document(name, before.get(name), after.get(name), grades.get(name)) for name in near]

    def discount(rank: int | None) -> float:
        return 1 / math.log2(rank + 1) if rank and rank <= (depth or rank) else 0.0

    def order(document: Document) -> tuple[float, float, str]:
        old, new = discount(document.baseline), discount(document.candidate)
        return -max(document.grade or 0, 0) * abs(old - new), -max(old, new), document.id

    return sorted((each for each in found if each.baseline != each.candidate), key=order)


def _ranks(ranking: Sequence[str]) -> dict[str, int]:
    """A repeat keeps its first rank."""
    return dict(zip(reversed(ranking), range(len(ranking), 0, -1), strict=True))


def written(ranking: Sequence[str], grades: Grades, depth: int | None) -> str:
    """The top of a ranking, a document on each line."""
    return "\n".join(
        f"{rank}. {name} ({f'grade {grades[name]:g}' if name in grades else 'unjudged'})"
        for rank, name in enumerate(ranking[: depth or _TOP], 1)
    )
