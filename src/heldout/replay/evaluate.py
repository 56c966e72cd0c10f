"""From the files of a request, through the engine, to eval-run/v1 and our own report."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import polars as pl

from heldout.core import catalogue, phrases, wording
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import in_words
from heldout.engine import describe, pairing
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.metrics.base import RAW
from heldout.readers import Data
from heldout.readers.source import ReadOptions
from heldout.readers.table import Table, TableBuilder
from heldout.replay.bundle import Bundle, check_labels, judge_of
from heldout.replay.draw import Draw, time_of
from heldout.replay.eval_run import GradedCase, eval_run, graded_cases
from heldout.replay.records import CaseRecord, Outputs, Read, canonical
from heldout.replay.request import ReplayRequest
from heldout.report.objects import Report, report_of
from heldout.schema import names
from heldout.schema.labels import Labels, grader_name
from heldout.schema.run import Run
from heldout.schema.suite import Suite
from heldout.stats.binary import sign_test

_MANY_CASES = 5


def find_weaknesses(
    request: ReplayRequest,
    bundle: Bundle,
    draw: Draw,
    selected: Sequence[GradedCase],
    now: datetime,
) -> Iterator[Finding]:
    yield from _empty_baseline(selected)
    yield from _shared_experience(selected, request)
    yield from _shared_with_training(selected, bundle)
    yield from _loosened(request)
    if draw.at is not None and draw.at > now:
        yield Finding("future_draw", salt_at=request.salt_at)


def _is_blank(output: Mapping[str, Any]) -> bool:
    return "error" in output or all(output.get(name) in (None, "", []) for name in names.OUTPUTS)


def _empty_baseline(selected: Sequence[GradedCase]) -> Iterator[Finding]:
    blank = sum(_is_blank(g.outputs["baseline"]) and not g.passed["baseline"] for g in selected)
    if 2 * blank >= len(selected):
        yield Finding("empty_baseline", blank=blank, selected=len(selected))


def _shared_experience(selected: Sequence[GradedCase], request: ReplayRequest) -> Iterator[Finding]:
    """Warn if one experience has many cases, or the pass would fall with one vote for each."""
    sizes: Counter[str] = Counter()
    gains: Counter[str] = Counter()
    for each in selected:
        origin = each.case.experience or each.case.split_key
        sizes[origin] += 1
        gains[origin] += each.passed["candidate"] - each.passed["baseline"]
    p = sign_test(sum(g > 0 for g in gains.values()), sum(g < 0 for g in gains.values()))
    largest, size = sizes.most_common(1)[0]
    if size >= _MANY_CASES or len(sizes) < request.min_cases or p >= request.max_sign_p:
        yield Finding(
            "shared_experience",
            selected=len(selected),
            experiences=len(sizes),
            size=size,
            largest=largest,
            p=phrases.p_value(p),
        )


def _shared_with_training(selected: Sequence[GradedCase], bundle: Bundle) -> Iterator[Finding]:
    keys = bundle.training_keys
    trained = {read.record.input_ref for read in bundle.cases if read.record.split_key in keys}
    if shared := [each.case.id for each in selected if each.case.input_ref in trained]:
        yield Finding("input_shared_with_training", cases=len(shared), shared=shared)


def _loosened(request: ReplayRequest) -> Iterator[Finding]:
    is_looser = {
        "min_cases": request.min_cases < ReplayRequest.min_cases,
        "min_delta": request.min_delta < ReplayRequest.min_delta,
        "max_sign_p": request.max_sign_p > ReplayRequest.max_sign_p,
    }
    spell = wording.current_spelling()
    if options := [spell(k, str(v)) for k, v in request.thresholds.items() if is_looser[k]]:
        yield Finding("loosened_policy", options=" and ".join(options))


def _inputs(bundle: Bundle, draw: Draw) -> Inputs:
    held_out = [case.record.id for case in bundle.cases if draw.holds_out(case.record.split_key)]
    return Inputs(
        baseline=_run(bundle.outputs["baseline"]),
        candidate=_run(bundle.outputs["candidate"]),
        suite=_suite(bundle).with_sides(pl.Series(held_out, dtype=pl.String)),
        labels=_labels(bundle),
        scope=Scope(excluded=draw.exclusions(bundle), own_split=True, may_be_disjoint=True),
    )


def _table(name: str, format: str, rows: Iterable[dict[str, Any]]) -> Table:
    placed = ((row["id"], row) for row in rows)
    return TableBuilder(name, ReadOptions()).extend(placed).table(format)


def _suite(bundle: Bundle) -> Suite:
    rows = (
        case.raw | {key: canonical(case.raw[key]) for key in ("oracle", "ext") if key in case.raw}
        for case in bundle.cases
    )
    return Suite.of(_table(f"suite {bundle.suite}", CaseRecord.SCHEMA, rows))


def _run(read: Read[Outputs]) -> Run:
    rows = (_row(case, output) for case, output in read.record.outputs.items())
    table = _table(read.where, Outputs.SCHEMA, rows)
    # Not Run.of, which takes a file without results for a mistake. Here it is an arm that failed.
    return Run(table, table.rows)


def _row(case: str, output: dict[str, Any]) -> dict[str, Any]:
    row = output | {"id": case, RAW: canonical(output)}
    if "error" in output:  # A plain table's "none" or "0" means no error. Here any text is one.
        row["error"] = f"error: {output['error']}"
    return row


def _labels(bundle: Bundle) -> Labels | None:
    judged = any(case.record.oracle.kind == "judge" for case in bundle.cases)
    if not judged or len(bundle.labels) < len(bundle.outputs):
        return None
    given = {arm: read.record.labels for arm, read in bundle.labels.items()}
    ids = sorted(given["baseline"].keys() & given["candidate"].keys())
    columns = [pl.Series("id", ids, pl.String)] + [
        pl.Series(arm, [float(given[arm][case] == "pass") for case in ids], pl.Float64)
        for arm in bundle.outputs
    ]
    return Labels(pl.DataFrame(columns), grader_name(judge_of(bundle)))


@dataclass(frozen=True)
class Replayed:
    """One evaluation in both forms."""

    record: dict[str, Any]
    report: Report


def evaluate(
    request: ReplayRequest,
    refuse_if_sealed: Callable[[Sequence[Data], Iterable[str]], None],
    *,
    with_text: bool = False,
) -> Replayed:
    """Evaluate a candidate. `with_text` puts outputs into the report's list of changed cases.

    Raises:
        Refusal: If a record is invalid, or the exclusion of training evidence cannot be proven.
    """
    policy, now = request.policy(), datetime.now(UTC)
    at = f"{now:%Y-%m-%dT%H:%M:%SZ}" if request.at is None else request.at
    now = min(now, time_of("at", at))
    bundle = Bundle.read(request)
    draw = Draw.of(request, bundle)
    inputs = _inputs(bundle, draw)
    eligible = _eligible(request, bundle, draw, inputs)
    refuse_if_sealed(request.paths, (case.id for case in eligible))
    check_labels(bundle, eligible)
    evaluation = describe.evaluate(inputs, policy, with_text=with_text, measure=_measure)
    data, selected = evaluation.report, graded_cases(bundle, evaluation)
    record = eval_run(request, bundle, data, selected, at)
    warnings = list(evaluation.warnings)
    if data.verdict == "pass":
        warnings[:0] = find_weaknesses(request, bundle, draw, selected, now)
    if request.salt_source is None and request.salt_at is not None:
        warnings.append(Finding("salt_at_unused"))
    named = {
        "baseline": request.baseline,
        "candidate": request.candidate_outputs,
        "replay": asdict(request),
        "eval_run": record["id"],
    }
    report = report_of(data, evaluation.rows, warnings=in_words(warnings), inputs=named)
    return Replayed(record, report)


def _measure(inputs: Inputs, policy: Policy) -> pairing.Measured:
    """Measure with every doubt accepted, since the verdict must be that of agent-harness."""
    measured = pairing.measure(inputs, replace(policy, accept=tuple(catalogue.doubt_codes())))
    return replace(measured, evidence=replace(measured.evidence, unused_weights=None))


def _eligible(
    request: ReplayRequest, bundle: Bundle, draw: Draw, inputs: Inputs
) -> list[CaseRecord]:
    excluded = set[str]().union(*inputs.scope.excluded.values())
    return [
        read.record
        for read in bundle.cases
        if draw.holds_out(read.record.split_key) == (request.split == "holdout")
        and read.record.id not in excluded
    ]
