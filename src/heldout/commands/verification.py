"""Making a saved report again, and naming what differs."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from heldout import render
from heldout.commands.api import run_comparison
from heldout.commands.report import Report
from heldout.cycle.look import gate
from heldout.cycle.look.submission import Submission
from heldout.cycle.record import events
from heldout.cycle.record.project import Project
from heldout.cycle.screen import corpus
from heldout.cycle.screen.corpus import KeyFile
from heldout.model.errors import Refusal
from heldout.model.files import Files
from heldout.model.findings import Findings
from heldout.model.policy import Policy

_MOST = 40
_CLIP = 80


class Difference(Struct, frozen=True):
    field: str
    message: str


class Verification(Struct, frozen=True):
    report: str
    verified: bool
    differences: list[Difference]


def verify(
    path: str, baseline: str, candidate: str, *, cases: str | None = None, key: KeyFile = None
) -> Verification:
    saved = Report.load(path)
    if "eval_run" in saved.inputs:
        raise Refusal(
            "this report is a replay's", "Run heldout replay again, and compare the ids.", path
        )
    if saved.cycle is None:
        corpus.require_no_key(key)
        found = _compared(saved, _comparison(saved, path, baseline, candidate, cases))
    elif cases is not None:
        raise Refusal("a gate's cases are the sealed ones", "Leave out --cases.", path)
    else:
        found = _of_look(Project.find([path, baseline, candidate]), saved, baseline, candidate, key)
    return Verification(saved.id, not found, found)


def _comparison(
    saved: Findings, path: str, baseline: str, candidate: str, cases: str | None
) -> Findings:
    """The loader applies any seal, so an edited report can ask for nothing that compare cannot."""
    named = {name: saved.inputs.get(name) for name in Files.__dataclass_fields__}
    named["cases"] = cases or named["cases"]
    try:
        files = msgspec.convert({k: v for k, v in named.items() if v is not None}, Files)
    except msgspec.ValidationError:
        remedy = "Only a report whose labels came from files can be made again."
        raise Refusal("it does not name all of its inputs", remedy, path) from None
    with_text = render.without_text(saved).changes != saved.changes
    return run_comparison(baseline, candidate, files, Policy.of(saved.policy), with_text=with_text)


def _of_look(
    project: Project, saved: Findings, baseline: str, candidate: str, key: KeyFile
) -> list[Difference]:
    """Only the runs that a look records are ever evaluated, and only under its own plan."""
    state = project.sealed()
    for place, look in enumerate(map(events.of, state.entries)):
        if not isinstance(look, events.Look) or look.report != saved.id:
            continue
        then = gate.state_of_look(state, place)
        given = Submission.read(project, then, baseline, candidate)
        secret = then.seal.vault and corpus.open_vault(project, then.seal.vault, key)[0]
        others = [
            Difference(name, "not what this look judged, so nothing was computed")
            for name, digest in given.digests(secret).items()
            if digest != look.inputs[name]
        ]
        return others or _compared(saved, gate.recompute(project, state, place, given, key))
    return [Difference("id", "the ledger records no look with this report")]


def _compared(saved: Findings, made: Findings) -> list[Difference]:
    first, second = (json.loads(render.as_json(each)) | {"inputs": None} for each in (saved, made))
    return list(_differences("", first, second))[:_MOST]


def _differences(field: str, saved: Any, made: Any) -> Iterator[Difference]:
    if isinstance(saved, dict) and isinstance(made, dict):
        for key in saved | made:
            yield from _differences(f"{field}.{key}".lstrip("."), saved.get(key), made.get(key))
    elif isinstance(saved, list) and isinstance(made, list):
        if len(saved) != len(made):
            yield Difference(field, f"saved {len(saved):,} entries, recomputed {len(made):,}")
            return
        for n, pair in enumerate(zip(saved, made, strict=True)):
            yield from _differences(f"{field}[{n}]", *pair)
    elif not _same(saved, made):
        before, after = (json.dumps(value)[:_CLIP] for value in (saved, made))
        yield Difference(field, f"saved {before}, recomputed {after}")


def _same(saved: Any, made: Any) -> bool:
    """The last digits of a figure depend on the machine's maths library."""
    if isinstance(saved, float) and isinstance(made, float):
        return abs(saved - made) <= 1e-9 * max(abs(saved), abs(made))
    return bool(saved == made)
