"""A run's report, made again from its work folder without running anything."""

from pathlib import Path

from msgspec import structs

from heldout.commands.run import admission
from heldout.commands.run.job import Job
from heldout.commands.run.session import Session
from heldout.commands.run.work import Work
from heldout.model.errors import Refusal
from heldout.model.files import Files
from heldout.model.findings import Findings
from heldout.model.policy import Policy
from heldout.model.runs import Running


def remade(saved: Findings, folder: str | None, files: Files, *, with_text: bool) -> Findings:
    """The question, the order and the levels are the folder's, whatever the report says of them."""
    assert saved.run is not None
    folder = folder or saved.inputs.get("work")
    work = Work(Path(str(folder)))
    if not folder or (manifest := work.manifest()) is None:
        problem = "a run's report is verified from its work folder, and none was found"
        remedy = (
            "Give the folder that the run had as --work. If it had none, run it again with one."
        )
        raise Refusal(problem, remedy, folder)
    against = saved.inputs.get("baseline")
    if ("baseline" in manifest.arms) == (against is not None):
        raise Refusal("the report does not name this run's baseline", "Check --work.", folder)
    how = Running(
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
        with_text=with_text,
    )
    material = job.material()
    admission.require_material(manifest, material, how)
    session = Session(material, job.arms(material, work), how, None, until=saved.run)
    return job.conclude(session, manifest.seed, manifest, saved.inputs)
