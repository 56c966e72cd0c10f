import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from heldout import render
from heldout.cli.output import note, show
from heldout.cli.reports import CaseOutput, CaseOutputFlags
from heldout.model import phrases, progress
from heldout.model.errors import Refusal
from heldout.model.files import Files
from heldout.model.policy import Policy
from heldout.model.runs import Running
from heldout.render.escape import inert

if TYPE_CHECKING:
    from heldout.commands.run.preview import Preview

_Arm = Annotated[str | None, Parameter(group="Systems")]


def run(
    *,
    candidate: Annotated[str, Parameter(group="Systems")],
    baseline: _Arm = None,
    against: _Arm = None,
    how: Annotated[Running, Parameter(name="*", group="Running")] = Running(),
    dry_run: Annotated[bool, Parameter(group="Running")] = False,
    files: Annotated[Files, Parameter(name="*", group="Inputs")] = Files(),
    policy: Annotated[
        Policy, Parameter(name="*", group="Policy", allow_leading_hyphen=True)
    ] = Policy(),
    output: CaseOutputFlags = CaseOutput(),  # noqa: B008, RUF100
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
    from heldout.commands.run.job import Job
    from heldout.commands.run.preview import preview
    from heldout.commands.run.work import Work
    from heldout.readers.launch import Caller, Command

    if (baseline is None) == (against is None):
        remedy = "Give either its command with --baseline, or its results with --against."
        raise Refusal("a run takes one baseline", remedy)
    output.check([against, *files.paths])
    commands = {"baseline": baseline, "candidate": candidate}
    job = Job(
        systems={r: Command.parse(text, r) for r, text in commands.items() if text is not None},
        against=against,
        files=files,
        policy=policy,
        how=how,
        with_text=output.with_text,
    )
    if dry_run:
        found = preview(job)
        first = (f"  {role}: {command}" for role, command in found.commands.items())
        lines = ["The first batch would run:", *first]
        show(found, "json" if output.format == "json" else "text", lines, _size(found))
        return 0
    work, over = how.work or tempfile.mkdtemp(prefix="heldout-run-"), False
    try:
        with ending_children(), _status():
            report = replace(job, how=replace(how, work=work)).run(Caller())
        # A saved JSON report is verified from its batches.
        needed = how.work or how.reserve or "json" in map(render.format_of, output.out)
        spent = not needed and report.run and report.run.stopped in ("decided", "complete")
        if spent:
            report.inputs["work"] = None
        code, over = output.deliver(report, files.paths), bool(spent)
        return code
    finally:
        if how.work is None and (over or not Work(Path(work)).has_batches()):
            shutil.rmtree(work, ignore_errors=True)
        elif how.work is None:
            note(f"The finished batches are kept. To use them, add --work {shlex.quote(work)}")


@contextmanager
def ending_children() -> Iterator[None]:
    """The commands have sessions of their own, so a signal that ends us must be passed on."""
    with ExitStack() as undo:
        for name in ("SIGTERM", "SIGHUP") if current_thread() is main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def _status() -> Iterator[None]:
    """One line that updates itself on a terminal; elsewhere, a line for each batch."""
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
