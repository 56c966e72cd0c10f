"""SHA-256 of an input as it was given, worked out beside the reading of it."""

import hashlib
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_CHUNK = 1 << 22


@contextmanager
def hashing(path: Path) -> Iterator[Callable[[], str | None]]:
    """Hash in a thread, which stops on leaving. What is yielded waits for the digest."""
    if path.is_file() and path.stat().st_size < _CHUNK:  # Done before a thread would start.
        yield partial(sha256, path)
        return
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(sha256, path, stop).result
        finally:
            stop.set()


def sha256(path: Path, stop: threading.Event | None = None) -> str | None:
    """None for a pipe, which can be read only once, and for what cannot be read."""
    try:
        if path.is_file():
            return _of_file(path, stop)
        if not path.is_dir():
            return None
        lines = (
            f"{_of_file(path / name, stop)}  ".encode() + os.fsencode(name) + b"\n"
            for name in sorted(_names(path, "", set(), stop))
        )
        return hashlib.sha256(b"".join(lines)).hexdigest()
    except OSError:
        return None


def _require_wanted(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise InterruptedError


def _of_file(path: Path, stop: threading.Event | None) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        piece = memoryview(mmap.mmap(-1, _CHUNK))  # Its pages cost nothing until filled.
        while size := file.readinto(piece):
            _require_wanted(stop)
            digest.update(piece[:size])
    return digest.hexdigest()


def _names(
    folder: Path, prefix: str, seen: set[Path], stop: threading.Event | None
) -> Iterator[str]:
    """The files at or below a folder, but for hidden ones."""
    _require_wanted(stop)
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield prefix + path.name
        elif path.is_dir() and path.resolve() not in seen:
            yield from _names(path, f"{prefix}{path.name}/", seen, stop)
