"""A report for the terminal: the verdict first, then its figures."""

from collections.abc import Iterator

from heldout import phrases
from heldout.findings import Estimate, Findings
from heldout.render.escape import inert

_SHOWN = 5


def draw(findings: Findings) -> str:
    first, *others = (reason.message for reason in findings.reasons)
    blocks = [
        [f"{findings.verdict.replace('_', ' ').upper()}. {first}", *others],
        [f"  {line}" for line in _figures(findings)],
        list(_regressions(findings)),
        [f"Warning: {warning.message}" for warning in findings.warnings],
        [_recipe(findings)],
    ]
    return "\n\n".join("\n".join(map(inert, block)) for block in blocks if block) + "\n"


def _brief(estimate: Estimate) -> str:
    rate = estimate.rate
    return (
        f"{phrases.level(estimate.baseline, rate)} -> {phrases.level(estimate.candidate, rate)}, "
        f"{phrases.change(estimate.delta, rate)} ({phrases.interval(estimate)}), n = {estimate.n:,}"
    )


def _figures(findings: Findings) -> Iterator[str]:
    primary = findings.primary
    if primary is None:
        return
    rate = primary.rate
    direction = ", lower is better" if primary.lower_is_better else ""
    rows = [
        ("metric", primary.metric + direction),
        ("baseline", phrases.level(primary.baseline, rate)),
        ("candidate", phrases.level(primary.candidate, rate)),
        ("difference", f"{phrases.change(primary.delta, rate)} ({phrases.interval(primary)})"),
        (
            "cases",
            f"{primary.n:,}: {primary.wins:,} won, {primary.losses:,} lost, {primary.ties:,} tied",
        ),
    ]
    if outcomes := findings.outcomes:
        before, after = phrases.holes(outcomes.baseline), phrases.holes(outcomes.candidate)
        holes = f"baseline {before}; candidate {after}"
        rows.append(
            ("holes", holes if outcomes.baseline.total + outcomes.candidate.total else "none")
        )
    for counter, number in findings.selection.items():
        if number and counter not in ("total", "evaluated"):
            rows.append(("left out", f"{number:,} {phrases.left_out(counter)}"))
    if strata := findings.strata:
        sides = (("optimize", strata.optimize), ("held-out", strata.held_out))
        rows += [(name, _brief(estimate)) for name, estimate in sides if estimate]
    for label, value in rows:
        yield f"{label:<12}{value}"


def _regressions(findings: Findings) -> Iterator[str]:
    lost = [change.id for change in findings.changes if change.direction == "loss"]
    if lost and findings.primary:
        shown = lost[: 10 * _SHOWN if findings.policy["gate"] == "regression" else _SHOWN]
        more = findings.primary.losses - len(shown)
        yield f"Regressed: {', '.join(shown)}" + (f" and {more:,} more" if more > 0 else "")


def _recipe(findings: Findings) -> str:
    parts = [f"gate {findings.policy['gate']}"]
    if primary := findings.primary:
        parts += [primary.method, f"one-sided {phrases.p_value(primary.p)}"]
        if primary.clusters is not None:
            df = "" if primary.df is None else f" (df {primary.df:.1f})"
            parts.append(phrases.count(primary.clusters, "cluster") + df)
    if findings.trials:
        parts.append(f"trials {findings.trials}")
    return ", ".join([*parts, f"split {findings.split}", f"report {findings.id[:12]}"])
