import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from heldout import report
from heldout.cli import flags, output
from heldout.core import phrases
from heldout.core.findings import Refusal
from heldout.core.options import Files, Reading
from heldout.core.policy import Measurement, PowerOptions
from heldout.report.escape import inert

if TYPE_CHECKING:
    from heldout.api.overview import MetricSummary, Overview, Repeats
    from heldout.api.sizing import Power


_INTRODUCTION = """\
google/flan-t5-base answered 600 questions about synthetic customer notes, under three prompts. \
The answers are real, and so are the verdicts.
"""
_STEPS = (
    (
        "Do instructions beat a terse prompt?",
        "compare terse.jsonl instructed.jsonl --cases cases.jsonl",
    ),
    (
        "On every kind of note? A gain overall can hide a loss.",
        "compare terse.jsonl instructed.jsonl --cases cases.jsonl --slice style",
    ),
    (
        "Does adding please and thank you help?",
        "compare instructed.jsonl polite.jsonl --cases cases.jsonl",
    ),
    ("Now as a cycle, as if nobody had seen those results.", "init cases.jsonl"),
    ("Seal it before any tuning.", "seal"),
    ("While tuning, only the optimize side can be seen.", "compare terse.jsonl instructed.jsonl"),
    ("One look at the held-out cases decides.", "gate terse.jsonl instructed.jsonl"),
    ("There is no second try.", "gate terse.jsonl polite.jsonl"),
)
_NEXT = """
# Now with your own files. A table with an id and a score will do, or your harness's log.

  heldout show results.jsonl               what heldout makes of a file
  heldout compare old.jsonl new.jsonl      did the change help?
  heldout run --help                       run both systems, and stop when it is clear
  heldout baseline save main old.jsonl     then gate each change: heldout compare @main new.jsonl
  heldout init cases.jsonl                 seal a hold-out before you tune
"""
_STATE = "XDG_STATE_HOME"


def demo() -> int:
    """Tell the whole story on bundled results, offline, in a temporary folder.

    Example: `heldout demo`
    """
    from heldout.cli import app

    output.prose(_INTRODUCTION)
    with _scratch_project():
        for remark, command in _STEPS:
            output.prose(f"\n# {remark}\n$ heldout {command}\n\n")
            try:
                app.run(command.split())
            except Refusal as refusal:
                output.prose(f"heldout: refused. {refusal}\n")
    output.prose(_NEXT)
    return 0


@contextmanager
def _scratch_project() -> Iterator[None]:
    """Work among the bundled files, with a state folder that is thrown away with them."""
    usual = os.environ.get(_STATE)
    with tempfile.TemporaryDirectory(prefix="heldout-demo-") as folder, chdir(folder):
        for file in (resources.files("heldout") / "demo_data").iterdir():
            if file.name.endswith(".jsonl"):
                Path(file.name).write_bytes(file.read_bytes())
        os.environ[_STATE] = os.path.abspath("state")
        try:
            yield
        finally:
            del os.environ[_STATE]
            if usual is not None:
                os.environ[_STATE] = usual


def show(
    file: str,
    /,
    *,
    cases: str | None = None,
    metric: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    format: report.PlainFormat = "text",
) -> int:
    """Say what is understood of a file, and every choice that was made in reading it.

    Example: `heldout show results.json`

    Args:
        file: Results or cases, as a file or folder. FILE#NAME picks one run of several.
        cases: The suite, against which absent and unknown cases are counted.
        metric: Show only this metric.
        format: What to print.
    """
    from heldout.api.overview import overviews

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


def _remarks(metric: "MetricSummary", harness: str) -> Iterator[str]:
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


def power(
    *pilots: str,
    margin: float | None = None,
    min_delta: float = 0.0,
    cases: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    rates: Annotated[PowerOptions, Parameter(name="*", group="Rates")] = PowerOptions(),
    measurement: flags.MeasurementFlags = Measurement(),
    format: report.PlainFormat = "text",
) -> int:
    """Say how many cases a question needs, and how small a gain a suite can detect.

    Example: `heldout power --gain 0.05 --discordant 0.2`

    Args:
        pilots: A baseline and a candidate run, to measure the noise on. Or state it instead.
        margin: Ask about the no_worse gate with this margin. The gain then defaults to 0.
        min_delta: The gain that the better gate must show.
        cases: A suite, to learn what it and its held-out side can detect.
        format: What to print.
    """
    from heldout.api.sizing import size_up

    policy = measurement.asking(margin=margin, min_delta=min_delta)
    found = size_up(pilots, reading.into(Files, cases=cases), policy, rates)
    output.show(found, format, _answers(found), _assumptions(found))
    return 0


def _answers(found: "Power") -> Iterator[str]:
    rate = found.discordant is not None
    bar = phrases.amount(found.threshold, rate)
    goal = f"a loss under {bar}" if found.threshold < 0 else f"a gain above {bar}"
    goal = goal if found.threshold else "a gain"
    if found.cases is not None:
        yield (
            f"It takes {found.cases:,} cases to show {goal} if the true difference is "
            f"{phrases.change(found.gain, rate)}. A corpus of {found.corpus:,} holds out enough."
        )
    for name, reach in (("The whole suite", found.suite), ("Its held-out side", found.held_out)):
        if reach is not None:
            can = f"cannot reliably show {goal}"
            if reach.gain is not None:
                least = phrases.change(reach.gain, rate)
                can = f"can show {goal} if the true difference is {least} or better"
            yield f"{name} ({phrases.count(reach.cases, 'case')}) {can}."
    if found.run is not None:
        yield (
            f"At a true difference of {phrases.change(found.run.gain, rate)}, heldout run stops on "
            f"average after about {found.run.cases_run:,} of {found.run.cases_total:,} cases."
        )


def _assumptions(found: "Power") -> Iterator[str]:
    noise = f"differences with a standard deviation of {phrases.number(found.sd or 0)}"
    if found.discordant is not None:
        noise = f"the arms differing on {found.discordant:.1%} of cases"
    recipe = [f"{100 * found.power:g}% power", f"one-sided alpha {found.alpha:g}"]
    if found.looks > 1:
        recipe.append(f"shared by {found.looks:,} looks")
    recipe.append(f"{noise} ({found.source})")
    if found.design_effect > 1:
        recipe.append(f"design effect {found.design_effect:.2f}")
    yield f"{'Exact' if found.exact else 'Approximate'}, for {', '.join(recipe)}."
    if found.range_assumed:
        width = phrases.number(found.range or 0)
        yield f"The scores are assumed to span {width}. If they have a range, give --range."
    if found.source == "assumed":
        yield "Give two pilot runs to measure that share, or state it with --discordant."


def split(
    cases: str,
    /,
    *,
    side: Literal["optimize", "heldout"] | None = None,
    format: Literal["text", "json", "ids", "jsonl"] = "text",
    where: tuple[str, ...] = (),
    reading: flags.ReadingFlags = Reading(),
) -> int:
    """Show which cases are held out and which are open to tune on.

    Example: `heldout split cases.jsonl --side optimize --format jsonl > tune.jsonl`

    Args:
        cases: The full corpus.
        side: Show only this side.
        format: ids (one a line) and jsonl (whole cases) give one side as a harness takes it.
        where: FIELD=VALUE; show only such cases, on the sides that the full corpus gives them.
    """
    from heldout.api.loader import load_sides, load_suite
    from heldout.schema.suite import filtered

    if format in ("ids", "jsonl") and side is None:
        raise Refusal.of("split_needs_side", format=format)
    wanted: dict[str, list[str]] = {}
    for condition in where:
        name, equals, value = condition.partition("=")
        if not equals:
            raise Refusal.of("bad_option.where", condition=condition)
        wanted.setdefault(name, []).append(value)
    if format == "jsonl" or wanted:  # Both tell of a case's content, which a seal withholds.
        suite = load_suite(cases, reading, keep_records=format == "jsonl", side=side)
    else:
        suite = load_sides(cases, reading)
    for note in (*suite.table.notes, *(each.message for each in suite.table.findings)):
        output.note(f"Warning: {note}")
    suite = filtered(suite, wanted)
    if format == "jsonl":
        records = suite.side(side == "heldout").records()
        output.data("".join(json.dumps(record, default=str) + "\n" for record in records))
        return 0
    sides = {
        name: suite.side(held_out).rows["id"].sort().to_list()
        for name, held_out in (("held_out", True), ("optimize", False))
        if side is None or held_out == (side == "heldout")
    }
    if format == "json":
        output.data(report.as_json(sides))
    elif format == "ids":
        (ids,) = sides.values()
        if odd := [case for case in ids if inert(case) != case]:
            raise Refusal.of("id_not_printable", odd=odd[0])
        output.data("".join(f"{case}\n" for case in ids))
    else:
        blocks = [
            f"{name.replace('_', ' ').capitalize()} ({phrases.count(len(ids), 'case')}):\n"
            + "".join(f"  {inert(case)}\n" for case in ids)
            for name, ids in sides.items()
        ]
        output.prose("\n".join(blocks))
    return 0
