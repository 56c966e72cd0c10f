"""docs/commands.md is the commands' own help. HELDOUT_UPDATE_GOLDEN=1 writes it anew."""

import os
import re

import pytest

from heldout.cli import app
from support import ROOT

PAGE = ROOT / "docs" / "commands.md"
OPENING = """\
# Command reference

Generated from `--help`. `heldout --install-completion` sets up completion for bash, zsh or fish.

| Exit code | Meaning |
|---|---|
| 0 | pass, or a command without a verdict succeeded |
| 1 | fail; a look that did not pass; leaks found; a report that does not verify |
| 2 | refused: bad or untrustworthy input, or wrong usage |
| 3 | insufficient |
| 70 | an internal error in heldout |

"""


def once(reference):
    """The reference with each shared flag explained where it first appears."""
    first, sections = {}, []
    for section in re.split(r"(?m)^(?=#+ heldout )", re.sub(r"\n {4}(?=\S)", " ", reference))[1:]:
        command, own, shared = section.split("\n")[0].split("heldout ")[1], [], {}
        for line in section.splitlines():
            flag = re.match(r"\* `(--[\w-]+)", line)
            if flag and first.setdefault(line, command) != command:
                shared.setdefault(first[line], []).append(f"`{flag[1]}`")
            else:
                own.append(line)
        text = re.sub(r"\*\*[\w ]+\*\*:\n+(?=\*\*|\Z)", "", "\n".join(own) + "\n").rstrip()
        also = (f"\n\nAs in `{other}`: {', '.join(flags)}." for other, flags in shared.items())
        sections.append(text + "".join(also) + "\n")
    return "\n".join(sections)


def test_the_reference_is_current():
    generated = app.build().generate_docs()
    page = OPENING + once(
        generated[generated.index("## heldout ") :].replace("```console", "```sh")
    )
    if os.environ.get("HELDOUT_UPDATE_GOLDEN"):
        PAGE.write_text(page, encoding="utf-8")
    # Only the words count, so that a release of the parser may lay them out differently.
    assert re.findall(r"\w+", PAGE.read_text(encoding="utf-8")) == re.findall(r"\w+", page)


@pytest.mark.parametrize("command", app.COMMANDS)
def test_each_command_has_an_example(cli, command):
    assert re.search(rf"Example: .*heldout {command}", cli(command, "--help").out, re.DOTALL)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_knows_the_flags(shell):
    assert "trust-holes" in app.build().generate_completion(shell=shell)
