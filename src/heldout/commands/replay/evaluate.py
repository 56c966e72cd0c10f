"""From the files of a request, through the engine, to eval-run/v1 and our own report."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from heldout import engine
from heldout.commands import loader
from heldout.commands.replay import translate
from heldout.commands.replay.bundle import Bundle
from heldout.commands.replay.doubts import doubts
from heldout.commands.replay.draw import Draw, time_of
from heldout.commands.replay.eval_run import eval_run
from heldout.commands.replay.graded import graded
from heldout.commands.replay.judging import check_labels
from heldout.commands.replay.records import Case
from heldout.commands.replay.request import Request
from heldout.commands.report import Report, report_of
from heldout.model.findings import Note


@dataclass(frozen=True)
class Replayed:
    """One evaluation in both forms."""

    record: dict[str, Any]
    report: Report


def evaluate(request: Request, *, with_text: bool = False) -> Replayed:
    """Evaluate a candidate. `with_text` puts outputs into the report's list of changed cases.

    Raises:
        Refusal: If a record is invalid, or the exclusion of training evidence cannot be proven.
    """
    policy, now = request.policy(), datetime.now(UTC)
    at = f"{now:%Y-%m-%dT%H:%M:%SZ}" if request.at is None else request.at
    now = min(now, time_of("--at", at))
    bundle = Bundle.read(request)
    draw = Draw.of(request, bundle)
    inputs = translate.inputs(bundle, draw)
    eligible = _eligible(request, bundle, draw, inputs)
    loader.refuse_if_sealed(request.paths, (case.id for case in eligible))
    check_labels(bundle, eligible)
    evaluation = engine.evaluate(inputs, policy, with_text=with_text)
    findings, selected = evaluation.findings, graded(bundle, evaluation)
    record = eval_run(request, bundle, findings, selected, at)
    warnings = list(findings.warnings)
    if findings.verdict == "pass":
        warnings[:0] = doubts(request, bundle, draw, selected, now)
    if request.salt_source is None and request.salt_at is not None:
        warnings.append(Note("salt_at_unused", "--salt-at has no effect without --salt-source."))
    named = {
        "baseline": request.baseline,
        "candidate": request.candidate_outputs,
        "replay": asdict(request),
        "eval_run": record["id"],
    }
    report = report_of(findings, evaluation.rows, warnings=tuple(warnings), inputs=named)
    return Replayed(record, report)


def _eligible(request: Request, bundle: Bundle, draw: Draw, inputs: engine.Inputs) -> list[Case]:
    excluded = set[str]().union(*inputs.scope.excluded.values())
    return [
        read.record
        for read in bundle.cases
        if draw.holds_out(read.record.split_key) == (request.split == "holdout")
        and read.record.id not in excluded
    ]
