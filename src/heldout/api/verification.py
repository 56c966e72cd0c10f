"""Making a saved report again, and naming what differs."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import msgspec
from msgspec import Struct

from heldout import _version
from heldout import report as render
from heldout.api import loader
from heldout.api.functions import run_comparison
from heldout.baselines import reference
from heldout.core import wording
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files
from heldout.core.policy import Policy
from heldout.core.report import Note, ReportData, in_words
from heldout.holdout import corpus, screening
from heldout.holdout.corpus import KeyFile
from heldout.holdout.filter import SideSealed
from heldout.holdout.project import Project
from heldout.holdout.recorded_look import RecordedLook
from heldout.holdout.state import Look, State
from heldout.holdout.submission import Submission
from heldout.report import schema
from heldout.report.objects import with_verdict
from heldout.runner.job import remade

_MOST = 40
_CLIP = 80
# What another revision of the evaluator words, lists or names in its own way.
_OWN_TO_A_REVISION = (
    *("id", "evaluator", "reasons", "warnings", "method"),
    *("changes", "guard_cases", "more_changes", "hotspots"),
)


class Difference(Struct, frozen=True):
    field: str
    message: str

    @classmethod
    def of(cls, field: str, key: str, **params: Any) -> Self:
        return cls(field, Finding(key, **params).message)


def is_older(report: ReportData) -> bool:
    return 1 <= report.evaluator.revision < _version.EVALUATOR_REVISION


def between(saved: ReportData, document: Any, made: ReportData) -> list[Difference]:
    """Return what differs. `document` is the saved JSON, which shows what the report lacks."""
    first, second = (json.loads(render.as_json(each)) for each in (saved, made))
    document = dict(document)
    for report in (each for each in (first, second, document) if "warnings" in each):
        # How old a save is depends on when one asks.
        report["warnings"] = [each for each in report["warnings"] if each["code"] != "save_behind"]
    for report in (first, second):
        del report["inputs"], report["provenance"]
        if report["grader"] and report["grader"]["kind"] == "recorded":
            del report["grader"]["name"]  # It names the runs' formats.
    return list(_walk("", first, second, document, is_older(saved)))[:_MOST]


def _walk(field: str, saved: Any, made: Any, document: Any, older: bool) -> Iterator[Difference]:
    """An `older` report is held only to the verdicts and figures that it has."""
    if isinstance(saved, dict) and isinstance(made, dict):
        for key in saved | made:
            inner = f"{field}.{key}".lstrip(".")
            is_guess = field.startswith("other_metrics") and key == "lower_is_better"  # By a name.
            if older and (key in _OWN_TO_A_REVISION or is_guess or key not in document):
                continue
            if key in document:
                yield from _walk(inner, saved.get(key), made.get(key), document[key], older)
            elif key in made:
                yield Difference.of(inner, "differs.missing", made=_clip(made[key]))
    elif isinstance(saved, list) and isinstance(made, list):
        if len(saved) != len(made):
            yield Difference.of(field, "differs.length", saved=len(saved), made=len(made))
            return
        for n, entries in enumerate(zip(saved, made, document, strict=True)):
            yield from _walk(f"{field}[{n}]", *entries, older)
    elif not _same(field, saved, made):
        yield Difference.of(field, "differs.value", saved=_clip(saved), made=_clip(made))


def _clip(value: Any) -> str:
    return json.dumps(value)[:_CLIP]


def _same(field: str, saved: Any, made: Any) -> bool:
    """Last digits depend on the maths library, and an interval's ends on the search for them."""
    if isinstance(saved, float) and isinstance(made, float):
        return math.isclose(saved, made, abs_tol=1e-9 * field.endswith(("lower", "upper")))
    return bool(saved == made)


def of_look(
    project: Project, saved: ReportData, document: Any, runs: tuple[str, ...], key: KeyFile
) -> list[Difference]:
    """Only the runs that a look records are ever evaluated, and only under its own plan.

    Without `runs`, they are those that the gate made and kept.
    """
    state = project.sealed()
    if saved.lasting and saved.lasting.screened_out:
        return _of_screen(project, state, saved, document, *runs)
    for place, look in state.all_looks.items():
        if not _is_of(saved, look):
            continue
        recorded = RecordedLook(project, state, place, key)
        given = Submission.read(project, recorded.then, *runs) if runs else recorded.kept()
        if others := recorded.differing(given):
            return [Difference.of(name, "differs.input") for name in others]
        if recorded.is_older and not look.closed:
            return between(saved, document, recorded.report(given))
        made = recorded.recompute(given, same_verdict=look.report != saved.id)
        if not look.closed and made.verdict != look.verdict:
            return [Difference.of("verdict", "differs.open_look")]
        return between(saved, document, made)
    return [Difference.of("id", "differs.no_look")]


def _is_of(saved: ReportData, look: Look) -> bool:
    """An older evaluator's closing look has another id when its report is made again."""
    assert saved.cycle is not None
    same_look = (look.cycle, look.look) == (saved.cycle.name, saved.cycle.look)
    is_remade = look.closed and look.evaluator < saved.evaluator.revision
    return look.report == saved.id or (same_look and is_remade)


def _of_screen(
    project: Project, state: State, saved: ReportData, document: Any, baseline: str, candidate: str
) -> list[Difference]:
    """A screen leaves no entry, so find the state that its report names."""
    assert saved.cycle is not None
    named = saved.cycle.plan_digest, saved.cycle.seal_digest, saved.cycle.look
    for place in range(len(state.entries), 0, -1):
        then = state.before(place)
        if (
            then.sealing.plan_digest,
            then.sealing.seal,
            then.used,
        ) == named and then.plan.lasting:
            given = Submission.read(project, then, baseline, candidate)
            made = screening.screened_out(then, corpus.open_side(project, then), given)
            if made is None:
                return [Difference.of("lasting", "differs.not_screened_out")]
            return between(saved, document, made)
    return [Difference.of("cycle", "differs.no_state")]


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
    """Recompute a saved report. One of `run` takes its work folder in the baseline's place."""
    document = schema.document(path)
    saved = with_verdict(schema.result_of(document, path), path)
    if "eval_run" in saved.inputs:
        raise Refusal.of("verify_replay", path)
    if saved.suites:
        raise Refusal.of("verify_suites", path)
    if saved.cycle is None:
        corpus.require_no_key(key)
    elif cases is not None:
        raise Refusal.of("verify_gate_cases", path)

    def recompute() -> list[Difference]:
        if saved.run is not None and saved.cycle is None:
            if candidate is not None or (work and baseline):
                raise Refusal.of("verify_run_batches", path)
            return between(saved, document, _run(saved, path, work or baseline, cases))
        if saved.cycle and not saved.inputs and baseline is None:
            if saved.lasting and saved.lasting.screened_out:
                raise Refusal.of("verify_gate_run", path)
            return of_look(Project.find([path]), saved, document, (), key)
        if saved.race and work is None:
            return between(saved, document, _race(saved, path, baseline, candidate, cases))
        if baseline is None or candidate is None or work is not None:
            raise Refusal.of("verify_needs_runs", path)
        if saved.cycle is None:
            return between(saved, document, _comparison(saved, path, baseline, candidate, cases))
        project = Project.find([path, baseline, candidate])
        return of_look(project, saved, document, (baseline, candidate), key)

    try:
        found = _in_closest_spelling(recompute)
    except SideSealed as sealed:
        raise Refusal.of("verify_now_sealed", path, seal=sealed.where) from None
    if not is_older(saved):
        return Verification(saved.id, not found, found, [])
    note = Finding(
        "older_evaluator",
        saved=saved.evaluator.revision,
        current=_version.EVALUATOR_REVISION,
        explanation=Finding("differs.older") if found else None,
    )
    return Verification(saved.id, False, found, list(in_words([note])))


def _in_closest_spelling(recompute: Callable[[], list[Difference]]) -> list[Difference]:
    """Return the fewest differences: a report spells options as its maker did, not as we do."""
    found = recompute()
    for spelling in (wording.as_flag, wording.as_keyword, wording.as_key):
        fields = [difference.field for difference in found]
        if "id" in fields or not any(field.endswith(".message") for field in fields):
            break
        if spelling is not wording.current_spelling():
            with wording.spelling_options(spelling):
                found = min(found, recompute(), key=len)
    return found


def _comparison(
    saved: ReportData, path: str, baseline: str, candidate: str, cases: str | None
) -> ReportData:
    """The loader applies any seal, so an edited report can ask for nothing that compare cannot."""
    runs = (
        reference.pinned(baseline, saved.saves.get("baseline")),
        reference.pinned(candidate, saved.saves.get("candidate")),
    )
    files, policy = _files(saved, path, cases), Policy.stored(saved.policy)
    return run_comparison(*runs, files, policy, with_text=_has_text(saved))


def _race(
    saved: ReportData, path: str, baseline: str | None, leader: str | None, cases: str | None
) -> ReportData:
    """The runs are where the report names them, unless the baseline or the leader is given."""
    assert saved.race is not None
    paths = saved.inputs.get("candidates") or ()
    runs = {each.name: run for each, run in zip(saved.race.candidates, paths, strict=False)}
    if leader is not None and leader not in paths:
        runs[saved.race.leader] = leader
    baseline = baseline or saved.inputs.get("baseline")
    if not (runs and isinstance(baseline, str) and all(isinstance(r, str) for r in runs.values())):
        raise Refusal.of("verify_inputs_unnamed", path)
    stored = reference.pinned(baseline, saved.saves.get("baseline"))
    files, policy = _files(saved, path, cases), Policy.stored(saved.policy)
    return run_comparison(stored, runs, files, policy, with_text=_has_text(saved))


def _run(saved: ReportData, path: str, work: str | None, cases: str | None) -> ReportData:
    inputs = dict(saved.inputs)
    if isinstance(against := inputs.get("baseline"), str):
        inputs["baseline"] = reference.pinned(against, saved.saves.get("baseline"))
    pinned = msgspec.structs.replace(saved, inputs=inputs)
    made = remade(pinned, work, _files(saved, path, cases), loader, with_text=_has_text(saved))
    return msgspec.structs.replace(made, inputs=saved.inputs)


def _has_text(saved: ReportData) -> bool:
    return render.without_text(saved) != saved


def _files(saved: ReportData, path: str, cases: str | None) -> Files:
    named = {name: saved.inputs.get(name) for name in Files.__dataclass_fields__}
    named["cases"] = cases or named["cases"]
    try:
        return msgspec.convert({k: v for k, v in named.items() if v is not None}, Files)
    except msgspec.ValidationError:
        raise Refusal.of("verify_inputs_unnamed", path) from None
