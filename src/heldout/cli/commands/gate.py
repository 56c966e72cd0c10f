from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from heldout.cli.output import note, show, warnings
from heldout.cli.reports import Output, OutputFlags
from heldout.model import phrases
from heldout.model.errors import Refusal

if TYPE_CHECKING:
    from heldout.cycle.look.gate import Readiness


def gate(
    baseline: str | None = None,
    candidate: str | None = None,
    /,
    *,
    run: bool = False,
    check: bool = False,
    no_screen: Annotated[bool, Parameter(negative=())] = False,
    close: bool = False,
    key_file: str | None = None,
    output: OutputFlags = Output(),  # noqa: B008, RUF100
) -> int:
    """Spend a look at the held-out cases: ship, hold or roll back. The plan is the only policy.

    Example: `heldout gate old.jsonl new.jsonl --out gate.json`

    Args:
        baseline: The results of the system as it was, with the held-out cases.
        candidate: The results of the changed system.
        run: In place of the two files, run the plan's commands, and keep no held-out result.
        check: Only test that the files would be accepted. No held-out score is read.
        no_screen: For a lasting hold-out, look even if the optimize side shows too little.
        close: For a lasting hold-out, take the closing look, which shows the figures.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
    """
    from heldout.cycle.look import gate as looks
    from heldout.cycle.record.project import Project

    runs = [each for each in (baseline, candidate) if each is not None]
    if len(runs) != (0 if run else 2) or (run and check):
        raise Refusal(
            "gate takes either two result files or --run, and --check is for files",
            "Write `heldout gate BASELINE CANDIDATE`, or `heldout gate --run`.",
        )
    project, manner = Project.find(runs), looks.Manner(closing=close, screen=not no_screen)
    if check:
        if output.out or output.sign or key_file or output.format not in ("text", "json"):
            raise Refusal(
                "--check needs no key and makes no report",
                "Leave out --out, --sign and --key-file, and print text or json.",
            )
        ready = looks.check(project, baseline, candidate, manner)
        lines = [_readiness(ready)], warnings(ready.warnings)
        show(ready, "json" if output.format == "json" else "text", *lines)
        return 0
    paths = project.read_plan().files(project.base).paths
    output.check([*runs, *paths])
    if run:
        from heldout.cli.commands.run import ending_children
        from heldout.commands import gate_run

        with ending_children():  # A job that is cancelled must still remove the private folder.
            answer = gate_run.with_commands(project, key_file, manner)
    else:
        answer = looks.gate(project, baseline, candidate, key_file, manner)
    if answer.replayed:
        note("These runs were judged before. This is that report; no look was spent.")
    return output.deliver(answer.findings, paths)


def _readiness(ready: "Readiness") -> str:
    if ready.screened_out:
        return "The gate would screen this candidate out, and spend no look."
    left = "" if ready.lasting else f"; {ready.looks_left:,} left"
    return (
        f"Ready. A look would judge {phrases.count(ready.judged, 'held-out case')}, beside "
        f"{ready.optimize:,} on the optimize side. No look was spent{left}."
    )
