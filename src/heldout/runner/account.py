"""A run's report: the engine's, with why the run stopped and what that saved."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.options import RunInfo
from heldout.core.report import in_words
from heldout.engine.describe import describe
from heldout.readers.digests import json_digest
from heldout.report.objects import Report, report_of
from heldout.runner import arms
from heldout.runner.session import Reached, Session
from heldout.runner.systems import versions


def report(
    session: Session,
    reached: Reached,
    seed: int,
    reruns: Sequence[str] | None,
    named: dict[str, Any],
    with_text: bool,
) -> Report:
    stage, ids = reached.stage, reached.stage.ids(reached.batch)
    parts = {arm.role: arm.within([*stage.rounds, *(reruns or ())], ids) for arm in session.arms}
    info = RunInfo(
        cases_run=len(ids),
        cases_total=len(stage.order.ids),
        looks=stage.looks.taken(reached.batch + 1),
        order_seed=seed,
        stopped=reached.stopped or "budget",
        cost=arms.cost([part for own in parts.values() for part in own]),
        topped_up=session.how.top_up,
        reruns=None if reruns is None else len(reruns),
    )
    measured = replace(reached.measured, findings=(*reached.measured.findings, *_cautions(parts)))
    evaluation = describe(reached.inputs, measured, reached.decision, with_text=with_text)
    found = evaluation.report
    return report_of(
        found,
        evaluation.rows,
        id=json_digest([found.id, msgspec.to_builtins(info), stage.looks.sizes, stage.looks.alpha]),
        reasons=(
            *found.reasons,
            *in_words([Finding("stopped", why=" ".join(_why(session, reached, info)))]),
        ),
        warnings=(*found.warnings, *in_words(_limits(session, reached, info))),
        run=info,
        inputs=named,
    )


def _why(session: Session, reached: Reached, info: RunInfo) -> Iterator[str]:
    looks, left = reached.stage.looks, info.cases_total - info.cases_run
    if left:
        saved = f"{left / info.cases_total:.0%} of them"
        if info.cost:
            saved += f", and about {phrases.number(info.cost * left / info.cases_run, 3)} in cost"
        yield f"It stopped after {info.cases_run:,} of {info.cases_total:,} cases, saving {saved}."
    elif looks.whole:
        yield f"It ran all {info.cases_total:,} cases, as {looks.whole} allows only one look."
    else:
        yield f"It ran all {info.cases_total:,} cases."
        if looks.owed > looks.sizes[0]:
            yield "It could not pass before running every case marked must_pass."
        elif looks.for_slices > looks.sizes[0]:
            yield "It could not pass before each slice had 20 cases or clusters, or all of its own."
    found = reached.decision.assessed.estimate
    if info.looks and found.p is not None and found.alpha <= found.p < looks.policy.alpha:
        yield f"At this look p had to be under {found.alpha:.3g}, since all looks share one alpha."
    if info.stopped == "futile":
        yield "To continue, add --go-on, with the same --work."
    elif info.stopped == "budget":
        yield "To continue, raise the budget, with the same --work."
    elif info.topped_up:
        yield "This verdict is final."
    elif reached.decision.verdict == "insufficient" and session.how.reserve:
        yield "It can be extended once: add cases and --top-up, with the same --work."
    elif reached.decision.verdict == "insufficient" and looks.policy.rule.test == "interval":
        yield "Adding cases and testing again keeps alpha only in a run begun with --reserve."


def _limits(session: Session, reached: Reached, info: RunInfo) -> Iterator[Finding]:
    policy = reached.decision.policy
    if info.stopped == "decided" and reached.decision.verdict == "pass" and policy.slice:
        yield Finding("slices_unfinished")
    if info.reruns is not None and len(session.arms) == 1:
        yield Finding("baseline_not_rerun")


def _cautions(parts: dict[str, list[arms.Part]]) -> Iterator[Finding]:
    used = versions([part.done for own in parts.values() for part in own])
    if changed := [name for name, seen in used.items() if len(seen) > 1]:
        yield Finding("edited_between_batches", changed=changed)
    for role, own in parts.items():
        if any(part.strays for part in own):  # No count: a seal may hold those cases out.
            yield Finding("not_asked", role=role)
