"""The ledger's locks, and its reads and writes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from heldout.model.errors import Refusal
from heldout.render import files

LOCK_SECONDS = 600


class Unwritable(Refusal):
    """A full disk, or a folder that is not ours to write."""


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unwritable(
            f"the ledger cannot be written ({error.strerror or type(error).__name__})",
            "Free some space or mend the permissions, then run the same command again. "
            "XDG_STATE_HOME moves the copy that is kept outside the project.",
            str(path),
        ) from None


def read(path: Path) -> bytes:
    """A file's content; nothing if there is no such file."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise Refusal(
            f"the ledger cannot be read ({error.strerror})",
            "Make it a file that you may read.",
            str(path),
        ) from None


def replace(path: Path, content: bytes, scratch: Path) -> None:
    """Write a file by way of the folder `scratch`, whose lock the caller holds."""
    with _writing(path):
        files.replace(path, content, scratch / f"{path.name}.draft")
        _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            files.sync(descriptor)
        finally:
            os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that the system drops if this process dies. Git ignores its whole folder."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        with _writing(path):
            _make_folder(path.parent)
            ignore = path.parent / ".gitignore"
            if not read(ignore):
                ignore.write_bytes(b"*\n")
            try:
                stack.enter_context(FileLock(path, timeout=LOCK_SECONDS))
            except Timeout:
                raise Refusal(
                    f"another heldout has held the ledger for {LOCK_SECONDS} seconds",
                    "Let it finish or stop it, then try again.",
                    str(path),
                ) from None
        yield
