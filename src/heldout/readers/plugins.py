"""Readers that other packages add under the entry point group `heldout.readers`."""

import os
import sys
from contextlib import suppress

from heldout.model.errors import Refusal, quoted
from heldout.readers.tables.table import Reader

_GROUP = "heldout.readers"


def installed() -> list[Reader]:
    if not any(map(_may_declare, sys.path)):
        return []
    from importlib.metadata import entry_points

    found = []
    for point in sorted(entry_points(group=_GROUP), key=lambda point: point.name):
        try:
            reader = point.load()
            if not isinstance(reader, Reader):
                raise TypeError(f"{point.value} is not a heldout.readers.Reader")
        except Exception as error:
            raise Refusal(
                f"the reader plug-in {quoted(point.name)} does not load: {error!r}",
                "Repair or uninstall the package that provides it.",
            ) from error
        found.append(reader)
    return found


def _may_declare(folder: str) -> bool:
    """A quick look, since importlib.metadata takes longer than reading a small run."""
    try:
        entries = os.listdir(folder or ".")
    except OSError:
        return os.path.isfile(folder)  # A zip file of packages.
    for entry in entries:
        if entry.lower().endswith((".dist-info", "egg-info")):
            with (
                suppress(OSError),
                open(os.path.join(folder, entry, "entry_points.txt"), "rb") as f,
            ):
                if _GROUP.encode() in f.read():
                    return True
    return False
