"""Which cases a report lists, and where the regressions gather."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from heldout.core.checks import CoPrimary, Guard
from heldout.core.findings import Refusal
from heldout.core.report import Change, Direction, Hotspot, HotspotKind, Trial
from heldout.engine.decision import Decision
from heldout.engine.measure import Scored
from heldout.engine.pairing import Measured
from heldout.engine.units import Units
from heldout.readers import columns
from heldout.schema import case_fields
from heldout.schema.cases import AlignedRuns
from heldout.stats.base import Bools, Floats, Ints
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


if TYPE_CHECKING:  # It loads the oracles, which most reports do without.
    from heldout.engine.case_text import Texts

MOST_LISTED = 500  # Of regressions, and of improvements.
MOST_SEARCHED = 10_000  # Of all changes, where a page may show them.
_OF_EACH_CHECK = 25
_MOST_BYTES = 24 << 20  # Of the further changes: a larger page is slow to open.
_STEP = 500
_SCORES = 6  # The columns of `rows` before the fields.


@dataclass(frozen=True)
class Listing:
    """`rows` has a row per independent input, as `table.rows` makes it."""

    measured: Measured
    decision: Decision
    rows: pl.DataFrame

    def report_fields(self, *, with_text: bool) -> dict[str, Any]:
        """Return the fields of a report that tell of single cases, which a sealed one lacks."""
        losses = np.union1d(_least(self._gains, MOST_LISTED), self._of_slices())
        first = np.concatenate([self._in_order(losses), _least(-self._gains, MOST_LISTED)])
        changes = self._at(first)
        taken = {change.id for change in changes}
        worst = (case for guard in self._guards.values() for case in _worst_ids(guard))
        guarded = self._named([case for case in dict.fromkeys(worst) if case not in taken])
        taken.update(change.id for change in guarded)
        spots, more = [spot for spot, _ in self._hotspots], []
        if with_text:
            changes, guarded = (list(self._texts.add(some)) for some in (changes, guarded))
            more = list(self._further(taken))
            spots += by_output([*changes, *guarded, *more])
        return {
            "hotspots": tuple(spots),
            "guard_ties": self._count_guard_ties(),
            "changes": tuple(changes),
            "guard_cases": tuple(guarded),
            "more_changes": tuple(more),
        }

    def case(self, name: str) -> Change | None:
        """Any selected case, changed or not, with nothing left out of its texts."""
        from heldout.engine.case_text import Texts

        units = self._whole.units
        for case in (units.aligned.cases["id"] == name).arg_true():
            found = self._named([units.column("id")[int(units.of_case[case])]])
            return Texts(self._whole, self.decision.policy, whole=True).add(found)[0]
        return None

    @property
    def _whole(self) -> Scored:
        return self.measured.whole or self.measured

    @cached_property
    def _texts(self) -> "Texts":
        from heldout.engine.case_text import Texts

        return Texts(self._whole, self.decision.policy)

    @cached_property
    def _gains(self) -> Floats:
        return self.rows["gain"].to_numpy()

    @cached_property
    def _hotspots(self) -> list[tuple[Hotspot, pl.Series]]:
        return by_field(self.measured.units, self.rows)

    def _count_guard_ties(self) -> int:
        if not self._guards:
            return 0
        against = pl.concat(guard["id"].hash() for guard in self._guards.values())
        changed = self.rows["id"].hash().filter(self.rows["gain"] != 0)
        return against.filter(~against.is_in(changed.implode())).n_unique()

    def _in_order(self, index: Ints) -> Ints:
        return index[np.argsort(self._gains[index], kind="stable")]

    def _of_slices(self) -> Ints:
        """The largest regressions of each hotspot, and of each slice that stops a pass."""
        failing = {result.subject for result in self.decision.results if result.reasons}
        failing = {key for key in failing if isinstance(key, tuple)}
        found = [np.zeros(0, dtype=np.int64)]
        share = min(_OF_EACH_CHECK, 1 + 2 * MOST_LISTED // (len(failing) or 1))
        for name, grouping in self.decision.evidence.slices.items() if failing else ():
            for value, members in zip(grouping.values, grouping.members(), strict=True):
                if (name, value) in failing:
                    found.append(members[_least(self._gains[members], share)])
        for _, has in self._hotspots:
            members = has.arg_true().to_numpy()
            found.append(members[_least(self._gains[members], _OF_EACH_CHECK)])
        return np.concatenate(found)

    @cached_property
    def _guards(self) -> dict[str, pl.DataFrame]:
        """For each guard or further metric that did not pass, the inputs that count against it."""
        evidence, units, found = self.decision.evidence, self._whole.units, {}
        for result in self.decision.results:
            check = result.subject
            if isinstance(check, Guard | CoPrimary) and result.shown_verdict != "pass":
                measure, sample = self._whole.runs[0].checks[check], evidence.checks[check]
                ids = units.column("id")
                ids = ids if measure.applies is None else ids.filter(measure.applies[units.first])
                scores = sample.baseline, sample.candidate, sample.gains
                found[sample.metric.name] = _against(ids, sample.gains < 0, *scores)
        if evidence.must_pass is not None:
            sample = evidence.labelled
            failed = evidence.must_pass & (sample.candidate != sample.metric.best)
            scores = sample.baseline, sample.candidate, sample.gains
            found["must_pass"] = _against(self.rows["id"], failed, *scores)
        return found

    def _further(self, taken: set[str]) -> Iterator[Change]:
        both = _least(self._gains, MOST_SEARCHED), _least(-self._gains, MOST_SEARCHED)
        index = np.concatenate(both)
        index = index[~self.rows["id"].gather(index).is_in(list(taken)).to_numpy()]
        index, size = index[: max(0, MOST_SEARCHED - len(taken))], 0
        for start in range(0, len(index), _STEP):
            some = self._texts.add(self._at(index[start : start + _STEP]), once=True)
            if (size := size + len(msgspec.json.encode(some))) > _MOST_BYTES:
                return
            yield from some

    def _at(self, index: Ints) -> list[Change]:
        found, names = [], self.rows.columns[_SCORES:]
        spots = [(spot, has.gather(index)) for spot, has in self._hotspots]
        for place, row in enumerate(self.rows[index].iter_rows()):
            case, baseline, candidate, gain, before, after, *values = row
            fields = zip(names, values, strict=True)
            given = {name: value for name, value in fields if value is not None}
            given |= {spot.field: spot.value for spot, has in spots if spot.field and has[place]}
            direction: Direction = "tie" if not gain else "win" if gain > 0 else "loss"
            found.append(Change(case, direction, baseline, candidate, before, after, given))
        return self._marked(found)

    def _named(self, ids: Sequence[str]) -> list[Change]:
        """A case outside the primary metric has no score, but may count for a guard."""
        if not ids:
            return []
        index = self.rows["id"].is_in(ids).arg_true().to_numpy()
        known = {change.id: change for change in self._at(index)}
        others = [Change(c, "tie", None, None, "scored", "scored") for c in ids if c not in known]
        known |= {change.id: change for change in self._marked(others)}
        return [known[case] for case in ids]

    def _marked(self, changes: list[Change]) -> list[Change]:
        marks: dict[str, dict[str, tuple[float, float]]] = {}
        ids = pl.Series([change.id for change in changes], dtype=pl.String).implode()
        for name, worse in self._guards.items():
            for case, before, after, _ in worse.filter(pl.col("id").is_in(ids)).iter_rows():
                marks.setdefault(case, {})[name] = before, after
        return [replace(c, guards=marks[c.id]) if c.id in marks else c for c in changes]


def _least(values: Floats, most: int) -> Ints:
    """The places of the lowest negative values, lowest first. Equal ones keep their order."""
    index = np.flatnonzero(values < 0)
    if len(index) > most:
        index = index[values[index] <= np.partition(values[index], most - 1)[most - 1]]
    return index[np.argsort(values[index], kind="stable")[:most]]


def _against(ids: pl.Series, which: Bools, *scores: Floats) -> pl.DataFrame:
    columns = dict(zip(("baseline", "candidate", "gain"), scores, strict=True))
    return pl.DataFrame({"id": ids, **columns}).filter(which)


def _worst_ids(guard: pl.DataFrame) -> pl.Series:
    order = ["gain", "id"]
    return guard.bottom_k(_OF_EACH_CHECK, by=order).sort(order)["id"]
