"""A scan in words."""

from collections import Counter

from heldout.leaks.search import PLACES, Scan
from heldout.model.phrases import count
from heldout.render.escape import inert


def describe(scan: Scan, noun: str, searched: str) -> str:
    """The result for people. `noun` names one case, and `searched` where they were sought."""
    cases = count(scan.cases, noun)
    measure = f"Near copies share at least {100 * scan.threshold:g}% of their words (Jaccard)."
    if not scan.leaks:
        return f"No leaks of {cases} in {searched}.\n{measure}\n"
    best: dict[str, str] = {}
    for leak in scan.leaks:
        best.setdefault(leak.id, leak.kind)
    kinds = Counter(best.values())
    tally = [f"{kinds[k]:,} {k}" for k in ("exact", "normalized", "near", "quoted") if k in kinds]
    width = min(40, max(len("id"), *(len(inert(case)) for case in best)))
    lines = [
        f"{len(best):,} of {cases} found in {searched}: {', '.join(tally)}.",
        measure,
        "",
        f"  {'id':<{width}}  kind        similarity  source",
        *(
            f"  {inert(leak.id):<{width}}  {leak.kind:<10}  {leak.similarity:>10.3f}  "
            + inert(leak.source)
            for leak in scan.leaks
        ),
    ]
    return "\n".join(lines) + "\n"


def notes(scan: Scan) -> list[str]:
    """Whatever limits what the scan could find."""
    crowded = sum(n == PLACES for n in Counter(leak.id for leak in scan.leaks).values())
    counted = (
        (scan.templated, "Compared without the template that they share"),
        (scan.short, "Too short to be looked for inside longer text"),
        (crowded, f"Listed with only their best {PLACES} places"),
    )
    return [
        *(f"{what}: {count(number, 'case')}." for number, what in counted if number),
        *(
            f"{name} has no such field, so all its text was searched."
            for name in scan.without_field
        ),
        *(f"Not searched: {each.path}: {each.reason}." for each in scan.skipped),
    ]
