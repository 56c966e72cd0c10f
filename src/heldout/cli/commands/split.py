import json
from typing import Literal

from heldout import render
from heldout.cli import flags, output
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.model.files import Reading
from heldout.render.escape import inert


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
    from heldout.commands.cases import filtered
    from heldout.commands.loader import load_sides, load_suite

    if format in ("ids", "jsonl") and side is None:
        raise Refusal(f"--format {format} gives one side", "Add --side optimize or --side heldout.")
    wanted: dict[str, list[str]] = {}
    for condition in where:
        name, equals, value = condition.partition("=")
        if not equals:
            raise Refusal(f"--where {quoted(condition)} names no value", "Write FIELD=VALUE.")
        wanted.setdefault(name, []).append(value)
    if format == "jsonl" or wanted:  # Both tell of a case's content, which a seal withholds.
        suite = load_suite(cases, reading, keep_records=format == "jsonl", side=side)
    else:
        suite = load_sides(cases, reading)
    for note in suite.table.notes:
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
        output.data(render.as_json(sides))
    elif format == "ids":
        (ids,) = sides.values()
        if odd := [case for case in ids if inert(case) != case]:
            raise Refusal(
                f"the id {quoted(odd[0])} cannot be printed as a plain line", "Use --format jsonl."
            )
        output.data("".join(f"{case}\n" for case in ids))
    else:
        blocks = [
            f"{name.replace('_', ' ').capitalize()} ({phrases.count(len(ids), 'case')}):\n"
            + "".join(f"  {inert(case)}\n" for case in ids)
            for name, ids in sides.items()
        ]
        output.prose("\n".join(blocks))
    return 0
