"""What many regressions have in common. None of it is tested."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import polars as pl
from msgspec.structs import replace

from heldout.core.findings import Refusal
from heldout.core.report import Change, Hotspot, HotspotKind, Trial
from heldout.engine.units import Units
from heldout.readers import columns
from heldout.schema import case_fields
from heldout.stats.scores import mean

_FEWEST = 3  # Regressions in a group.
_SHARE = 0.2  # Of all regressions, unless most of the group regressed.
_MOST, _MOST_FIELDS, _SAMPLE, _LONGEST = 5, 20, 1000, 60
_CASES_PER_CLASS = 5  # With fewer, the expected answers are no classes, and stay private.


def by_field(units: Units, rows: pl.DataFrame) -> list[tuple[Hotspot, pl.Series]]:
    """Return the field values, classes and holes that stand out, each with which rows have it."""
    gain, losses, value = pl.col("gain"), pl.col("losses"), pl.col("value")
    if (total := int((rows["gain"] < 0).sum())) < _FEWEST:
        return []
    is_large = (losses >= _SHARE * total) | (2 * losses >= pl.col("n"))
    is_name = (value.str.len_bytes() <= _LONGEST) & ~value.str.contains("\0", literal=True)
    is_telling = (losses >= _FEWEST) & (losses > 2 * pl.col("wins")) & is_large & is_name
    counts, found = {"n": pl.len(), "losses": (gain < 0).sum(), "wins": (gain > 0).sum()}, []
    for kind, values in _find_groupings(units, rows):
        known = rows.lazy().with_columns(value=values).drop_nulls(["gain", "value"])
        groups = known.group_by("value").agg(**counts).cast({"value": pl.String}).collect()
        if kind == "class" and groups.height * _CASES_PER_CLASS > rows.height:
            continue
        for group in groups.filter(is_telling).iter_rows(named=True):
            surprise = _surprise(group["losses"], group["n"], total, rows.height)
            field = values.name if kind == "field" else None
            spot = Hotspot(kind=kind, field=field, of=total, **group)
            if spot.value != "scored" if kind == "hole" else surprise > 2 + math.log(groups.height):
                found.append(((-surprise, spot.field or "", spot.value), spot, values))
    distinct: dict[object, tuple[Hotspot, pl.Series]] = {}
    for _, spot, values in sorted(found, key=lambda each: each[0]):
        key = spot.n, spot.losses, spot.wins  # Two fields often name one group.
        if key not in distinct and len(distinct) < _MOST:
            has = values == spot.value
            own = rows.select("baseline", "candidate").filter(has & rows["gain"].is_not_null())
            distinct[key] = replace(spot, **{arm.name: mean(arm.to_numpy()) for arm in own}), has
    return list(distinct.values())


def _find_groupings(units: Units, rows: pl.DataFrame) -> Iterator[tuple[HotspotKind, pl.Series]]:
    """Yield each field that groups the cases. A sample rules out the others at little cost."""
    if (rows["candidate_outcome"] != "scored").any():
        yield "hole", rows["candidate_outcome"]
    aligned, size = units.aligned, units.aligned.cases.height
    first, second = ({*columns.visible(run.rows), *run.table.derived} for run in aligned.ends)
    known = sorted((first & second) | set(columns.visible(aligned.cases)))
    sampled = np.zeros(size, dtype=bool)
    sampled[:: 1 + size // _SAMPLE] = True
    sample, names = aligned.keep(sampled), []
    for name in (name for name in known if name == "expected" or case_fields.may_group(name)):
        with suppress(Refusal):  # The arms disagree on it, so it describes no case.
            values = sample.field(name)
            if values is not None and 1 < values.n_unique() <= 0.6 * len(values):
                names.append(name)
    for name in names[:_MOST_FIELDS]:
        with suppress(Refusal):
            if (values := aligned.field(name)) is not None:
                values = values if len(units) == size else values.gather(units.first)
                yield "class" if name == "expected" else "field", values.alias(name)


def _surprise(losses: int, n: int, total: int, size: int) -> float:
    """Return the log likelihood ratio for a higher rate of regressions here than elsewhere."""

    def fit(hits: int, tries: int) -> float:
        return sum(k * math.log(k / tries) for k in (hits, tries - hits) if k)

    is_higher = losses * size > total * n
    return is_higher * (fit(losses, n) + fit(total - losses, size - n) - fit(total, size))


def by_output(changes: Iterable[Change]) -> list[Hotspot]:
    """Return the errors and changes of answer that many of the listed regressions share."""
    lost = [change for change in changes if change.direction == "loss"]
    counts = Counter(filter(None, map(_find_symptom, lost)))
    return [
        Hotspot(kind=kind, value=value, losses=losses, of=len(lost))
        for (kind, value), losses in counts.most_common(_MOST)
        if losses >= max(_FEWEST, _SHARE * len(lost))
    ]


def _find_symptom(change: Change) -> tuple[HotspotKind, str] | None:
    """Return the error of the candidate's worst trial, or its answer if that is a new one."""
    old, new = (change.detail.baseline, change.detail.candidate) if change.detail else ((), ())
    before = _answer(old[-1]) if old else change.baseline_output
    after = _answer(new[0]) if new else change.candidate_output
    if after is None:
        return None
    if (new[0].outcome if new else change.candidate_outcome) == "error":
        first_line = after.removeprefix("[error] ").partition("\n")[0]
        return "error", re.sub(r"\b(?=[\w-]*\d)[\w-]{6,}", "...", first_line[:200])[:_LONGEST]
    after = after.strip() or "(nothing)"
    return None if before == after or len(after) > _LONGEST else ("answer", after)


def _answer(trial: Trial) -> str | None:
    return trial.output if trial.answer is None else trial.answer
