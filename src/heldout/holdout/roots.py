"""Finding the folders that have a plan or a seal. Every command asks, so this loads neither."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from heldout.readers import Data, is_path
from heldout.readers.source import locate
from heldout.storage import repository

PLAN: Final = "heldout.toml"
FOLDER: Final = ".heldout"


def is_plan(path: Path) -> bool:
    """Return whether a file holds a plan, sound or not. One with nothing but [check] does not."""
    try:
        return os.path.isfile(path) and [*tomllib.loads(path.read_text("utf-8-sig"))] != ["check"]
    except (OSError, ValueError, RecursionError):
        return True


def starts(inputs: Iterable[Data]) -> list[Path]:
    """Return the working directory and each input file."""
    return [Path(), *(locate(data)[0] for data in inputs if is_path(data))]


def above(paths: Iterable[Path]) -> list[Path]:
    """Return the projects at or above these paths, or their links' targets, nearest first."""
    ends = [Path(at(path)) for path in paths for at in (os.path.realpath, os.path.abspath)]
    folders = dict.fromkeys(folder for end in ends for folder in (end, *end.parents))
    found = (
        Path(os.path.realpath(folder))
        for folder in folders
        if os.path.isdir(folder / FOLDER) or is_plan(folder / PLAN)
    )
    return list(dict.fromkeys(found))


def around(inputs: Iterable[Data]) -> list[Path]:
    """Return the projects above the `starts`, or else the sealed ones in their repository."""
    paths = starts(inputs)
    if found := above(paths):
        return found
    real = dict.fromkeys(Path(os.path.realpath(path)) for path in paths)
    folders = dict.fromkeys(path if os.path.isdir(path) else path.parent for path in real)
    return above(root for folder in folders for root in repository.sealed_beside(folder))
