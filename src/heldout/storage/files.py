"""Writes that are whole and synced, or do not happen."""

import os
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from heldout.core.findings import Refusal


def replace(path: Path, content: bytes, draft: Path) -> None:
    """Write a file by way of `draft`, which is on the same disk and is gone afterwards."""
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            sync(file.fileno())
        # Windows refuses for as long as a reader has the file open.
        for _ in range(50 if sys.platform == "win32" else 0):
            with suppress(PermissionError):
                return os.replace(draft, path)
            time.sleep(0.05)
        return os.replace(draft, path)
    finally:
        _discard(draft)


def sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync stops at the drive's cache.
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def write_all(contents: Mapping[str, str]) -> None:
    """Write each text to its path, as UTF-8 with line feeds.

    Raises:
        Refusal: If any file cannot be written. Every path is then as it was.
    """
    path = ""
    try:
        with ExitStack() as scratch, ExitStack() as undo:
            for path, content in contents.items():
                data = content.encode("utf-8", "backslashreplace")
                _swap(Path(os.path.realpath(path)), data, scratch, undo)
            undo.pop_all()
    except OSError as error:
        raise Refusal.of("cannot_write", path, error=error.strerror or error) from None


def _swap(target: Path, content: bytes, scratch: ExitStack, undo: ExitStack) -> None:
    draft = _beside(target, scratch)
    if not target.exists():
        replace(target, content, draft)
        undo.callback(target.unlink)
        return
    if not target.is_file():
        raise OSError("it is not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError("it is read-only")
    earlier = _beside(target, scratch)
    shutil.copy2(target, earlier)
    draft.touch()
    shutil.copymode(target, draft)
    replace(target, content, draft)
    undo.callback(earlier.replace, target)


def _beside(target: Path, scratch: ExitStack) -> Path:
    path = target.parent / f".heldout-{os.urandom(8).hex()}.tmp"
    scratch.callback(_discard, path)
    return path


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
