"""A benchmark's files, given directly or somewhere in a folder."""

from collections.abc import Callable
from typing import Any

from heldout.core.findings import Refusal
from heldout.readers.harness import support
from heldout.readers.source import Source


def document(file: Source, word: bytes) -> Any:
    """So that a large table in a folder is not parsed once more for each benchmark."""
    return file.document if word in file.head or file.size < 1 << 22 else None


def files(source: Source, mark: Callable[[Source], bool], *patterns: str) -> list[Source]:
    """The file itself or, of a folder, the files of the first pattern that leads to the mark."""
    if not source.path.is_dir():
        # FILE#KEY asks for one list of a document as a plain table.
        keyed = source.pick is not None and support.has(source.document, source.pick)
        return [source] if not keyed and mark(source) else []
    for pattern in patterns:
        paths = sorted(path for path in source.path.glob(pattern) if path.is_file())
        found = [Source(path, source.options) for path in paths if path.name[:2] != "._"]
        try:
            if found and mark(found[0]):
                return found
        except Refusal:  # Whichever reader takes the folder will meet this file again.
            continue
    return []
