import json
import os
from pathlib import Path
from typing import Literal

from heldout.cli import output
from heldout.model import phrases
from heldout.model.errors import Refusal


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
    from heldout.cycle.look import peek
    from heldout.cycle.record.project import Project

    if out is not None and (os.path.lexists(out) or not os.access(Path(out).parent, os.W_OK)):
        raise Refusal("it exists or cannot be written", "Name a new file in a folder.", out)
    if inputs_only:
        given = peek.unseal_inputs(Project.find(), key_file, reason)
        records = given.records
        for message in given.warnings:
            output.note(f"Warning: {message}")
    elif reason is not None:
        records = peek.unseal_answers(Project.find(), reason, key_file)
    else:
        raise Refusal(
            "unsealing the answers is a peek at every held-out case, and voids the cycle",
            "Add --inputs-only to feed a harness, or --reason TEXT if you mean it.",
        )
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
        raise Refusal(f"it cannot be written ({error.strerror})", "Try again.", path) from None
