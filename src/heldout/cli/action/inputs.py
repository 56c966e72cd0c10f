"""The Action's inputs, which action.yml passes as environment variables."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from heldout.model.errors import Refusal, quoted

PREFIX = "HELDOUT_ACTION_"


def given(environment: Mapping[str, str], name: str) -> str:
    return environment.get(PREFIX + name.upper().replace("-", "_"), "").strip()


def _matching(environment: Mapping[str, str], name: str, pattern: str, wanted: str) -> str:
    value = given(environment, name)
    if not re.fullmatch(pattern, value):
        raise Refusal(f"the input `{name}` is {quoted(value)}", f"Set it to {wanted}.")
    return value


def command_line(
    environment: Mapping[str, str], reports: list[Path], key: Path | None
) -> list[str]:
    """The arguments for heldout. No shell reads them."""
    command = _matching(environment, "command", "compare|gate", "compare or gate")
    runs = [
        _matching(environment, arm, ".+", "the path of a result file or folder, or @NAME")
        for arm in ("baseline", "candidate")
    ]
    try:
        flags = shlex.split(given(environment, "args"))
    except ValueError as error:
        raise Refusal(f"the input `args` cannot be split: {error}", "Mend its quotes.") from None
    flags += [f"--sign={key}"] if key else []
    return [command, *flags, *(f"--out={path}" for path in reports), "--", *runs]


@dataclass(frozen=True)
class Thread:
    """Where the comment goes. `commit` is the pull request's head, if the event names it."""

    name: str
    number: int
    commit: str | None

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self | None:
        """None if no comment is wanted, or there is no pull request."""
        wanted = _matching(environment, "comment", "true|false", "true or false") == "true"
        name = _matching(environment, "name", "[^\n]{1,200}", "one short line")
        number = _matching(environment, "pull-request", "([1-9][0-9]{0,9})?", "a number")
        if not wanted:
            return None
        if number:
            return cls(name, int(number), None)
        try:
            event = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())
            request = event["pull_request"]
            return cls(name, int(request["number"]), str(request["head"]["sha"]))
        except (KeyError, TypeError, ValueError, OSError):
            return None
