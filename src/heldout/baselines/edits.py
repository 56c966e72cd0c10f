"""Which cases were edited between two runs, from digests of what each case asks and expects."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from heldout.readers import cells, columns
from heldout.schema import names

# By source ("cases" or "run") and part of a case, as in "run expected", then by id.
Digests = Mapping[str, Mapping[str, str]]

_PARTS = {
    "fingerprint": ("fingerprint",),
    "question": names.QUESTIONS,
    "input": names.PROMPTS,
    "choices": ("choices",),
    "expected": ("expected",),
    "oracle": ("oracle",),
}
# The sources to compare, before and after, the most trusted first.
_SOURCES = (("cases", "cases"), ("run", "run"), ("run", "cases"), ("cases", "run"))


def digests(rows: pl.DataFrame, source: str) -> Digests:
    """Return a digest of each part of each case. Saves store these, so they must not change."""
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
        unconfirmed: Those whose new input only the later run shows, and no suite. The change under
            test may have rewritten it.
        reworded: Those that the suite asks in other words, and whose answer is the same.
        stale: Other cases, on whose answer the runs disagree although the suite kept it.
        rewritten: Every input differs, as under a new prompt, so the inputs say nothing.
    """

    ids: set[str] = field(default_factory=set)
    unconfirmed: set[str] = field(default_factory=set)
    reworded: set[str] = field(default_factory=set)
    stale: set[str] = field(default_factory=set)
    rewritten: bool = False


def find_edited(before: Digests, after: Digests, shared: set[str]) -> Edited:
    """Return the edited cases. A part is compared in the suites, the runs, or else one of each."""
    found, identified, regraded = Edited(), False, set[str]()
    for part in _PARTS:
        for then, now in _SOURCES:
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
            confirmed = {c for c in changed if suite.get(c) == new.get(c)}
            if (part, now) == ("question", "run"):
                found.ids |= confirmed
                found.unconfirmed |= changed
            elif (part, now) != ("input", "run"):
                found.ids |= changed
            elif not identified:
                found.ids |= confirmed
                is_all_new = set(old.values()).isdisjoint(new.values())
                found.rewritten = is_all_new and len(differing) == len(both) > len(confirmed)
                found.unconfirmed |= set() if found.rewritten else changed
            regraded |= set() if part in ("question", "input") else changed
            identified |= part in ("fingerprint", "question")
            break
    for key in ("run expected", "run fingerprint"):
        old, new = before.get(key, {}), after.get(key, {})
        if old != new:
            found.stale |= {c for c in shared & old.keys() & new.keys() if old[c] != new[c]}
    found.reworded = found.ids - regraded
    found.unconfirmed -= found.ids
    found.ids |= found.unconfirmed
    found.stale -= found.ids
    return found
