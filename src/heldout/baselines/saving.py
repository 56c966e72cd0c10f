"""`baseline save`: runs of one system, scored as a comparison would score them, as one save."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import Struct, structs

from heldout import diagnostics
from heldout.baselines import drift, noise
from heldout.baselines.changes import SuiteChanges
from heldout.baselines.comparison import as_saved
from heldout.baselines.packing import pack
from heldout.baselines.save import Save
from heldout.baselines.store import Baseline
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files
from heldout.core.phrases import count
from heldout.core.policy import Measurement, Policy
from heldout.core.report import Noise, Note, in_words
from heldout.diagnostics.base import DoubtfulRows
from heldout.engine import suites
from heldout.engine.measure import Loaded, Scored, score_runs
from heldout.readers import Data, is_path

_ROSE = " It is shown to be better than the anchor, and takes its place."


class SaveResult(Struct, frozen=True, kw_only=True):
    """What `save` did. `noise` is in the units of the main metric, a share of passes if `rate`."""

    name: str
    save: str
    path: str
    anchor: bool
    rose: bool  # It became the anchor by being better than the last.
    cases: int
    runs: int
    rate: bool
    noise: Noise | None
    warnings: list[Note]

    def __str__(self) -> str:
        runs = f" from {self.runs} runs" * (self.runs > 1)
        role = _ROSE if self.rose else " It is the anchor." * self.anchor
        return f"Saved {count(self.cases, 'case')}{runs} as @{self.name} (save {self.save}).{role}"


@dataclass
class SaveDraft:
    """A save that is not yet written.

    Attributes:
        resets: The user has made it the only anchor.
        back: The change from it back to the anchor. If that is a drift, this save is better.
    """

    baseline: Baseline
    made: Save
    resets: bool
    rate: bool
    findings: list[Finding]
    noise: Noise | None = None
    back: drift.SaveChange | None = None

    def write(self, *, gained: bool = False) -> SaveResult:
        """Add it to the baseline, as the anchor if it is better or the suites together `gained`."""
        made, rose = self.made, False
        if self.back and made.anchor and (gained or self.back.drift().verdict == "fail"):
            # The earlier anchor stays in force, so that a gain excuses no loss of a guard or slice.
            others = {made.anchor: self.back.step + 1} | made.other_anchors
            made, rose = structs.replace(made, anchor=None, other_anchors=others), True
        entry = self.baseline.add(made, moves_anchor=self.resets or rose)
        return SaveResult(
            name=self.baseline.name,
            save=entry.id,
            path=os.path.relpath(entry.path),
            anchor=made.anchor is None,
            rose=rose,
            cases=len(made.ids),
            runs=made.runs,
            rate=self.rate,
            noise=self.noise,
            warnings=list(in_words(self.findings)),
        )


def draft(
    name: str,
    runs: Sequence[Data],
    files: Files,
    how: Measurement,
    load: Callable[[Mapping[str, Data], Files, Policy], Loaded],
    *,
    anchor: bool,
    with_text: bool,
) -> SaveDraft:
    """Score runs of one system as the next save of the baseline of this name."""
    baseline = Baseline.of(name.removeprefix("@"))
    _require_repeats(runs, files)
    loaded = load({f"run {n}": run for n, run in enumerate(runs, 1)}, files, how.asking())
    _require_one_system(loaded, files)
    scored, has_main = _score(loaded)
    made = pack(scored, loaded, files, baseline.next_time(), has_main=has_main, with_text=with_text)
    metric, alpha = scored.runs[0].main.metric, loaded.policy.alpha
    if baseline.entries and not anchor:
        cases, known = len(made.ids), len(baseline.entries[-1].save.ids)
        if 2 * cases < known and loaded.policy.split in (None, "all"):
            raise Refusal.of("save_too_small", f"@{baseline.name}", cases=cases, known=known)
        made = drift.with_anchors(made, baseline)
    result = SaveDraft(baseline, made, anchor, metric.rate, [*loaded.findings, *scored.findings])
    if made.scoring.metric:
        scorer = drift.SaveScorer(made.scoring.metric, metric, set(made.ids))
        own = scorer.fold(made)
        result.noise = noise.summarise(own.units, own.scores, alpha)
        result.findings += [Finding("holes", trials=own.holes)] * bool(own.holes)
        if made.anchor:
            file, step = baseline.anchor_of(baseline.entries[-1])
            back = scorer.pair(own, scorer.fold(file.save))
            if back and len(back.primary.gains):
                result.back = drift.SaveChange(back, step, alpha)
    result.findings += [Finding("edits_unseen")] * (not made.digests)
    return result


def gained_on_average(drafts: Sequence[SaveDraft], weights: Sequence[float]) -> bool:
    """Return whether the suites' weighted average is shown to be above that of their anchors."""
    backs = [(each.back, weight) for each, weight in zip(drafts, weights, strict=True) if each.back]
    if len(backs) < 2:
        return False
    evidence, steps, alphas = zip(*(back for back, _ in backs), strict=True)
    average = suites.average(evidence, [weight for _, weight in backs])
    return drift.SaveChange(average, max(steps), min(alphas)).drift().verdict == "fail"


def _require_repeats(runs: Sequence[Data], files: Files) -> None:
    if not runs:
        raise Refusal.of("nothing_to_save")
    paths = [os.path.realpath(run) for run in runs if is_path(run)]
    if twice := {path for path in paths if paths.count(path) > 1}:
        raise Refusal.of("run_given_twice.save", path=min(twice))
    if files.labels and len(runs) > 1:
        raise Refusal.of("labels_for_repeats")


def _require_one_system(loaded: Loaded, files: Files) -> None:
    first, *others = runs = list(loaded.runs.values())
    if len(models := {run.table.model for run in runs} - {None}) > 1:
        raise Refusal.of("repeats_of_several_systems", models=sorted(map(str, models)))
    if any(map(as_saved, runs)) and (others or files.cases is not None):
        raise Refusal.of("save_copied_with_changes")
    for run in others:
        if edited := SuiteChanges.of(first, run, None).edited.ids:
            case = min(edited)
            raise Refusal.of("repeats_on_other_versions", run.name, case=case, first=first.name)


def _score(loaded: Loaded) -> tuple[Scored, bool]:
    """Return the runs' scores on every case, and whether one metric is the main one.

    Every score is saved, so among several none need be chosen yet. A doubt is saved even if it was
    accepted, since each comparison answers for what it accepts.
    """
    runs, policy = list(loaded.runs.values()), replace(loaded.policy, accept=(), trust_holes=False)
    numbered = (run for run in runs if "trial" in run.rows.columns and not run.table.aggregate)
    if policy.trials is None and any(run.rows["id"].is_duplicated().any() for run in numbered):
        policy = replace(policy, trials="mean")
    by_role = loaded.runs if len(runs) > 1 else {"baseline": runs[0]}  # Labels name this role.
    try:
        scored, has_main = score_runs(by_role, loaded, policy), True
    except Refusal as refusal:
        if refusal.code != "several_metrics" or not runs[0].metrics():
            raise
        policy = replace(policy, metric=next(iter(runs[0].metrics())))
        scored, has_main = score_runs(by_role, loaded, policy), False
    return _with_lasting_doubts(scored.whole or scored, policy), has_main


def _with_lasting_doubts(scored: Scored, policy: Policy) -> Scored:
    """Return scored repeats with only the doubts that hold against any candidate as findings.

    Most doubts about a pair of repeats are about their difference. Each comparison finds its own.
    """
    rows, of_rows = list(scored.doubtful), [each.finding for each in scored.doubtful]
    if len(scored.runs) > 1:
        rows = []
        for own in scored.runs:
            alone = replace(scored.aligned, arms=(own.run,))
            found = diagnostics.after_scoring(alone, [own], policy)
            rows += [each for each in found if isinstance(each, DoubtfulRows)]
    whole = (each for each in scored.findings if each.kind == "doubt" and each not in of_rows)
    kept = (each for each in whole if each.key != "in_pair" or each.code == "ruler_unclear")
    return replace(scored, findings=(*kept, *(each.finding for each in rows)), doubtful=(*rows,))
