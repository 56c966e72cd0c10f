import json
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from heldout.cli import flags, output
from heldout.cli.flags import Destination, DestinationFlags
from heldout.cli.output import note, show, warnings
from heldout.core import phrases
from heldout.core.findings import Refusal
from heldout.core.options import Reading
from heldout.report import PlainFormat

if TYPE_CHECKING:
    from heldout.holdout.budget import Releases
    from heldout.holdout.gate import Readiness
    from heldout.holdout.sealing import Summary
    from heldout.holdout.sides import Balance
    from heldout.holdout.status import Status


def init(
    cases: str,
    /,
    *,
    cycle: str = "cycle-1",
    lasting: bool = False,
    reading: flags.ReadingFlags = Reading(),
    format: PlainFormat = "text",
) -> int:
    """Write heldout.toml, the plan of a cycle, in this folder.

    Example: `heldout init cases.jsonl`

    Args:
        cases: The full corpus, or a harness log of all of it, whose cases go to cases.jsonl.
        cycle: The first cycle's name.
        lasting: Plan a hold-out for many changes, whose looks answer only pass or not passed.
        format: What to print.
    """
    from heldout.holdout import first_plan

    started = first_plan.start(cases, cycle, reading, lasting=lasting)
    total = phrases.count(started.total, "case")
    wrote = (
        f"Wrote {started.plan}, and the log's {total} to {started.cases}."
        if started.extracted
        else f"Wrote {started.plan} for the {total} in {started.cases}."
    )
    step = "Next: edit the plan, preview the split with `heldout seal --dry-run`, then seal it."
    offer = "It affords one look. To gate many changes over months, set lasting = true in it."
    output.show(
        started,
        format,
        [wrote] if lasting else [wrote, offer],
        _releases(started.releases_a_year),
        output.warnings(started.warnings),
        [step],
    )
    return 0


_FEW = 10  # Cases to a value.
_MOST = 2  # Fields to a table, besides those asked for.


def _can_show(gain: float | None) -> list[tuple[str, str]]:
    if gain is None:
        return []
    size = phrases.amount(gain, True)
    return [("can show", f"a gain of {size}, if yes/no scores differ on 20% of cases")]


def _releases(releases: "Releases | None") -> list[str]:
    if releases is None:
        return []
    rows = [("as planned", releases.expected), ("with twice the cases", releases.doubled)]
    if releases.half_held_out is not None:
        rows.insert(1, ("with fraction = 0.5", releases.half_held_out))
    return [
        "Releases to expect in a year, if weekly changes add up to 24 points:",
        *output.table([(name, f"about {count:.1f}") for name, count in rows]),
    ]


def _balance(result: "Summary", by: Collection[tuple[str, ...]]) -> Iterator[list[str]]:
    """What is worth changing about the split, and what was asked about it."""
    cases = result.optimize + result.held_out
    drawn = result.recorded or result.added < cases
    redraw = " That now takes `heldout seal --redraw`." * drawn
    asked = [each for each in result.balance if set(each.fields) in map(set, by)]
    others = [each for each in result.balance if each not in asked]
    # A value that few cases have marks near copies, and one that many have is a kind of case.
    alike = [each for each in others if each.values * _FEW >= cases and each.twins]
    kinds = [each for each in others if each.values * _FEW < cases and len(each.fields) == 1]
    missed = [each for each in kinds if each.untested]

    if shown := [*asked, *sorted(alike, key=lambda each: -each.values)[:_MOST]]:
        rows = [(f"same {_named(e)}", f"{e.twins:,} of {result.held_out:,}") for e in shown]
        lines = ["Held-out cases that match an optimize case:", *output.table(rows)]
        if first := next((each for each in shown if each.twins), None):
            lines.append(
                "If learning one such case gives away the other, keep them on one side: set "
                f"group = {json.dumps(first.fields, ensure_ascii=False)} under [split].{redraw}"
            )
        yield lines
    if shown := [*asked, *missed[:_MOST]]:
        rows = [(_named(each), f"{each.untested:,} of {each.values:,} values") for each in shown]
        lines = ["Never tested, because no held-out case has them:", *output.table(rows)]
        if first := next((each for each in shown if each.untested), None):
            lines.append(
                "To test each value that several cases have, set "
                f"stratify = {json.dumps(first.fields, ensure_ascii=False)} under [split].{redraw}"
            )
        yield lines


def _named(balance: "Balance") -> str:
    return " and ".join(balance.fields)


def summary(
    result: "Summary", format: PlainFormat, headline: str, by: Collection[tuple[str, ...]] = ()
) -> None:
    fresh = f", of which {result.judged:,} are fresh" if result.judged != result.held_out else ""
    rows = [
        ("optimize", phrases.count(result.optimize, "case")),
        ("held out", phrases.count(result.held_out, "case") + fresh),
    ]
    if 0 < result.added < result.optimize + result.held_out:
        rows.append(("new", phrases.count(result.added, "case")))
    looks = "lasting: each at half the level of the last" if result.lasting else f"{result.looks:,}"
    rows.append(("looks", looks if result.state == "open" else "none left"))
    rows += _can_show(result.detectable_gain)
    if result.vault:
        rows.append(("vault", result.vault))
    blocks = output.table(rows), _releases(result.releases_a_year), *_balance(result, by)
    output.show(
        result,
        format,
        [headline],
        *blocks,
        output.warnings(result.warnings),
        [f"Next: {result.next}"],
    )


def status_lines(result: "Status", format: PlainFormat) -> None:
    verdict = (result.verdict or "").replace("_", " ")
    looks = phrases.count(result.looks, "look")
    left = f"with {result.looks_left:,} of {looks} left"
    if result.lasting:
        left = f"and lasting, with {phrases.count(result.looks_spent, 'look')} spent"
    headline = {
        "unsealed": "is not sealed yet",
        "open": f"is open{' ' if result.lasting else ', '}{left}",
        "closed": f"is closed: {verdict}",
        "void": "is invalid, because held-out cases were peeked at",
    }[result.state]
    exposed = f", {result.exposed:,} of them exposed" if result.exposed else ""
    vault = ", in a vault" if result.vault else ""
    rows = [
        ("optimize", phrases.count(result.optimize, "case")),
        ("held out", phrases.count(result.held_out, "case") + exposed + vault),
    ]
    if result.lasting and result.level is not None:
        rows.append(("next look", f"at alpha {result.level:.3g}"))
    rows += _can_show(result.detectable_gain)
    if result.renew_in:
        rows.append(("new cases", f"due after {phrases.count(result.renew_in, 'more look')}"))
    output.show(
        result,
        format,
        [f"The cycle {result.cycle} {headline}."],
        output.table(rows if result.history else []),
        output.table([(event.at, event.kind, event.summary) for event in result.history[-10:]]),
        output.warnings(result.warnings),
        [f"Next: {result.next}"],
    )


def gate(
    baseline: str | None = None,
    candidate: str | None = None,
    /,
    *,
    run: bool = False,
    check: bool = False,
    last: bool = False,
    no_screen: Annotated[bool, Parameter(negative=())] = False,
    close: bool = False,
    key_file: str | None = None,
    output: DestinationFlags = Destination(),  # noqa: B008, RUF100
) -> int:
    """Spend a look at the held-out cases: ship, hold or roll back. The plan is the only policy.

    Example: `heldout gate old.jsonl new.jsonl --out gate.json`

    Args:
        baseline: The results of the system as it was, with the held-out cases.
        candidate: The results of the changed system.
        run: In place of the two files, run the plan's commands, and show no held-out result.
        check: Only try all that comes before the look. No held-out score is read.
        last: In place of the two files, give the latest look's report again.
        no_screen: For a lasting hold-out, look even if the optimize side shows too little.
        close: For a lasting hold-out, take the closing look, which shows the figures.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
    """
    from heldout.cli.comparing import ending_children
    from heldout.holdout import gate as looks
    from heldout.holdout.gate_run import RunningGate, last_report
    from heldout.holdout.project import Project

    runs = [each for each in (baseline, candidate) if each is not None]
    if len(runs) != (0 if run or last else 2) or (last and (run or check or close or no_screen)):
        raise Refusal.of("gate_arguments")
    project, options = Project.find(runs), looks.GateOptions(closing=close, screen=not no_screen)
    if check:
        if output.out or output.sign or output.format not in ("text", "json"):
            raise Refusal.of("gate_arguments.check")
        if key_file and not run:
            raise Refusal.of("gate_arguments.key")
        if run:
            with ending_children():
                ready = RunningGate.of_commands(project, key_file, options).check()
        else:
            ready = looks.check(project, baseline, candidate, options)
        lines = [_readiness(ready)], warnings(ready.warnings)
        show(ready, "json" if output.format == "json" else "text", *lines)
        return 0
    paths = project.read_plan().files(project.base).paths
    output.check([*runs, *paths])
    if last:
        answer = looks.GateAnswer(last_report(project, key_file))
    elif run:
        with ending_children():  # A job that is cancelled must still remove the private folder.
            answer = RunningGate.of_commands(project, key_file, options, output.out).answer()
    else:
        answer = looks.gate(project, baseline, candidate, key_file, options)
    if answer.replayed:
        what = "systems" if run else "runs"
        note(f"These {what} were judged before. This is that report; no look was spent.")
    return output.deliver(answer.findings, paths)


def _readiness(ready: "Readiness") -> str:
    if ready.screened_out:
        return "The gate would screen this candidate out, and spend no look."
    left = "" if ready.lasting else f"; {ready.looks_left:,} left"
    return (
        f"Ready. A look would judge {phrases.count(ready.judged, 'held-out case')}, beside "
        f"{ready.optimize:,} on the optimize side. No look was spent{left}."
    )


def unseal(
    *,
    inputs_only: bool = False,
    reason: str | None = None,
    out: str | None = None,
    key_file: str | None = None,
    format: Literal["jsonl", "json"] = "jsonl",
) -> int:
    """Hand the held-out inputs to a harness. This is recorded; with the answers it is a peek.

    Example: `heldout unseal --inputs-only --out inputs.jsonl`

    Args:
        inputs_only: Give each case's id and input, or the plan's input_fields, and nothing else.
        reason: Why. Without --inputs-only it is required, and the cycle becomes invalid.
        out: Write to this new file instead of printing.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: One case a line, or one list.
    """
    from heldout.holdout import unsealing
    from heldout.holdout.project import Project

    if out is not None and (os.path.lexists(out) or not os.access(Path(out).parent, os.W_OK)):
        raise Refusal.of("cannot_write.exists", out)
    if inputs_only:
        given = unsealing.unseal_inputs(Project.find(), key_file, reason)
        records = given.records
        for finding in given.warnings:
            output.note(f"Warning: {finding.message}")
    elif reason is not None:
        records = unsealing.unseal_answers(Project.find(), reason, key_file)
    else:
        raise Refusal.of("unseal_answers")
    content = "".join(
        json.dumps(each) + "\n" for each in (records if format == "jsonl" else [records])
    )
    if out is None:
        output.data(content)
    else:
        _write(out, content)
    cases = phrases.count(len(records), "held-out case")
    output.note(
        f"Recorded that the inputs of {cases} were unsealed. Keep them away from whoever tunes."
        if inputs_only
        else f"Recorded a peek at {cases}. They are on the optimize side now."
    )
    return 0


def _write(path: str, content: str) -> None:
    """In place and for the owner alone: held-out text goes through no temporary file."""
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content.encode())
    except OSError as error:
        raise Refusal.of("cannot_write.unsealed", path, error=error.strerror) from None


def peek(
    baseline: str,
    candidate: str,
    /,
    *,
    reason: str,
    case: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    all: bool = False,
    key_file: str | None = None,
    format: PlainFormat = "text",
) -> int:
    """Show held-out results. This is recorded, and makes an open cycle invalid.

    The cases seen, with their groups, are on the optimize side from then on.

    Example: `heldout peek old.jsonl new.jsonl --case q17 --reason "the grader may be broken"`

    Args:
        baseline: The results of the system as it was.
        candidate: The results of the changed system.
        reason: Why you need to see them.
        case: The ids of held-out cases. May repeat.
        all: Show every held-out case.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.holdout import unsealing as peeks
    from heldout.holdout.project import Project

    if all == bool(case):
        raise Refusal.of("peek_arguments")
    project = Project.find([baseline, candidate])
    seen = peeks.peek(project, baseline, candidate, reason=reason, ids=case or None, key=key_file)
    rows = [
        (c.id, _score(c.baseline, c.baseline_outcome), _score(c.candidate, c.candidate_outcome))
        for c in seen.cases
    ]
    void = f" The cycle {seen.cycle} is invalid." if seen.state == "void" else ""
    moved = phrases.count(seen.opened, "case is", "cases are")
    output.show(
        seen,
        format,
        output.table([("case", "baseline", "candidate"), *rows]),
        [f"The peek is recorded, and {moved} now on the optimize side.{void}"],
        [f"Next: {seen.next}"],
    )
    return 0


def _score(score: float | None, outcome: str) -> str:
    return phrases.level(score, False) if outcome == "scored" else outcome


_QUESTION = "Has anyone who will tune already studied results on these cases? [y/N]"


def seal(
    *,
    dry_run: bool = False,
    by: tuple[str, ...] = (),
    seen: bool = False,
    new_cases: Literal["split", "heldout"] = "split",
    redraw: bool = False,
    reason: str | None = None,
    recipient: tuple[str, ...] = (),
    key_file: str | None = None,
    format: PlainFormat = "text",
) -> int:
    """Register the plan, store each case's side, and open the cycle.

    Run it again when the corpus has grown: every old case keeps its side.

    Example: `heldout seal --dry-run`

    Args:
        dry_run: Show the balance of the split, and record nothing.
        by: FIELD or FIELD,FIELD; also show the balance by these. May repeat.
        seen: Someone has studied these cases' results, so mark them exposed.
        new_cases: Split the cases that are new, or hold out all whose group has no side yet.
        redraw: Draw the sides again. Cases that were open then count as exposed.
        reason: Why, for --redraw. It is recorded.
        recipient: Encrypt the held-out cases to this age or SSH public key, or file. May repeat.
        key_file: A secret key, to add to a vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.holdout import sealing
    from heldout.holdout.project import Project

    if redraw != (reason is not None) or (reason is not None and not reason.strip()):
        raise Refusal.of("redraw_needs_reason")
    project = Project.find()
    if not (seen or dry_run) and _on_terminal() and project.current() is None:
        output.note(_QUESTION)
        seen = sys.stdin.readline().strip().lower() in ("y", "yes")
    request = sealing.SealOptions(
        recipients=recipient,
        key=key_file,
        seen=seen,
        redraw=reason,
        hold_new=new_cases == "heldout",
    )
    fields = [tuple(name.strip() for name in names.split(",")) for names in by]
    result = sealing.seal(project, request, dry_run=dry_run, by=fields)
    if dry_run:
        headline = f"A preview of the cycle {result.cycle}. Nothing was recorded."
    elif result.state != "open":
        ended = "is closed" if result.state == "closed" else "is invalid, and has no look left"
        done = (
            "The sides are recorded for the next." if result.recorded else "Nothing was recorded."
        )
        headline = f"The cycle {result.cycle} {ended}. {done}"
    elif result.recorded:
        headline = f"Sealed the cycle {result.cycle}. Commit heldout.toml and .heldout/."
    else:
        headline = f"The cycle {result.cycle} is already sealed. Nothing was recorded."
    summary(result, format, headline, fields)
    return 0


def _on_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def status(*, format: PlainFormat = "text") -> int:
    """Show the cycle's state, its history and the next step.

    Example: `heldout status`

    Args:
        format: What to print.
    """
    from heldout.holdout.project import Project
    from heldout.holdout.status import of

    status_lines(of(Project.find()), format)
    return 0


def next_(name: str, /, *, key_file: str | None = None, format: PlainFormat = "text") -> int:
    """Open the next cycle, on the plan and the corpus as they are now.

    Held-out cases that went into an earlier figure are left out of it. After a lasting cycle,
    every case that a look has used joins the optimize side, and the levels start again.

    Example: `heldout next prompt-2`

    Args:
        name: The new cycle's name. It is written into heldout.toml.
        key_file: A secret key, to add to a vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.holdout import sealing
    from heldout.holdout.project import Project

    result = sealing.open_next(Project.find(), name, sealing.SealOptions(key=key_file))
    headline = f"Opened the cycle {result.cycle}. Commit heldout.toml and .heldout/."
    summary(result, format, headline)
    return 0
