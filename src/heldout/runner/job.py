"""A run from its request to its report, in a new or a resumed work folder, or in none."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files, RunOptions
from heldout.core.policy import Policy, UndirectedPolicy
from heldout.core.report import ReportData
from heldout.engine import race
from heldout.engine.power import USUAL_DISCORDANT, LikelyRun, Spread, likely_run
from heldout.readers import Data, columns, is_path
from heldout.report.objects import Report, named_inputs
from heldout.runner import reporting, resuming
from heldout.runner.arms import FIRST, SystemRun, batches
from heldout.runner.command import Command
from heldout.runner.confirm import confirm_broken
from heldout.runner.function import Caller
from heldout.runner.order import Loader, Order, Workload, digest
from heldout.runner.session import Schedule, Session
from heldout.runner.systems import Checkout, System, edited, identity, names
from heldout.runner.work import Manifest, Work

_GAINS = (0.0, 0.05, 0.1)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A run that is asked for.

    Attributes:
        systems: The candidates, under their `candidate_roles`, and the baseline. With a stored run
            `against`, that one is optional, and is run only on what the stored run lacks.
        names: For a race, each candidate's name by its role.
        outputs: The files that the report goes to, which are no part of any system.
    """

    systems: Mapping[str, System | None]
    against: Data | None
    files: Files
    policy: Policy
    how: RunOptions
    loader: Loader
    with_text: bool = False
    outputs: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)

    @property
    def candidates(self) -> list[str]:
        return [role for role in self.systems if role != "baseline"]

    def workload(self) -> Workload:
        if len(self.candidates) > 1:
            unfit = {
                name: getattr(self.how, name) for name in ("reserve", "top_up", "confirm_broken")
            }
            race.require_fit(self.policy, self.files, **unfit)
        workload = Workload.read(
            self.loader,
            self.against,
            self.files,
            self.policy,
            self.with_text,
            runs_baseline="baseline" in self.systems,
        )
        for system in self.systems.values():
            if isinstance(system, Command):
                system.check(workload.cases["id"].to_list())
        return workload

    def arms(
        self, workload: Workload, work: Work | None, commit: str | None = None
    ) -> list[SystemRun]:
        reading = workload.reading
        if reading.id_field == columns.POSITION:  # A position in a batch is not one in the suite.
            reading = replace(reading, id_field=None)
        read = self.loader.batch_reader(self.files.cases, reading, workload.policy)
        own = (self.how.work, self.against, *self.files.paths, *self.outputs)
        checkout = (
            Checkout(commit, [str(each) for each in own if is_path(each)]) if commit else None
        )
        arms = [
            SystemRun(role, system, read, work, checkout) for role, system in self.systems.items()
        ]
        for arm in arms:
            arm.gaps = workload.gaps if arm.role == "baseline" else None
            arm.restore()
        return arms

    def run(self, caller: Caller) -> Report:
        workload, how = self.workload(), self.how
        if how.work is None:
            session = Session(workload, self.arms(workload, None), how, caller)
            return self.conclude(session, resuming.draw_seed(how), None, self._named(workload))
        work = Work(Path(how.work))
        systems = {role: identity(system) for role, system in self.systems.items() if system}
        with work.held():
            found = work.manifest()
            if found and isinstance(Policy.stored(found.policy), UndirectedPolicy):
                workload = replace(self, policy=UndirectedPolicy.like(self.policy)).workload()
            manifest = resuming.admit(work, found, workload, systems, self.names, how)
            session = Session(workload, [], how, caller)
            judged = found is not None and not found.unjudged and work.has_batches()
            try:
                session.arms = self.arms(workload, work, manifest.commit)
                return self._continue(session, work, manifest, judged)
            except Refusal:
                if not how.top_up:
                    unread = session.looking or bool(found and found.unread and not session.looked)
                    state = {"unjudged": not (judged or session.looked), "unread": unread}
                    work.record(structs.replace(manifest, **state))
                raise

    def _continue(self, session: Session, work: Work, manifest: Manifest, judged: bool) -> Report:
        kept = batches(session.arms)
        changed = {arm.role: edited(arm.used(), arm.tracked(), kept) for arm in session.arms}
        for arm in session.arms:
            if changed[arm.role] and not judged:  # It was put right before the first look.
                work.forget(arm.role)
                arm.results.clear()
        if batches(session.arms):
            progress.say(
                lambda: Finding("reusing_batches", folder=self.how.work).message, lasting=True
            )
        if self.how.top_up:
            if manifest.top_up is None:
                _require_insufficient(session, manifest)
            resuming.begin_top_up(work, manifest, session.workload)
        named = self._named(session.workload, work)
        report = self.conclude(session, manifest.seed, manifest, named)
        if judged and batches(session.arms) == kept and (stale := set().union(*changed.values())):
            raise Refusal.of("system_changed", str(work.path), stale=sorted(stale))
        return report

    def conclude(
        self, session: Session, seed: int, manifest: Manifest | None, named: dict[str, Any]
    ) -> Report:
        order, rounds = Order.of(session.workload, seed), list(FIRST)
        if manifest is not None and self.how.top_up and len(order.ids) == len(manifest.ids):
            rounds += [str(2 + n) for n in range(manifest.fixed.reserve_trials)]
        how = replace(self.how, batches=manifest.fixed.batches) if manifest else self.how
        looks = order.looks(session.workload.policy, how, len(self.candidates))
        outcome = session.run_race(Schedule(order, looks, rounds, self.candidates))
        checkpoint, reruns = outcome.heat, None
        if self.how.confirm_broken and checkpoint.stopped != "budget":
            checkpoint, reruns = confirm_broken(session, checkpoint)
        if looks.candidates > 1:
            checkpoint = replace(checkpoint, decision=race.without_fail(checkpoint.decision))
        shown = names(self.systems) | dict(self.names)
        entrants = reporting.entrants(session, checkpoint, outcome.gave_way, self.names)
        return reporting.make_report(
            session, checkpoint, seed, reruns, named, shown, entrants, self.with_text
        )

    def _named(self, workload: Workload, work: Work | None = None) -> dict[str, Any]:
        """Return the report's `inputs`. Cases that were given in memory are saved, for `verify`."""
        named = named_inputs(self.against, None, self.files) | {"work": self.how.work}
        if work is not None and not is_path(self.files.cases):
            records = [{"id": case, **record} for case, record in workload.records.items()]
            path = work.path / f"cases-{digest(records)[:12]}.jsonl"
            work.write(path, msgspec.json.Encoder(enc_hook=str).encode_lines(records))
            named["cases"] = str(path)
        return named


def _require_insufficient(session: Session, manifest: Manifest) -> None:
    """Refuse a top-up unless the first run, decided again from its batches, is insufficient."""
    how = resuming.first_options(session.how, manifest)
    order = Order.of(session.workload, manifest.seed, manifest.ids)
    first = replace(session, how=how, caller=None)
    with progress.hearing(None):
        verdict = first.run_batches(
            Schedule(order, order.looks(first.workload.policy, how))
        ).decision.verdict
    if verdict != "insufficient":
        raise Refusal.of("top_up_after_verdict", how.work, verdict=verdict)


def remade(
    saved: ReportData, folder: str | None, files: Files, loader: Loader, *, with_text: bool
) -> ReportData:
    """Return a run's report, made again from its work folder.

    The question, the order and the levels are the folder's, whatever the report says of them. Only
    the accepted doubts are the report's, since those may differ between two starts.
    """
    assert saved.run is not None
    folder = folder or saved.inputs.get("work")
    work = Work(Path(str(folder)))
    if not folder or (manifest := work.manifest()) is None:
        raise Refusal.of("work_folder_missing", folder)
    against = saved.inputs.get("baseline")
    if ("stored baseline" in manifest.digests) != (against is not None):
        raise Refusal.of("work_folder_other_baseline", folder)
    how = RunOptions(
        work=folder,
        top_up=saved.run.topped_up and manifest.top_up is not None,
        confirm_broken=saved.run.reruns is not None,
        **structs.asdict(manifest.fixed),
    )
    job = Job(
        systems=dict.fromkeys(manifest.arms),
        against=against,
        files=files,
        policy=Policy.stored(manifest.policy | {"accept": saved.policy.get("accept", ())}),
        how=how,
        loader=loader,
        with_text=with_text,
        names=manifest.names,
    )
    workload = job.workload()
    resuming.require_same_files(manifest, workload, how)
    cases_run = (each.cases_run for each in saved.race.candidates) if saved.race else ()
    reach = dict(zip(job.candidates, cases_run, strict=False))
    session = Session(workload, job.arms(workload, work), how, None, saved.run, reach)
    return job.conclude(session, manifest.seed, manifest, saved.inputs)


class Preview(Struct, frozen=True, kw_only=True):
    """`likely` is for yes/no scores that differ on the share `discordant` of independent cases."""

    commands: dict[str, str]
    order_seed: int
    cases_total: int
    batches: list[int]
    one_look: str | None
    discordant: float = USUAL_DISCORDANT
    likely: list[LikelyRun]


def preview(job: Job) -> Preview:
    """Return what a run would do. Nothing is started or written."""
    workload, folder = job.workload(), Path(job.how.work or "WORK")
    kept = Work(folder).manifest() if job.how.work else None
    seed = kept.seed if kept else resuming.draw_seed(job.how)
    order = Order.of(workload, seed)
    looks, total = order.looks(workload.policy, job.how, len(job.candidates)), len(order.ids)
    policy = workload.policy
    reasons = [
        looks.one_look,
        *(Finding("one_look.metric", metric=name) for name in policy.pooled),
        *(Finding("one_look.limit", kind=each.kind, metric=each.metric) for each in policy.limits),
        Finding("one_look.option", option="trusted") if job.files.trusted else None,
    ]
    one_look = next((reason.message for reason in reasons if reason), None)
    spread = Spread(
        source="assumed", discordant=USUAL_DISCORDANT, cluster_size=total / len(order.ends)
    )
    likely = (likely_run(gain, total, spread, policy, job.how.batches) for gain in _GAINS)
    return Preview(
        commands={
            role: shlex.join(system.filled(order.first(looks.sizes[0]), folder / role / "001"))
            for role, system in job.systems.items()
            if isinstance(system, Command)
        },
        order_seed=seed,
        cases_total=total,
        batches=[order.ends[size - 1] for size in looks.sizes],
        one_look=one_look,
        likely=[] if one_look or looks.candidates > 1 else list(filter(None, likely)),
    )
