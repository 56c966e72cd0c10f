"""A run from its request to its report, in a new or a resumed work folder, or in none."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from heldout.core import progress
from heldout.core.findings import Refusal
from heldout.core.options import Files, RunOptions
from heldout.core.policy import Policy
from heldout.core.report import ReportData
from heldout.engine.power import USUAL_DISCORDANT, LikelyRun, Spread, likely_run
from heldout.readers import Data, columns, is_path
from heldout.report.objects import Report, named_inputs
from heldout.runner import account
from heldout.runner import work as admission
from heldout.runner.arms import SystemRun, batches
from heldout.runner.command import Command
from heldout.runner.function import Caller
from heldout.runner.order import Loader, Material, Order, digest
from heldout.runner.session import FIRST, Session, Stage, confirmed
from heldout.runner.systems import System, edited, identity
from heldout.runner.work import Manifest, Work

_REUSING = "Reusing the batches in {}. If either system has changed since, use a new folder."


@dataclass(frozen=True, kw_only=True)
class Job:
    """`systems` has the candidate and, unless there is a stored run `against`, the baseline."""

    systems: Mapping[str, System | None]
    against: Data | None
    files: Files
    policy: Policy
    how: RunOptions
    loader: Loader
    with_text: bool = False

    def material(self) -> Material:
        material = Material.read(self.loader, self.against, self.files, self.policy, self.with_text)
        for system in self.systems.values():
            if isinstance(system, Command):
                system.check(material.cases["id"].to_list())
        return material

    def arms(self, material: Material, work: Work | None) -> list[SystemRun]:
        reading = material.reading
        if reading.id_field == columns.POSITION:  # A position in a batch is not one in the suite.
            reading = replace(reading, id_field=None)
        read = self.loader.batch_reader(self.files.cases, reading, material.policy)
        arms = [SystemRun(role, system, read, work) for role, system in self.systems.items()]
        for arm in arms:
            arm.restore()
        return arms

    def run(self, caller: Caller) -> Report:
        material, how = self.material(), self.how
        if how.work is None:
            session = Session(material, self.arms(material, None), how, caller)
            return self.conclude(session, admission.draw_seed(how), None, self._named(material))
        work = Work(Path(how.work))
        systems = {role: identity(system) for role, system in self.systems.items() if system}
        with work.held():
            found = work.manifest()
            manifest = admission.admitted(work, found, material, systems, how)
            session = Session(material, [], how, caller)
            judged = found is not None and not found.unjudged and work.has_batches()
            try:
                session.arms = self.arms(material, work)
                return self._continue(session, work, manifest, judged)
            except Refusal:
                if not how.top_up:
                    unread = session.looking or bool(found and found.unread and not session.looked)
                    state = {"unjudged": not (judged or session.looked), "unread": unread}
                    work.record(msgspec.structs.replace(manifest, **state))
                raise

    def _continue(self, session: Session, work: Work, manifest: Manifest, judged: bool) -> Report:
        kept = batches(session.arms)
        changed = {arm.role: edited(arm.used(), kept) for arm in session.arms}
        for arm in session.arms:
            if changed[arm.role] and not judged:  # It was put right before the first look.
                work.forget(arm.role)
                arm.parts.clear()
        if batches(session.arms):
            progress.say(lambda: _REUSING.format(self.how.work), lasting=True)
        if self.how.top_up:
            if manifest.top_up is None:
                _require_insufficient(session, manifest)
            admission.begin_top_up(work, manifest, session.material)
        named = self._named(session.material, work)
        report = self.conclude(session, manifest.seed, manifest, named)
        if judged and batches(session.arms) == kept and (stale := set().union(*changed.values())):
            raise Refusal.of("system_changed", str(work.path), stale=sorted(stale))
        return report

    def conclude(
        self, session: Session, seed: int, manifest: Manifest | None, named: dict[str, Any]
    ) -> Report:
        order, rounds = Order.of(session.material, seed), list(FIRST)
        if manifest is not None and self.how.top_up and len(order.ids) == len(manifest.ids):
            rounds += [str(2 + n) for n in range(manifest.fixed.reserve_trials)]
        how = replace(self.how, batches=manifest.fixed.batches) if manifest else self.how
        reached = session.play(Stage(order, order.looks(session.material.policy, how), rounds))
        reruns = None
        if self.how.confirm_broken and reached.stopped != "budget":
            reached, reruns = confirmed(session, reached)
        return account.report(session, reached, seed, reruns, named, self.with_text)

    def _named(self, material: Material, work: Work | None = None) -> dict[str, Any]:
        """The report's `inputs`. Cases that were given in memory are saved, for `verify`."""
        named = named_inputs(self.against, None, self.files) | {"work": self.how.work}
        if work is not None and not is_path(self.files.cases):
            records = [{"id": case, **record} for case, record in material.records.items()]
            path = work.path / f"cases-{digest(records)[:12]}.jsonl"
            work.write(path, msgspec.json.Encoder(enc_hook=str).encode_lines(records))
            named["cases"] = str(path)
        return named


def _require_insufficient(session: Session, manifest: Manifest) -> None:
    """The first run is judged again from its batches, so that no stored verdict is believed."""
    how = admission.as_begun(session.how, manifest)
    order = Order.of(session.material, manifest.seed, manifest.ids)
    first = replace(session, how=how, caller=None)
    with progress.hearing(None):
        verdict = first.play(Stage(order, order.looks(first.material.policy, how))).decision.verdict
    if verdict != "insufficient":
        raise Refusal.of("top_up_after_verdict", how.work, verdict=verdict)


def remade(
    saved: ReportData, folder: str | None, files: Files, loader: Loader, *, with_text: bool
) -> ReportData:
    """The question, the order and the levels are the folder's, whatever the report says of them."""
    assert saved.run is not None
    folder = folder or saved.inputs.get("work")
    work = Work(Path(str(folder)))
    if not folder or (manifest := work.manifest()) is None:
        raise Refusal.of("work_folder_missing", folder)
    against = saved.inputs.get("baseline")
    if ("baseline" in manifest.arms) == (against is not None):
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
        policy=Policy.of(manifest.policy),
        how=how,
        loader=loader,
        with_text=with_text,
    )
    material = job.material()
    admission.require_material(manifest, material, how)
    session = Session(material, job.arms(material, work), how, None, until=saved.run)
    return job.conclude(session, manifest.seed, manifest, saved.inputs)


_GAINS = (0.0, 0.05, 0.1)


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
    """Nothing is started or written."""
    material, folder = job.material(), Path(job.how.work or "WORK")
    kept = Work(folder).manifest() if job.how.work else None
    seed = kept.seed if kept else admission.draw_seed(job.how)
    order = Order.of(material, seed)
    looks, total = order.looks(material.policy, job.how), len(order.ids)
    policy = material.policy
    limit = "a floor or ceiling" if policy.limits else "--trusted" if job.files.trusted else None
    whole = looks.whole or next(iter(policy.pooled), limit)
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
        one_look=whole,
        likely=[] if whole else list(filter(None, likely)),
    )
