"""The files that make up the plan's two systems, by which `gate --run` knows a repeated look.

A command may read any file, so every file of the project counts. One too many only costs a look,
whereas one too few would give a changed system the verdict of the old one.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from heldout.core.findings import Refusal
from heldout.holdout.roots import FOLDER
from heldout.storage import repository

_LARGE = 1 << 24  # Bytes. A larger file is known by its size and time.


def versions(root: Path, words: Iterable[str], reports: Iterable[str]) -> dict[str, str]:
    """Return a version of each file of the project, and of each that a command's words name.

    The files in `reports` are the gate's own output, and are left out.
    """
    named = (root / word.rpartition("=")[2] for word in words)
    outputs, found = {os.path.realpath(path) for path in reports}, {}
    for path in filter(os.path.isfile, {*_project_files(root), *named}):
        if FOLDER not in path.parts and os.path.realpath(path) not in outputs:
            with suppress(OSError, ValueError):
                found[os.path.relpath(path, root)] = _version(path)
    return found


def _version(path: Path) -> str:
    if (stat := path.stat()).st_size > _LARGE:
        return f"{stat.st_size} {stat.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _project_files(root: Path) -> Iterator[Path]:
    """Yield the files under the plan's folder, and those of its repository that git lists."""
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not _is_tooling(Path(folder, name))]
        yield from (Path(folder, name) for name in names)
    if top := repository.root_of(root):
        with suppress(repository.GitFailed, Refusal):
            listing = repository.git(top, "ls-files", "-z", "-co", "--exclude-standard")
            yield from (top / os.fsdecode(name) for name in listing.split(b"\0"))


def _is_tooling(folder: Path) -> bool:
    installed = folder.name in (".git", "__pycache__", "node_modules")
    return installed or os.path.exists(folder / "pyvenv.cfg")
