from heldout.cli import flags, output
from heldout.model import phrases
from heldout.model.files import Reading
from heldout.render import PlainFormat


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
    from heldout.commands import first_plan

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
        output.warnings(started.warnings),
        [step],
    )
    return 0
