"""Which cases were edited between two runs, from digests of what each case asks and expects."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from heldout.readers import cells, columns

# By who says so ("cases" or "run") and the part of a case, then by id.
Digests = Mapping[str, Mapping[str, str]]

_PARTS = {
    "fingerprint": ("fingerprint",),
    "question": ("question", "query", "problem", "user_input"),
    "input": ("input", "prompt"),
    "choices": ("choices",),
    "expected": ("expected",),
    "oracle": ("oracle",),
}
_WITNESSES = (("cases", "cases"), ("run", "run"), ("run", "cases"), ("cases", "run"))


def digests(rows: pl.DataFrame, source: str) -> Digests:
    found = {}
    for part, usual in _PARTS.items():
        for column in list(filter(None, (columns.find(rows.columns, name) for name in usual)))[:1]:
            text = cells.comparable(cells.as_ids(cells.shortened(rows[column])))
            stated = pl.DataFrame({"id": rows["id"], "text": text}).drop_nulls()
            found[f"{source} {part}"] = {
                case: hashlib.sha256(text.encode()).hexdigest()[:12]
                for case, text in stated.group_by("id").min().iter_rows()
            }
    return {key: by_id for key, by_id in found.items() if by_id}


@dataclass
class Edited:
    """The cases that are no longer what they were.

    Attributes:
        unvouched: Those whose input differs only by the later run's own word. The change under
            test may have rewritten it.
        stale: Other cases, on whose answer the runs disagree although the suite kept it.
        rewritten: Every input differs, as under a new prompt, so the inputs say nothing.
    """

    ids: set[str] = field(default_factory=set)
    unvouched: set[str] = field(default_factory=set)
    stale: set[str] = field(default_factory=set)
    rewritten: bool = False


def edited(before: Digests, after: Digests, shared: set[str]) -> Edited:
    """Each part is compared by its best witnesses: the suites, the runs, or else one of each."""
    found, settled = Edited(), False
    for part in _PARTS:
        for then, now in _WITNESSES:
            old, new = before.get(f"{then} {part}"), after.get(f"{now} {part}")
            # A system may shuffle the choices that it shows.
            if old is None or new is None or (part == "choices" and "run" in (then, now)):
                continue
            both = shared if then == now == "cases" else shared & old.keys() & new.keys()
            differing = set() if old == new else {c for c in both if old.get(c) != new.get(c)}
            if then != now and 2 * len(differing) > len(both):
                continue  # The run puts its cases in other words than the suite does.
            suite = after.get(f"cases {part}", {})
            changed = {c for c in differing if c not in old or suite.get(c) != old[c]}
            if (part, now) == ("question", "run"):
                found.ids |= {c for c in changed if suite.get(c) == new[c]}
                found.unvouched |= changed
            elif (part, now) != ("input", "run"):
                found.ids |= changed
            elif not settled:
                _by_own_word(found, differing, old, new, suite, len(both))
            settled |= part in ("fingerprint", "question")
            break
    for key in ("run expected", "run fingerprint"):
        old, new = before.get(key, {}), after.get(key, {})
        if old != new:
            found.stale |= {c for c in shared & old.keys() & new.keys() if old[c] != new[c]}
    found.unvouched -= found.ids
    found.ids |= found.unvouched
    found.stale -= found.ids
    return found


def _by_own_word(
    found: Edited,
    differing: set[str],
    old: Mapping[str, str],
    new: Mapping[str, str],
    suite: Mapping[str, str],
    compared: int,
) -> None:
    vouched = {case for case in differing if suite.get(case) == new[case]}
    found.ids |= vouched
    if len(differing) == compared > len(vouched) and set(old.values()).isdisjoint(new.values()):
        found.rewritten = True
    else:
        found.unvouched |= {case for case in differing - vouched if suite.get(case) != old[case]}
