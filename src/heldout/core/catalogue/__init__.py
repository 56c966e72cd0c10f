"""The catalogue: the kind and the wording of every finding, in the TOML files beside this one.

An entry is `[KIND.KEY]` with `says` and, if something can be done, `fix`. The code is the key up to
any dot, so `"code.variant"` gives one code a second wording. `core.wording` has the syntax.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

# refusal: no verdict. doubt: stops a pass that depends on it. note: changes nothing.
# reason: says why a verdict was reached. part: a phrase inside another finding.
Kind = Literal["refusal", "doubt", "note", "reason", "part"]


@dataclass(frozen=True)
class Entry:
    key: str
    kind: Kind
    says: str
    fix: str = ""

    @property
    def code(self) -> str:
        return self.key.partition(".")[0]


@cache
def _files() -> list[Path]:
    """Return the files with the engine's first, since most commands need no other."""
    return sorted(Path(__file__).parent.glob("*.toml"), key=lambda p: (p.stem != "engine", p))


@cache
def _read(path: Path) -> dict[str, Entry]:
    kinds = tomllib.loads(path.read_text("utf-8"))
    return {
        key: Entry(key, kind, **texts)  # type: ignore[arg-type]
        for kind, table in kinds.items()
        for key, texts in table.items()
    }


def entry(key: str) -> Entry:
    for path in _files():
        if found := _read(path).get(key):
            return found
    raise KeyError(f"the catalogue has no finding {key!r}")


def entries() -> Iterator[Entry]:
    for path in _files():
        yield from _read(path).values()
