"""Making a saved report again, and naming what differs."""

import msgspec
from msgspec import Struct

from heldout import _version, render
from heldout.commands.api import run_comparison
from heldout.commands.baselines import reference
from heldout.commands.report import with_verdict
from heldout.commands.verify import differences, look_check
from heldout.commands.verify.differences import Difference
from heldout.cycle.record.project import Project
from heldout.cycle.screen import corpus
from heldout.cycle.screen.corpus import KeyFile
from heldout.cycle.screen.withheld import SideSealed
from heldout.model.errors import Refusal
from heldout.model.files import Files
from heldout.model.findings import Findings, Note
from heldout.model.policy import Policy
from heldout.render import schema


class Verification(Struct, frozen=True):
    """An older evaluator's report is never `verified`, even if it has no `differences`."""

    report: str
    verified: bool
    differences: list[Difference]
    warnings: list[Note]


def verify(
    path: str,
    baseline: str | None = None,
    candidate: str | None = None,
    *,
    work: str | None = None,
    cases: str | None = None,
    key: KeyFile = None,
) -> Verification:
    """A report of `run` needs only its work folder, which may stand in the baseline's place."""
    document = schema.document(path)
    saved = with_verdict(schema.result_of(document, path), path)
    if "eval_run" in saved.inputs:
        raise Refusal(
            "this report is a replay's", "Run heldout replay again, and compare the ids.", path
        )
    if saved.cycle is None:
        corpus.require_no_key(key)
    elif cases is not None:
        raise Refusal("a gate's cases are the sealed ones", "Leave out --cases.", path)
    try:
        if saved.run is not None and saved.cycle is None:
            if candidate is not None or (work and baseline):
                remedy = "Give only its work folder, with --work."
                raise Refusal("this report is a run's, whose batches are its results", remedy, path)
            found = differences.between(saved, document, _run(saved, path, work or baseline, cases))
        elif saved.cycle and not saved.inputs and baseline is None:
            raise Refusal(
                "the gate ran both systems itself and kept no result, so there is none to "
                "recompute this from",
                "Check its receipt with --signer KEY.pub. `heldout status` lists the looks.",
                path,
            )
        elif baseline is None or candidate is None or work is not None:
            raise Refusal(
                "recomputing a report takes both of its runs",
                "Give the baseline and the candidate or, to check its receipt, only --signer "
                "KEY.pub.",
                path,
            )
        elif saved.cycle is None:
            made = _comparison(saved, path, baseline, candidate, cases)
            found = differences.between(saved, document, made)
        else:
            project = Project.find([path, baseline, candidate])
            found = look_check.of_look(project, saved, document, baseline, candidate, key)
    except SideSealed as sealed:
        raise Refusal(
            f"it covers cases that the seal in {sealed.where} now holds out, so it cannot be "
            "recomputed",
            "Check its receipt with --signer KEY.pub, or compare again on the optimize side.",
            path,
        ) from None
    if not differences.is_older(saved):
        return Verification(saved.id, not found, found, [])
    message = (
        f"It names revision {saved.evaluator.revision} of the evaluator, and this is "
        f"{_version.EVALUATOR_REVISION}. So only its verdict and figures were compared: its id and "
        "its wording cannot be confirmed."
    )
    if found:
        message += " The method may have changed since, or the report was edited."
    return Verification(saved.id, False, found, [Note("older_evaluator", message)])


def _comparison(
    saved: Findings, path: str, baseline: str, candidate: str, cases: str | None
) -> Findings:
    """The loader applies any seal, so an edited report can ask for nothing that compare cannot."""
    runs = (
        reference.pinned(baseline, saved.saves.get("baseline")),
        reference.pinned(candidate, saved.saves.get("candidate")),
    )
    files, policy = _files(saved, path, cases), Policy.of(saved.policy)
    return run_comparison(*runs, files, policy, with_text=_has_text(saved))


def _run(saved: Findings, path: str, work: str | None, cases: str | None) -> Findings:
    from heldout.commands.run.remake import remade

    inputs = dict(saved.inputs)
    if isinstance(against := inputs.get("baseline"), str):
        inputs["baseline"] = reference.pinned(against, saved.saves.get("baseline"))
    pinned = msgspec.structs.replace(saved, inputs=inputs)
    made = remade(pinned, work, _files(saved, path, cases), with_text=_has_text(saved))
    return msgspec.structs.replace(made, inputs=saved.inputs)


def _has_text(saved: Findings) -> bool:
    return render.without_text(saved) != saved


def _files(saved: Findings, path: str, cases: str | None) -> Files:
    named = {name: saved.inputs.get(name) for name in Files.__dataclass_fields__}
    named["cases"] = cases or named["cases"]
    try:
        return msgspec.convert({k: v for k, v in named.items() if v is not None}, Files)
    except msgspec.ValidationError:
        remedy = "Only a report whose labels came from files can be made again."
        raise Refusal("it does not name all of its inputs", remedy, path) from None
