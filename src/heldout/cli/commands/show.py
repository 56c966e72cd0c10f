from collections.abc import Iterator
from typing import TYPE_CHECKING

from heldout import render
from heldout.cli import flags, output
from heldout.model import phrases
from heldout.model.files import Files, Reading

if TYPE_CHECKING:
    from heldout.commands.overview import Metric, Overview, Repeats


def show(
    file: str,
    /,
    *,
    cases: str | None = None,
    metric: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    format: render.PlainFormat = "text",
) -> int:
    """Say what is understood of a file, and every choice that was made in reading it.

    Example: `heldout show results.json`

    Args:
        file: Results or cases, as a file or folder. FILE#NAME picks one run of several.
        cases: The suite, against which absent and unknown cases are counted.
        metric: Show only this metric.
        format: What to print.
    """
    from heldout.commands.overview import overviews

    found = overviews(file, reading.into(Files, cases=cases), metric)
    result = found[0] if len(found) == 1 else {"file": file, "runs": found}
    output.show(result, format, *map(_lines, found))
    return 0


def _lines(found: "Overview") -> Iterator[str]:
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
        yield f"  Repeats  {_repeats(found.repeats)}"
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
        remarks = "; ".join(_remarks(metric, found.format))
        yield f"  {title:9}{metric.name:{width}}  {mean:>10}  {remarks}".rstrip()
    if found.kind == "run" and not found.metrics:
        yield "  Metrics  none; grade the outputs with --oracle"
    yield from (f"Warning: {warning}" for warning in found.warnings)


def _repeats(repeats: "Repeats") -> str:
    if repeats.most <= 1:
        return "none"
    span = f"{repeats.fewest} to " if repeats.fewest < repeats.most else ""
    how = f"combined by {repeats.aggregate}" if repeats.aggregate else "combine them with --trials"
    averaged = "" if repeats.aggregate == "mean" else " (averaged below)"
    return f"{span}{repeats.most} a case; {how}{averaged}"


def _remarks(metric: "Metric", harness: str) -> Iterator[str]:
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
    if metric.reported is not None:
        yield f"{harness} reports {phrases.level(metric.reported, metric.rate)} without the holes"
    elif metric.headline is not None:
        yield f"{harness} reports {phrases.level(metric.headline, metric.rate)}"
    if metric.problem:
        yield metric.problem
