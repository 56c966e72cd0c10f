"""Where the regressions gather. The groups are found by searching, so none of this is a test."""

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
from heldout.schema.cases import AlignedRuns
from heldout.stats.scores import mean

_FEWEST = 3  # Regressions in a group.
_SHARE = 0.2  # Of all regressions, unless most of the group regressed.
_MOST = 5
_MOST_FIELDS = 20
_SAMPLE = 1000
_LONGEST = 60
_CASES_PER_CLASS = 5  # With fewer, the expected answers are no classes, and stay private.
_HOLE = "\0hole"
_KINDS: dict[str, HotspotKind] = {_HOLE: "hole", "expected": "class"}


def by_field(units: Units, rows: pl.DataFrame) -> list[tuple[Hotspot, pl.Series]]:
    """Return the field values, classes and holes that stand out, each with which rows have it."""
    total = int((rows["gain"] < 0).sum())
    if total < _FEWEST:
        return []
    found = []
    for values in (rows["candidate_outcome"].alias(_HOLE), *_fields(units)):
        kind = _KINDS.get(values.name, "field")
        groups = _groups(rows, values)
        if kind == "hole":
            groups = groups.filter(pl.col("value") != "scored")
        elif kind == "class" and groups.height * _CASES_PER_CLASS > rows.height:
            continue
        for group in groups.filter(_is_telling(total)).iter_rows(named=True):
            surprise = _surprise(group["losses"], group["n"], total, rows.height)
            if kind == "hole" or surprise > 2 + math.log(groups.height):
                field = values.name if kind == "field" else None
                found.append(
                    (-surprise, Hotspot(kind=kind, field=field, of=total, **group), values)
                )
    found.sort(key=lambda each: (each[0], each[1].field or "", each[1].value))
    distinct: dict[object, tuple[Hotspot, pl.Series]] = {}
    for _, spot, values in found:  # Two fields often name one group.
        distinct.setdefault((spot.n, spot.losses, spot.wins), (spot, values))
    return [_with_means(rows, *each) for each in list(distinct.values())[:_MOST]]


def _with_means(rows: pl.DataFrame, spot: Hotspot, values: pl.Series) -> tuple[Hotspot, pl.Series]:
    has = values == spot.value
    own = rows.select("baseline", "candidate").filter(has & rows["gain"].is_not_null())
    return replace(spot, **{arm.name: mean(arm.to_numpy()) for arm in own}), has


def _fields(units: Units) -> Iterator[pl.Series]:
    """Yield each field that groups the cases. A sample rules out the others at little cost."""
    aligned, size = units.aligned, units.aligned.cases.height
    kept = np.zeros(size, dtype=bool)
    kept[:: 1 + size // _SAMPLE] = True
    sample = aligned.keep(kept)
    for name in [name for name in _names(aligned) if _is_grouping(sample, name)][:_MOST_FIELDS]:
        with suppress(Refusal):  # The arms disagree on it, so it describes no case.
            if (values := aligned.field(name)) is not None:
                yield (values if len(units) == size else values.gather(units.first)).alias(name)


def _names(aligned: AlignedRuns) -> list[str]:
    """Return the fields of the suite, and those that both runs have."""
    first, second = ({*columns.visible(arm.rows), *arm.table.derived} for arm in aligned.ends)
    found = (first & second) | set(columns.visible(aligned.cases))
    return sorted(name for name in found if name == "expected" or case_fields.may_group(name))


def _is_grouping(sample: AlignedRuns, name: str) -> bool:
    with suppress(Refusal):
        values = sample.field(name)
        return values is not None and 1 < values.n_unique() <= 0.6 * len(values)
    return False


def _groups(rows: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    gain = pl.col("gain")
    measured = rows.lazy().with_columns(value=values).drop_nulls(["gain", "value"])
    groups = measured.group_by("value").agg(
        n=pl.len(), losses=(gain < 0).sum(), wins=(gain > 0).sum()
    )
    return groups.with_columns(pl.col("value").cast(pl.String)).collect()


def _is_telling(total: int) -> pl.Expr:
    losses, value = pl.col("losses"), pl.col("value")
    is_large = (losses >= _SHARE * total) | (2 * losses >= pl.col("n"))
    is_name = (value.str.len_bytes() <= _LONGEST) & ~value.str.contains("\0", literal=True)
    return (losses >= _FEWEST) & (losses > 2 * pl.col("wins")) & is_large & is_name


def _surprise(losses: int, n: int, total: int, size: int) -> float:
    """Return the log likelihood ratio for a higher rate of regressions here than elsewhere."""

    def fit(hits: int, tries: int) -> float:
        return sum(k * math.log(k / tries) for k in (hits, tries - hits) if k)

    is_higher = losses * size > total * n
    return is_higher * (fit(losses, n) + fit(total - losses, size - n) - fit(total, size))


def by_output(changes: Iterable[Change]) -> list[Hotspot]:
    """Return the errors and changes of answer that many of the listed regressions share."""
    lost = [change for change in changes if change.direction == "loss"]
    counts = Counter(filter(None, map(_symptom, lost)))
    return [
        Hotspot(kind=kind, value=value, losses=losses, of=len(lost))
        for (kind, value), losses in counts.most_common(_MOST)
        if losses >= max(_FEWEST, _SHARE * len(lost))
    ]


def _symptom(change: Change) -> tuple[HotspotKind, str] | None:
    old, new = (change.detail.baseline, change.detail.candidate) if change.detail else ((), ())
    before = _answer(old[-1]) if old else change.baseline_output
    after = _answer(new[0]) if new else change.candidate_output
    if after is None:
        return None
    if (new[0].outcome if new else change.candidate_outcome) == "error":
        first_line = after.removeprefix("[error] ").partition("\n")[0]
        return "error", re.sub(r"\b(?=[\w-]*\d)[\w-]{6,}", "...", first_line[:200])[:_LONGEST]
    after = after.strip() or "(nothing)"
    if before == after or len(after) > _LONGEST:
        return None
    return "answer", after


def _answer(trial: Trial) -> str | None:
    return trial.output if trial.answer is None else trial.answer
