"""From the command's flags, through the engine, to eval-run/v1 and our own report."""

import hashlib
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from heldout.core import catalogue, phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.core.report import in_words
from heldout.engine import describe, pairing
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.metrics.base import RAW
from heldout.readers.source import ReadOptions
from heldout.readers.table import Table, TableBuilder
from heldout.replay import THRESHOLDS
from heldout.replay.bundle import Bundle
from heldout.replay.eval_run import GradedCase, Json, eval_run
from heldout.replay.records import CaseRecord, Outputs, canonical, instant
from heldout.report.objects import Report, report_of
from heldout.schema import names
from heldout.schema.labels import Labels, grader_name
from heldout.schema.run import Run
from heldout.schema.suite import Suite
from heldout.stats.binary import sign_test

PUBLIC_SALT = "estate-experience/v1/split"
HELD_OUT_BUCKETS = 20
_MANY_CASES = 5


def replay(
    flags: Namespace, refuse_if_sealed: Callable[[Iterable[str]], None], *, with_text: bool
) -> tuple[Json, Report]:
    """Return the eval-run/v1 record and the report. `with_text` puts outputs into the latter.

    Raises:
        Refusal: If a record is invalid, or the exclusion of training evidence cannot be proven.
    """
    policy, now = _policy(flags), datetime.now(UTC)
    at = f"{now:%Y-%m-%dT%H:%M:%SZ}" if flags.at is None else flags.at
    now = min(now, _time_of("at", at))
    bundle = Bundle(flags)
    drawn = _draw_time(flags, bundle)
    salt, cases = flags.salt_source or PUBLIC_SALT, bundle.cases.values()
    held_out = {case.id for case in cases if bucket(salt, case.split_key) < HELD_OUT_BUCKETS}
    excluded = _exclusions(bundle, drawn)
    on_side = held_out if flags.split == "holdout" else bundle.cases.keys() - held_out
    eligible = sorted(on_side.difference(*excluded.values()))
    inputs = Inputs(
        baseline=_run(bundle.outputs["baseline"]),
        candidate=_run(bundle.outputs["candidate"]),
        suite=_suite(bundle).with_sides(pl.Series(sorted(held_out), dtype=pl.String)),
        labels=_labels(bundle),
        scope=Scope(excluded=excluded, own_split=True, may_be_disjoint=True),
    )
    refuse_if_sealed(eligible)
    bundle.check_labels(bundle.cases[case] for case in eligible)
    evaluation = describe.evaluate(inputs, policy, with_text=with_text, measure=_measure)
    selected = [_graded(bundle, row) for row in evaluation.rows.iter_rows(named=True)]
    record = eval_run(flags, bundle, evaluation.report, selected, at)
    warnings = list(evaluation.warnings)
    if evaluation.report.verdict == "pass":
        warnings[:0] = _weaknesses(flags, bundle, selected)
        if drawn and drawn > now:
            warnings.append(Finding("future_draw", salt_at=flags.salt_at))
    if flags.salt_source is None and flags.salt_at is not None:
        warnings.append(Finding("salt_at_unused"))
    named = {"baseline": flags.baseline, "candidate": flags.candidate_outputs}
    named |= {"replay": vars(flags), "eval_run": record["id"]}
    report = report_of(
        evaluation.report, evaluation.rows, warnings=in_words(warnings), inputs=named
    )
    return record, report


def bucket(salt: str, key: str) -> int:
    salted = f"{salt}|{key}".encode(errors="surrogateescape")
    return int(hashlib.sha256(salted).hexdigest()[:8], 16) % 100


def _policy(flags: Namespace) -> Policy:
    if not 0 < flags.max_sign_p <= 1:
        raise Refusal.of("bad_option.max_sign_p", max_sign_p=flags.max_sign_p)
    return Policy(
        gate=flags.gate,
        alpha=flags.max_sign_p,
        min_delta=flags.min_delta,
        min_cases=flags.min_cases,
        split="heldout" if flags.split == "holdout" else "optimize",
    )


def _time_of(option: str, text: str) -> datetime:
    try:
        return instant(text)
    except ValueError:
        raise Refusal.of("bad_option.time", option=option, text=text) from None


def _draw_time(flags: Namespace, bundle: Bundle) -> datetime | None:
    """Return when the salt became known. The public salt has no such time."""
    if flags.salt_source is None and flags.split == "dev":
        return None
    if not flags.salt_source:
        raise Refusal.of("replay_salt_missing")
    if flags.salt_at is None:
        raise Refusal.of("replay_salt_missing.time")
    drawn = _time_of("salt_at", flags.salt_at)
    for author in bundle.authors:
        if drawn <= instant(author.at):
            raise Refusal.of("replay_salt_too_early", record=author.id, at=author.at)
    return drawn


def _exclusions(bundle: Bundle, drawn: datetime | None) -> dict[str, list[str]]:
    """Return the ids that each counter applies to. The engine counts a case under its first."""
    cases = bundle.cases.values()
    # Any other case could have been written by someone who knew the salt.
    earlier = {key for key, each in bundle.ledger.items() if drawn and instant(each.at) <= drawn}
    return {
        "excluded_training": [case.id for case in cases if case.experience in bundle.training],
        "excluded_cluster": [case.id for case in cases if case.split_key in bundle.training_keys],
        "after_draw": [case.id for case in cases if drawn and case.experience not in earlier],
    }


def _table(name: str, format: str, rows: Iterable[Json]) -> Table:
    return TableBuilder(name, ReadOptions()).extend((row["id"], row) for row in rows).table(format)


def _suite(bundle: Bundle) -> Suite:
    rows = [case.raw.copy() for case in bundle.cases.values()]
    for row in rows:
        row |= {key: canonical(row[key]) for key in ("oracle", "ext") if key in row}
    return Suite.of(_table(f"suite {bundle.suite}", CaseRecord.SCHEMA, rows))


def _run(arm: Outputs) -> Run:
    rows = [output | {"id": case, RAW: canonical(output)} for case, output in arm.outputs.items()]
    for row in rows:
        if "error" in row:  # A plain table's "none" or "0" means no error. Here any text is one.
            row["error"] = f"error: {row['error']}"
    table = _table(arm.where, Outputs.SCHEMA, rows)
    # Not Run.of, which takes a file without results for a mistake. Here it is an arm that failed.
    return Run(table, table.rows)


def _labels(bundle: Bundle) -> Labels | None:
    is_judged = any(case.oracle.kind == "judge" for case in bundle.cases.values())
    if not is_judged or len(bundle.labels) < len(ROLES):
        return None
    before, after = (bundle.labels[arm].labels for arm in ROLES)
    rows = [(id, before[id] == "pass", after[id] == "pass") for id in sorted(before.keys() & after)]
    schema = {"id": pl.String, "baseline": pl.Float64, "candidate": pl.Float64}
    return Labels(pl.DataFrame(rows, schema, orient="row"), grader_name(bundle.judge))


def _measure(inputs: Inputs, policy: Policy) -> pairing.Measured:
    """Measure with every doubt accepted, since the verdict must be that of agent-harness."""
    measured = pairing.measure(inputs, replace(policy, accept=tuple(catalogue.doubt_codes())))
    return replace(measured, evidence=replace(measured.evidence, unused_weights=None))


def _graded(bundle: Bundle, row: Json) -> GradedCase:
    outputs = {arm: own.outputs.get(row["id"], {}) for arm, own in bundle.outputs.items()}
    return GradedCase(bundle.cases[row["id"]], {arm: row[arm] == 1 for arm in ROLES}, outputs)


def _is_blank(output: Json) -> bool:
    return "error" in output or all(output.get(name) in (None, "", []) for name in names.OUTPUTS)


def _weaknesses(
    flags: Namespace, bundle: Bundle, selected: Sequence[GradedCase]
) -> Iterator[Finding]:
    """Yield what makes a pass weak evidence, though agent-harness's policy allows it."""
    blank = sum(_is_blank(g.outputs["baseline"]) and not g.passed["baseline"] for g in selected)
    if 2 * blank >= len(selected):
        yield Finding("empty_baseline", blank=blank, selected=len(selected))
    sizes, gains = Counter[str](), Counter[str]()
    for each in selected:
        origin = each.case.experience or each.case.split_key
        sizes[origin] += 1
        gains[origin] += each.passed["candidate"] - each.passed["baseline"]
    p = sign_test(len(+gains), len(-gains))  # With one vote for each experience.
    most = max(sizes.values())
    if most >= _MANY_CASES or len(sizes) < flags.min_cases or p >= flags.max_sign_p:
        yield Finding("shared_experience", experiences=len(sizes), most=most, p=phrases.p_value(p))
    trained = {c.input_ref for c in bundle.cases.values() if c.split_key in bundle.training_keys}
    if shared := [each.case.id for each in selected if each.case.input_ref in trained]:
        yield Finding("input_shared_with_training", cases=len(shared), shared=shared)
    for name, usual in THRESHOLDS.items():
        given = getattr(flags, name)
        if given > usual if name == "max_sign_p" else given < usual:
            yield Finding("loosened_policy", option=(name, str(given)))
