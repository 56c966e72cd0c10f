"""Temporary folders for decrypted cases, which the next command removes if their owner is killed.

The owner holds a lock beside each folder. The system drops that lock when the owner dies.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "heldout-private-"
_BLOCKED_SECONDS = 7 * 24 * 3600


@contextmanager
def folder() -> Iterator[Path]:
    """Yield a new folder that only this user can read, and remove it afterwards."""
    from filelock import FileLock

    remove_abandoned()
    path = Path(tempfile.gettempdir(), _PREFIX + os.urandom(16).hex())
    lock = path.with_suffix(".lock")
    try:
        with FileLock(lock, mode=0o600):
            path.mkdir(0o700)
            try:
                # Unlike rmtree, this also removes what a command has made read-only.
                with tempfile.TemporaryDirectory(dir=path, ignore_cleanup_errors=True) as inner:
                    yield Path(inner)
            finally:
                shutil.rmtree(path, ignore_errors=True)
    finally:
        with suppress(OSError):
            lock.unlink()


def remove_abandoned() -> None:
    """Remove this user's folders whose owner has died.

    The command that it started may still be running. An empty file takes the folder's place for a
    week, so that the command can neither write there nor make the folder again.
    """
    with suppress(OSError):
        for path in Path(tempfile.gettempdir()).glob(_PREFIX + "[0-9a-f]" * 32):
            with suppress(OSError):  # A lock that is held raises one too.
                _remove_if_abandoned(path)


def _remove_if_abandoned(path: Path) -> None:
    found = path.lstat()
    if path.is_symlink() or (hasattr(os, "getuid") and found.st_uid != os.getuid()):
        return
    if not path.is_dir():
        if time.time() - found.st_mtime > _BLOCKED_SECONDS:
            path.unlink()
        return
    from filelock import FileLock

    lock = path.with_suffix(".lock")
    with FileLock(lock, timeout=0, mode=0o600):
        shutil.rmtree(path)
        path.touch(0o400, exist_ok=False)
    lock.unlink(missing_ok=True)
