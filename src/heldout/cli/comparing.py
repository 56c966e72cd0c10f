"""The commands that judge runs: compare, rank, run and baseline."""

import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from heldout import report as render
from heldout.cli import flags, output
from heldout.cli.flags import CaseOutput, CaseOutputFlags
from heldout.cli.output import note, show
from heldout.core import phrases, progress
from heldout.core.findings import Refusal
from heldout.core.options import Files, Reading, RunOptions
from heldout.core.policy import Measurement, Policy
from heldout.report import RankingFormat
from heldout.report import history as history_report
from heldout.report.escape import inert
from heldout.storage.files import write_all

if TYPE_CHECKING:
    from heldout.runner.job import Preview

_FileFlags = Annotated[Files, Parameter(name="*", group="Inputs", allow_leading_hyphen=True)]
_PolicyFlags = Annotated[Policy, Parameter(name="*", group="Policy", allow_leading_hyphen=True)]
_SystemFlag = Annotated[str | None, Parameter(group="Systems")]


def compare(
    baseline: str,
    candidate: str,
    /,
    *,
    files: _FileFlags = Files(),
    policy: _PolicyFlags = Policy(),
    output: CaseOutputFlags = CaseOutput(),
    case: Annotated[str | None, Parameter(group="Output", allow_leading_hyphen=True)] = None,
) -> int:
    """Judge a candidate's results against a baseline's: pass, fail or insufficient.

    Example: `heldout compare old.jsonl new.jsonl --cases cases.jsonl --split heldout`

    Args:
        baseline: The results of the system as it was. FILE#NAME picks one run of several.
        candidate: The results of the changed system.
        case: Print the case with this id in full, in place of the report.
    """
    from heldout.api.functions import run_comparison

    output.check([baseline, candidate, *files.paths])
    with_text = output.with_text or case is not None
    report = run_comparison(baseline, candidate, files, policy, with_text=with_text)
    return output.deliver(report, files.paths, case)


def rank(
    *runs: str,
    cases: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    trained_on: str | None = None,
    measurement: flags.MeasurementFlags = Measurement(),
    format: RankingFormat = "text",
    out: tuple[str, ...] = (),
) -> int:
    """Rank many runs, and say which cannot be told from the best.

    Example: `heldout rank runs/*.jsonl --cases cases.jsonl --out ranking.html`

    Args:
        runs: Two or more result files or folders.
        cases: The suite. It owns the denominator. Default: every case of any run.
        trained_on: Ids that a run was tuned on; they and their relatives are left out.
        format: What to print.
        out: Also write the ranking to this file, in the format of its suffix. May repeat.
    """
    from heldout.api import functions

    flags.check_targets(out, [*runs, cases, trained_on])
    options = asdict(reading) | asdict(measurement)
    ranking = functions.rank(runs, cases=cases, trained_on=trained_on, **options)
    return flags.deliver(ranking, format, out)


def run(
    *,
    candidate: Annotated[str, Parameter(group="Systems")],
    baseline: _SystemFlag = None,
    against: _SystemFlag = None,
    how: Annotated[RunOptions, Parameter(name="*", group="Running")] = RunOptions(),
    dry_run: Annotated[bool, Parameter(group="Running")] = False,
    files: _FileFlags = Files(),
    policy: _PolicyFlags = Policy(),
    output: CaseOutputFlags = CaseOutput(),
) -> int:
    """Run both systems on as many cases as a verdict takes, and no more.

    A command is run without a shell. In it `{cases}` is a JSONL file of the batch's cases, `{ids}`
    a file of their ids, `{id_list}` the ids joined by commas, and `{out}` a folder for the results.

    Example: `heldout run --cases cases.jsonl --against old.jsonl --candidate './new {cases} {out}'`

    Args:
        candidate: The command that runs the changed system on a batch.
        baseline: The command that runs the system as it was.
        against: Its stored results, instead of a command.
        dry_run: Print the first commands and the likely size, and run nothing.
    """
    from heldout.api import loader
    from heldout.runner.command import Command
    from heldout.runner.function import Caller
    from heldout.runner.job import Job, preview
    from heldout.runner.work import Work

    if (baseline is None) == (against is None):
        raise Refusal.of("one_baseline")
    output.check([against, *files.paths])
    commands = {"baseline": baseline, "candidate": candidate}
    job = Job(
        systems={r: Command.parse(text, r) for r, text in commands.items() if text is not None},
        against=against,
        files=files,
        policy=policy,
        how=how,
        loader=loader,
        with_text=output.with_text,
    )
    if dry_run:
        found = preview(job)
        first = (f"  {role}: {command}" for role, command in found.commands.items())
        lines = ["The first batch would run:", *first]
        show(found, "json" if output.format == "json" else "text", lines, _size(found))
        return 0
    work, discard = how.work or tempfile.mkdtemp(prefix="heldout-run-"), False
    try:
        with ending_children(), _status():
            report = replace(job, how=replace(how, work=work)).run(Caller())
        # A saved JSON report is verified from its batches.
        needed = how.work or how.reserve or "json" in map(render.format_of, output.out)
        finished = not needed and report.run and report.run.stopped in ("decided", "complete")
        if finished:
            report.inputs["work"] = None
        code, discard = output.deliver(report, files.paths), bool(finished)
        return code
    finally:
        if how.work is None and (discard or not Work(Path(work)).has_batches()):
            shutil.rmtree(work, ignore_errors=True)
        elif how.work is None:
            note(f"The finished batches are kept. To use them, add --work {shlex.quote(work)}")


@contextmanager
def ending_children() -> Iterator[None]:
    """Pass on a signal that ends us, since the commands run in process groups of their own."""
    with ExitStack() as undo:
        for name in ("SIGTERM", "SIGHUP") if current_thread() is main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def _status() -> Iterator[None]:
    """Show one line that updates itself on a terminal; elsewhere, a line for each batch."""
    if not (sys.stderr and sys.stderr.isatty()):
        with progress.hearing(lambda line, _lasting: note(line)):
            yield
        return
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False)
    with console.status("The first batch is running") as status:

        def hear(line: str, lasting: bool) -> None:
            (console.print if lasting else status.update)(inert(line))

        with progress.hearing(hear):
            yield


def _size(found: "Preview") -> Iterator[str]:
    batches = phrases.count(len(found.batches), "batch", "batches")
    ends = ", ".join(map(str, found.batches))
    yield f"At most {found.cases_total:,} cases, in {batches} that end at: {ends}."
    if found.one_look:
        yield f"All of them are run, as {found.one_look} allows only one look."
        return
    likely = (f"{each.cases_run:,} at {phrases.change(each.gain, True)}" for each in found.likely)
    yield (
        f"If yes/no scores differ on {found.discordant:.0%} of the cases, the cases run at each "
        f"true difference average about {', '.join(likely)}."
    )


baseline = App(
    name="baseline",
    help="Save results under a name, to compare with as @NAME, and follow them over time.\n\n"
    "Example: `heldout baseline save main results.jsonl`",
)


@baseline.command(sort_key=0)
def save(
    name: str,
    /,
    *runs: str,
    cases: str | None = None,
    labels: tuple[str, ...] = (),
    anchor: bool = False,
    include_text: bool = False,
    reading: flags.ReadingFlags = Reading(),
    measurement: flags.MeasurementFlags = Measurement(),
    format: render.PlainFormat = "text",
) -> int:
    """Save a system's results in .heldout-baselines/, as the latest of @NAME.

    Example: `heldout baseline save main run1.jsonl run2.jsonl --cases cases.jsonl`

    Args:
        name: The baseline's name, such as main.
        runs: Result files or folders. Several are repeats of one system.
        cases: The suite, so that later edits to its cases are noticed.
        labels: A judge's grades of this run, as the baseline. May repeat.
        anchor: Measure drift from this save on. Default: only for the first save.
        include_text: Also keep the outputs, to show them or to grade them again.
        format: What to print.
    """
    from heldout.api.functions import save_baseline

    options = asdict(reading) | asdict(measurement)
    kept = save_baseline(
        name, *runs, cases=cases, labels=labels, anchor=anchor, include_text=include_text, **options
    )
    runs_of = f" from {kept.runs} runs" if kept.runs > 1 else ""
    lines = [
        f"Saved {phrases.count(kept.cases, 'case')}{runs_of} as @{kept.name} (save {kept.save})."
        + " It is the anchor." * kept.anchor
    ]
    if kept.noise:
        lines.append(f"Two runs of this system {history_report.noise(kept.noise, kept.rate)}.")
    output.show(kept, format, [*lines, f"Commit {kept.path}"], output.warnings(kept.warnings))
    return 0


@baseline.command(name="list", sort_key=1)
def listing(*, format: render.PlainFormat = "text") -> int:
    """List the baselines, each with its latest save.

    Args:
        format: What to print.
    """
    from heldout.baselines import history

    found = history.listing()
    rows = [("Name", "Saves", "Latest", "Saved (UTC)", "Commit", "Model")]
    for each in found:
        when, commit = each.saved_at[:16].replace("T", " "), (each.commit or "")[:7]
        rows.append((f"@{each.name}", f"{each.saves:,}", each.save, when, commit, each.model or ""))
    none = ["There are no baselines. Save one with `heldout baseline save NAME RUN`."]
    output.show({"baselines": found}, format, output.table(rows) if found else none)
    return 0


@baseline.command(sort_key=2)
def history(
    name: str,
    /,
    *,
    metric: str | None = None,
    alpha: float = Measurement.alpha,
    format: Literal["text", "json", "html"] = "text",
    out: tuple[str, ...] = (),
) -> int:
    """Show each save's score, its drift from the anchor, and flaky and never-passed cases.

    Example: `heldout baseline history main --out history.html`

    Args:
        name: The baseline's name.
        metric: The score or usage to follow. Default: the one that the latest save was made with.
        alpha: The chance that drift is ever shown where there is none.
        format: What to print.
        out: Also write it to this .txt, .json or .html file. May repeat.
    """
    from heldout.api.loader import open_ids
    from heldout.baselines.history import history as history_of
    from heldout.report.html import draw_history

    draw = {"text": history_report.text, "json": render.as_json, "html": draw_history}
    flags.check_targets(out)
    for path in (path for path in out if render.format_of(path) not in draw):
        raise Refusal.of("unknown_output_format.history", path)
    found = history_of(name, open_ids, metric, alpha)
    write_all({path: draw[render.format_of(path)](found) for path in out})
    (output.prose if format == "text" else output.data)(draw[format](found))
    return 0
