"""`rank`: every run goes through the engine, and the gates compare them all."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import polars as pl

from heldout import engine
from heldout.api import loader
from heldout.baselines.changes import on_shared_cases
from heldout.core import progress
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.options import Files
from heldout.core.policy import Policy
from heldout.core.report import Holes, Note, Ranking, ReportData
from heldout.diagnostics import preferences, scales
from heldout.engine import identity
from heldout.engine.measure import Measured
from heldout.engine.paired import Paired
from heldout.engine.questions import require_direction
from heldout.engine.ranking import order
from heldout.metrics.base import Measure
from heldout.readers import Data, cells, is_path
from heldout.schema.run import Run

# Of the warnings that describing a pair adds, those that hold of the cases as a whole.
_GENERAL = ("usual_assumptions", "positional_ids", "repeated_inputs", "direction")


@dataclass(frozen=True)
class _Entry:
    """A run as the baseline of one comparison: its report id, and its independent inputs' ids."""

    id: str
    inputs: pl.Series
    sample: Paired
    holes: Holes


def labelled(runs: Sequence[Data]) -> dict[str, Data]:
    """Runs under the parts of their paths that tell them apart."""
    parts = [
        PurePath(os.fspath(run)).parts if is_path(run) else (f"run {number}",)
        for number, run in enumerate(runs, 1)
    ]
    if repeated := {path for path in parts if parts.count(path) > 1}:
        raise Refusal(f"{listed(PurePath(*p) for p in repeated)} is given twice", "Give it once.")
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        while all(len(path) > 1 for path in parts) and len({path[end] for path in parts}) == 1:
            parts = [path[rest] for path in parts]
    return {PurePath(*path).as_posix(): run for path, run in zip(parts, runs, strict=True)}


def rank_runs(results: Mapping[str, Data], files: Files, policy: Policy) -> Ranking:
    if len(results) < 2:
        raise Refusal("a ranking takes at least two runs", "Give more.")
    if files.labels or files.trusted is not None:
        raise Refusal(
            "labels belong to a baseline and a candidate, and a ranking has neither",
            "Put each run's grades into its own file as a score column.",
        )
    loaded = loader.load(results, files, policy)
    runs, scope = on_shared_cases(loaded.runs, loaded.suite, loaded.scope)
    runs = dict(zip(runs, preferences.matched([*runs.values()]), strict=True))
    loaded = _on_common_trials(_on_common_cases(replace(loaded, runs=runs, scope=scope)))
    names = sorted(loaded.runs)
    asked = replace(loaded.policy, split=loaded.policy.split or "all")
    # Each run is the baseline once, which gives its scores both with and without its holes.
    ring = list(zip(names, [*names[1:], names[0]], strict=True))
    entries: dict[str, _Entry] = {}
    notes: dict[str, list[Note]] = {}
    for name, other in ring:
        inputs = loaded.pair(name, other)
        measured = engine.measure(inputs, asked)
        notes = _noted(measured, name, other) | notes
        decision = engine.decide(measured.evidence, asked)
        if not entries:  # What holds of the cases as a whole is described once.
            first = engine.describe(inputs, measured, decision).findings
        entries[name] = _Entry(
            id=engine.report_id(inputs, measured, decision),
            inputs=measured.units.column("id"),
            sample=decision.evidence.primary,
            holes=measured.units.outcomes(measured.scoring.primary, 0)[0],
        )
        progress.advance("Comparing", len(entries), len(names))
    apart = replace(loaded, scope=replace(scope, may_be_disjoint=True))
    for pair in (*_unlike(loaded.runs), *_at_odds(loaded.runs)):
        notes = _noted(engine.measure(apart.pair(*pair), asked), *pair) | notes
    samples = _comparable(entries)
    holes = {name: each.holes for name, each in entries.items()}
    sample = samples[names[0]]
    recorded = measured.scoring.primary.recorded and "scale" not in policy.allow_difference
    ordered = order(samples, holes, asked, _versus(samples) if recorded else Paired.versus)
    if any(pair.distinct for pair in ordered.pairs):
        require_direction(sample.metric, asked)
    return Ranking(
        id=identity.json_digest({name: each.id for name, each in entries.items()}),
        split=first.split,
        reasons=ordered.reasons,
        warnings=(
            *loaded.warnings,
            *itertools.chain(*notes.values()),
            *_warnings(first, loaded.runs, holes, len(sample.baseline)),
        ),
        metric=sample.metric.name,
        rate=sample.metric.rate,
        lower_is_better=sample.metric.lower_is_better,
        n=len(sample.baseline),
        clusters=ordered.pairs[0].clusters,
        alpha=policy.alpha,
        runs=ordered.runs,
        pairs=ordered.pairs,
        resampling=first.resampling,
        grader=first.grader,
        selection=first.selection,
        holdout_digest=first.holdout_digest,
        policy=first.policy,
        evaluator=first.evaluator,
    )


def _unlike(runs: Mapping[str, Run]) -> Iterator[tuple[str, str]]:
    """More pairs to check, since a run that names no grader or answer agrees with any that does.

    Runs that state the same things are chained, and one of each such kind meets every other kind.
    """
    kinds: dict[object, list[str]] = {}
    for name, run in sorted(runs.items()):
        stated = run.rows.columns, run.table.graders, run.table.tasks
        kinds.setdefault(tuple(map(frozenset, stated)), []).append(name)
    if len(kinds) > 1:
        yield from itertools.chain(*map(itertools.pairwise, kinds.values()))
        yield from itertools.combinations((names[0] for names in kinds.values()), 2)


def _at_odds(runs: Mapping[str, Run]) -> Iterator[tuple[str, str]]:
    """Pairs that may disagree on a case of which the runs between them say nothing."""
    for field in ("expected", "oracle", "fingerprint"):
        said = {name: run.rows for name, run in sorted(runs.items()) if field in run.rows.columns}
        frames = [
            pl.DataFrame({"id": rows["id"], "value": cells.as_text(rows[field])}).drop_nulls()
            for rows in said.values()
        ]
        if frames and not _alike(frame["id"] for frame in frames):
            named = (f.with_columns(run=pl.lit(n)) for n, f in zip(said, frames, strict=True))
            versions = pl.concat(named).unique(["id", "value"], keep="first", maintain_order=True)
            pairs = versions.select(first=pl.col("run").first().over("id"), other="run")
            yield from ((a, b) for a, b in pairs.unique(maintain_order=True).rows() if a != b)


def _versus(samples: Mapping[str, Paired]) -> Callable[[Paired, Paired], Paired]:
    """Pairs of recorded scores, in which what differs only by rounding is a tie, as in compare."""
    if any(sample.tallies or sample.metric.rate for sample in samples.values()):
        return Paired.versus
    size = max(np.abs(sample.baseline).max() for sample in samples.values())

    def versus(behind: Paired, ahead: Paired) -> Paired:
        pair = behind.versus(ahead)
        if scales.beyond_rounding(np.abs(pair.gains), size):  # Spares most pairs a closer look.
            return pair
        scores = Measure(pair.metric, (pair.baseline, pair.candidate), recorded=True)
        return scales.without_rounding(pair, scores)[0]

    return versus


def _noted(measured: Measured, baseline: str, candidate: str) -> dict[str, list[Note]]:
    """A pair's warnings by their code. One pair is enough to show each kind."""
    roles = f"With {quoted(baseline)} as the baseline and {quoted(candidate)} as the candidate: "
    found: dict[str, list[Note]] = {}
    for note in (*measured.selection.warnings, *measured.scoring.warnings):
        if re.search("baseline|candidate|the runs|one run", note.message):
            note = Note(note.code, roles + note.message)
        if note.code != "needs_function":  # No ranking can be verified.
            found.setdefault(note.code, []).append(note)
    return found


def _alike(ids: Iterable[pl.Series]) -> bool:
    first, *others = ids
    return all(map(first.equals, others))


def _on_common_cases(loaded: loader.Loaded) -> loader.Loaded:
    """Without a suite, every run answers for every case that any run has."""
    runs = loaded.runs
    if loaded.suite is not None or _alike(run.ids for run in runs.values()):
        return loaded
    ids = pl.concat(run.ids for run in runs.values()).unique().to_list()
    return replace(
        loaded,
        runs={n: replace(run, table=replace(run.table, planned=ids)) for n, run in runs.items()},
    )


def _on_common_trials(loaded: loader.Loaded) -> loader.Loaded:
    """Unless all runs repeat each case equally often, each owes its fullest count on every case.

    Otherwise a run's missing trials would depend on which run it happens to be paired with.
    """
    if _alike(run.rows["id"].sort() for run in loaded.runs.values()):
        return loaded
    runs = dict(loaded.runs)
    for name, run in loaded.runs.items():
        most = int(run.rows["id"].unique_counts().to_numpy().max(initial=1))
        if most > (run.table.trials or 1):
            runs[name] = replace(run, table=replace(run.table, trials=most))
    return replace(loaded, runs=runs)


def _comparable(entries: Mapping[str, _Entry]) -> dict[str, Paired]:
    """Each run's sample, all on one scale and on the inputs that every run measured."""
    samples = {name: each.sample for name, each in entries.items()}
    first = next(iter(entries.values()))
    metric = first.sample.metric
    for name, each in entries.items():
        own = samples[name].metric
        same_inputs = each.inputs.equals(first.inputs)
        if not same_inputs or (own.bounds, own.sign) != (metric.bounds, metric.sign):
            raise Refusal(
                f"{quoted(name)} has other independent inputs or another scale than the rest",
                "Give the suite with --cases and the scale with --range.",
            )
        if not own.usage and not np.isfinite(samples[name].figures[0]) and len(each.inputs):
            raise Refusal(
                f"{quoted(name)} has holes, and {own.name} has no worst score to give them",
                "Rerun those cases, or give --range." if own.per_case else "Rerun those cases.",
            )
    metric = replace(metric, rate=all(sample.metric.rate for sample in samples.values()))
    if first.sample.tallies and len(first.inputs):
        return samples
    measured = ~np.isnan(sum(sample.baseline for sample in samples.values()))
    if not measured.any():
        raise Refusal(f"no selected case has {metric.name} in every run", "Check the selection.")
    return {name: replace(sample, metric=metric).take(measured) for name, sample in samples.items()}


def _warnings(
    first: ReportData, runs: Mapping[str, Run], holes: Mapping[str, Holes], n: int
) -> list[Note]:
    notes = [note for note in first.warnings if note.code in _GENERAL]
    said: dict[str, list[str]] = {}
    for name, run in runs.items():
        for text in run.table.notes:
            said.setdefault(text, []).append(name)
    notes += [Note("run_note", f"In {listed(names, 3)}, {text}") for text, names in said.items()]
    if first.primary and first.primary.assumed_range:
        message = (
            f"Each test assumes that {first.primary.metric} lies within the range of zero and the "
            "values of its two runs."
        )
        notes.append(Note("assumed_range", message))
    if len(holes) > 2:
        message = (
            f"The best of {len(holes):,} runs is flattered by having been picked on these "
            "cases. Confirm it on held-out ones, as `heldout gate` does."
        )
        notes.append(Note("best_of_many", message))
    if left_out := first.selection["evaluated"] - n:
        message = f"Left out, because not every run measured them: {left_out:,} of the cases."
        notes.append(Note("left_out", message))
    if stray := [name for name, counts in holes.items() if counts.unknown]:
        message = f"Rows for ids outside the suite, in {listed(stray)}, are not scored."
        notes.append(Note("unknown_ids", message))
    return notes
