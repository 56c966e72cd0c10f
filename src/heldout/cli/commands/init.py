from heldout.cli import cycle_text, flags, output
from heldout.model import phrases
from heldout.model.files import Reading
from heldout.render import PlainFormat


def init(
    cases: str,
    /,
    *,
    cycle: str = "cycle-1",
    reading: flags.ReadingFlags = Reading(),
    format: PlainFormat = "text",
) -> int:
    """Write heldout.toml, the plan of a cycle, in this folder.

    Example: `heldout init cases.jsonl`

    Args:
        cases: The full corpus, or a harness log of all of it, whose cases go to cases.jsonl.
        cycle: The first cycle's name.
        format: What to print.
    """
    from heldout.commands import first_plan

    started = first_plan.start(cases, cycle, reading)
    total = phrases.count(started.total, "case")
    wrote = (
        f"Wrote {started.plan}, and the log's {total} to {started.cases}."
        if started.extracted
        else f"Wrote {started.plan} for the {total} in {started.cases}."
    )
    step = "Next: edit the plan, preview the split with `heldout seal --dry-run`, then seal it."
    output.show(started, format, [wrote], cycle_text.warnings(started.warnings), [step])
    return 0
