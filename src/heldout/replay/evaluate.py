"""From the files of a request, through the engine, to eval-run/v1 and our own report."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from heldout import engine, loader
from heldout.findings import Note
from heldout.replay import translate
from heldout.replay.bundle import Bundle
from heldout.replay.doubts import doubts
from heldout.replay.draw import Draw, time_of
from heldout.replay.eval_run import eval_run
from heldout.replay.graded import graded
from heldout.replay.judging import check_labels
from heldout.replay.records import Case
from heldout.replay.request import Request
from heldout.report import Report, report_of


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
