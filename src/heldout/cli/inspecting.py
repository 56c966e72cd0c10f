"""The commands that say what heldout makes of one file: show and split."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from heldout.cli import flags, output
from heldout.core import phrases
from heldout.core.findings import Refusal
from heldout.core.options import Files, Reading
from heldout.report.escape import inert

if TYPE_CHECKING:
    from heldout.api.overview import MetricSummary, Overview, Repeats


def show(
    file: str,
    /,
    *,
    cases: str | None = None,
    metric: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    format: flags.FormatFlag = "text",
) -> None:
    """Say what is understood of a file, and every choice that was made in reading it.

    Example: `heldout show results.json`

    Args:
        file: Results or cases, as a file or folder. FILE#NAME picks one run of several.
        cases: The suite, against which absent and unknown cases are counted.
        metric: Show only this metric.
    """
    from heldout.api.overview import overviews

    found = overviews(file, reading.into(Files, cases=cases), metric)
    result = found[0] if len(found) == 1 else {"file": file, "runs": found}
    output.show(result, format, *map(_describe, found))


def _describe(found: "Overview") -> Iterator[str]:
    side = ", optimize side only" if found.split == "optimize" else ""
    yield f"{found.file}: {found.format} {found.kind}{side}"
    more = ", ..." if found.cases > len(found.ids) else ""
    yield f"  Cases    {found.cases:,} ({', '.join(found.ids)}{more})"
    taken = ", ".join(f"{role} from {column}" for role, column in found.columns.items())
    stated = {
        "Columns": taken,
        "Labels": ", ".join(found.labels),
        "Model": found.model,
        "Grader": found.grader,
        "Task": found.task,
    }
    yield from (f"  {title:9}{text[:200]}" for title, text in stated.items() if text)
    if found.repeats:
        yield f"  Repeats  {_describe_repeats(found.repeats)}"
    if holes := found.holes:
        counts = (
            phrases.count(holes.error, "error") if holes.error else "",
            f"{holes.absent:,} absent" if holes.absent else "",
            "some ungraded (see Metrics)" if any(m.ungraded for m in found.metrics) else "",
            f"{phrases.count(holes.unknown, 'row')} outside the suite" if holes.unknown else "",
        )
        yield f"  Holes    {', '.join(filter(None, counts)) or 'none'}"
    fields = ", ".join(f"{field.name} ({field.distinct:,})" for field in found.fields)
    yield f"  Fields   {fields or 'none'}"
    width = max((len(metric.name) for metric in found.metrics), default=0)
    for number, metric in enumerate(found.metrics):
        mean = phrases.level(metric.mean, metric.rate)
        title = "" if number else "Metrics"
        remarks = "; ".join(_describe_metric(metric, found.format))
        yield f"  {title:9}{metric.name:{width}}  {mean:>10}  {remarks}".rstrip()
    if found.kind == "run" and not found.metrics:
        yield "  Metrics  none; grade the outputs with --oracle"
    yield from (f"Warning: {warning}" for warning in found.warnings)


def _describe_repeats(repeats: "Repeats") -> str:
    if repeats.most <= 1:
        return "none"
    span = f"{repeats.fewest} to " if repeats.fewest < repeats.most else ""
    how = f"combined by {repeats.aggregate}" if repeats.aggregate else "combine them with --trials"
    averaged = "" if repeats.aggregate == "mean" else " (averaged below)"
    return f"{span}{repeats.most} a case; {how}{averaged}"


def _describe_metric(metric: "MetricSummary", harness: str) -> Iterator[str]:
    if metric.chosen:
        yield "default"
    if metric.lower_is_better:
        yield "lower is better"
    elif metric.unsure_direction:
        yield "needs --lower-is-better or --higher-is-better"
    elif metric.chosen:
        yield "higher is better"
    if metric.ungraded:
        yield f"{metric.ungraded:,} ungraded"
    if metric.headline is not None:
        how = "" if metric.reported is None else " without the holes"
        yield f"{harness} reports {phrases.level(metric.headline, metric.rate)}{how}"
    if metric.problem:
        yield metric.problem


def split(
    cases: str,
    /,
    *,
    side: Literal["optimize", "heldout"] | None = None,
    format: Literal["text", "json", "ids", "jsonl"] = "text",
    where: tuple[str, ...] = (),
    reading: flags.ReadingFlags = Reading(),
) -> None:
    """Show which cases are held out and which are open to tune on.

    Example: `heldout split cases.jsonl --side optimize --format jsonl > tune.jsonl`

    Args:
        cases: The full corpus.
        side: Show only this side.
        format: ids (one a line) and jsonl (whole cases) give one side as a harness takes it.
        where: FIELD=VALUE; show only such cases, on the sides that the full corpus gives them.
    """
    from heldout.api.cases import select_cases

    if format in ("ids", "jsonl") and side is None:
        raise Refusal.of("split_needs_side", format=format)
    wanted: dict[str, list[str]] = {}
    for condition in where:
        name, equals, value = condition.partition("=")
        if not equals:
            raise Refusal.of("bad_option.where", condition=condition)
        wanted.setdefault(name, []).append(value)
    suite = select_cases(cases, reading, side, wanted, output.warn, only_ids=format != "jsonl")
    sides = {
        name: suite.side(held_out).rows["id"].sort().to_list()
        for name, held_out in (("held_out", True), ("optimize", False))
        if side is None or held_out == (side == "heldout")
    }
    if format == "jsonl":
        output.data("".join(json.dumps(record, default=str) + "\n" for record in suite.records()))
    elif format == "ids":
        (ids,) = sides.values()
        if odd := [case for case in ids if inert(case) != case]:
            raise Refusal.of("id_not_printable", odd=odd[0])
        output.data("".join(f"{case}\n" for case in ids))
    else:
        output.show(sides, format, *map(_describe_side, sides, sides.values()))


def _describe_side(name: str, ids: list[str]) -> Iterator[str]:
    yield f"{name.replace('_', ' ').capitalize()} ({phrases.count(len(ids), 'case')}):"
    yield from (f"  {case}" for case in ids)
