"""The commands that judge runs: compare, rank, run and baseline."""

import secrets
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
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from heldout import report as render
from heldout.cli import flags
from heldout.cli.flags import CaseDestination, CaseDestinationFlags
from heldout.cli.output import note, show
from heldout.core import phrases, progress
from heldout.core.findings import Refusal
from heldout.core.options import Files, Reading, RunOptions
from heldout.core.policy import Measurement, Policy
from heldout.report import RankingFormat
from heldout.report.escape import inert

if TYPE_CHECKING:
    from heldout.runner.job import Preview

_FileFlags = Annotated[Files, Parameter(name="*", group="Inputs", allow_leading_hyphen=True)]
_PolicyFlags = Annotated[Policy, Parameter(name="*", group="Policy", allow_leading_hyphen=True)]
_SystemFlag = Annotated[str | None, Parameter(group="Systems")]


def compare(
    baseline: str,
    candidate: str,
    /,
    *more: str,
    files: _FileFlags = Files(),
    policy: _PolicyFlags = Policy(),
    output: CaseDestinationFlags = CaseDestination(),
    case: Annotated[str | None, Parameter(group="Output", allow_leading_hyphen=True)] = None,
) -> int:
    """Judge a candidate's results against a baseline's: pass, fail or insufficient.

    Example: `heldout compare old.jsonl new.jsonl --cases cases.jsonl --split heldout`

    Args:
        baseline: The results of the system as it was. FILE#NAME picks one run of several.
        candidate: The results of the changed system.
        more: Further candidates. The best is judged, allowing for their number.
        case: Print the case with this id in full, in place of the report.
    """
    from heldout.api.functions import name_runs, run_comparison

    output.check([baseline, candidate, *more, *files.paths])
    with_text = output.with_text or case is not None
    given = name_runs([candidate, *more]) if more else candidate
    report = run_comparison(baseline, given, files, policy, with_text=with_text)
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
    candidate: Annotated[tuple[str, ...], Parameter(group="Systems")],
    baseline: _SystemFlag = None,
    against: _SystemFlag = None,
    how: Annotated[RunOptions, Parameter(name="*", group="Running")] = RunOptions(),
    concurrency: Annotated[int, Parameter(group="Running")] = 2,
    dry_run: Annotated[bool, Parameter(group="Running")] = False,
    files: _FileFlags = Files(),
    policy: _PolicyFlags = Policy(),
    output: CaseDestinationFlags = CaseDestination(),
) -> int:
    """Run both systems on as many cases as a verdict takes, and no more.

    A command is run without a shell. In it `{cases}` is a JSONL file of the batch's cases, `{ids}`
    a file of their ids, `{id_list}` the ids joined by commas, and `{out}` a folder for the results.

    Example: `heldout run --cases cases.jsonl --against old.jsonl --candidate './new {cases} {out}'`

    Args:
        candidate: The command that runs the changed system on a batch. Repeat it to race several.
        baseline: The command that runs the system as it was, or a save such as @main.
        against: Its stored results. A command given too runs only on the cases that they lack.
        concurrency: The most commands that run at a time.
        dry_run: Print the first commands and the likely size, and run nothing.
    """
    from heldout.api import loader
    from heldout.readers.source import is_saved
    from heldout.runner.function import Caller
    from heldout.runner.job import Job, preview
    from heldout.runner.systems import by_role
    from heldout.runner.work import Work

    if against is None and is_saved(baseline):
        baseline, against = None, baseline
    if is_saved(baseline) or (baseline is None and against is None):
        raise Refusal.of("one_baseline")
    output.check([against, *files.paths])
    job = Job(
        systems=by_role(baseline, candidate),
        against=against,
        files=files,
        policy=policy,
        how=how,
        loader=loader,
        with_text=output.with_text,
        outputs=output.out,
    )
    if dry_run:
        found = preview(job)
        commands = (f"  {role}: {command}" for role, command in found.commands.items())
        lines = ["The first batch would run:", *commands]
        show(found, "json" if output.format == "json" else "text", lines, _size(found))
        return 0
    # A saved JSON report is verified from its batches, so they lie beside it.
    saved = next((Path(out) for out in output.out if render.format_of(out) == "json"), None)
    work, discard = how.work or _new_work_folder(saved), False
    try:
        with ending_children(), _status(), Caller(concurrency) as caller:
            report = replace(job, how=replace(how, work=work)).run(caller)
        needed = how.work or how.reserve or saved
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


def _new_work_folder(report: Path | None) -> str:
    if report is None:
        return tempfile.mkdtemp(prefix="heldout-run-")
    return str(report.with_name(f"{report.stem}.work-{secrets.token_hex(4)}"))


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
    if not found.likely:
        return
    likely = (f"{each.cases_run:,} at {phrases.change(each.gain, True)}" for each in found.likely)
    yield (
        f"If yes/no scores differ on {found.discordant:.0%} of the cases, the cases run at each "
        f"true difference average about {', '.join(likely)}."
    )
