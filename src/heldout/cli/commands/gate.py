from heldout.cli import cycle_text, output
from heldout.model import phrases
from heldout.model.errors import Refusal
from heldout.render import Format, PlainFormat


def gate(
    baseline: str,
    candidate: str,
    /,
    *,
    check: bool = False,
    key_file: str | None = None,
    format: Format = "text",
    out: tuple[str, ...] = (),
) -> int:
    """Spend a look at the held-out cases: ship, hold or roll back. The plan is the only policy.

    Example: `heldout gate old.jsonl new.jsonl --out gate.json`

    Args:
        baseline: The results of the system as it was, with the held-out cases.
        candidate: The results of the changed system.
        check: Only test that the files would be accepted. No held-out score is read.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
        out: Also write the report to this file, in the format of its suffix. May repeat.
    """
    from heldout.cycle.look import gate as looks
    from heldout.cycle.record.project import Project

    project = Project.find([baseline, candidate])
    if not check:
        files = project.read_plan().files(project.base)
        output.check_targets(out, [baseline, candidate, *files.paths])
        answer = looks.gate(project, baseline, candidate, key_file)
        if answer.replayed:
            output.note("These runs were judged before. This is that report; no look was spent.")
        return output.deliver(answer.findings, format, out)
    if out or key_file or format not in ("text", "json"):
        raise Refusal(
            "--check needs no key and makes no report",
            "Leave out --out and --key-file, and print text or json.",
        )
    ready = looks.check(project, baseline, candidate)
    line = (
        f"Ready. A look would judge {phrases.count(ready.judged, 'held-out case')}, beside "
        f"{ready.optimize:,} on the optimize side. No look was spent; {ready.looks_left:,} left."
    )
    shown: PlainFormat = "json" if format == "json" else "text"
    output.show(ready, shown, [line], cycle_text.warnings(ready.warnings))
    return 0
