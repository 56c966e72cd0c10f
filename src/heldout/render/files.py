"""Writing several files so that either all of them change or none does."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from heldout.model.errors import Refusal


def write_all(contents: Mapping[str, str]) -> None:
    """Write each text to its path, as UTF-8 with line feeds.

    Raises:
        Refusal: If any file cannot be written. Every path is then as it was.
    """
    path = ""
    try:
        with ExitStack() as scratch, ExitStack() as undo:
            staged = {}
            for path, content in contents.items():
                target = Path(os.path.realpath(path))
                draft = _beside(target, scratch)
                draft.write_bytes(content.encode("utf-8", "backslashreplace"))
                staged[path] = (draft, target)
            for path in staged:
                _swap(*staged[path], scratch, undo)
            undo.pop_all()
    except OSError as error:
        raise Refusal(
            f"it cannot be written ({error.strerror or error})", "Choose another path.", path
        ) from None


def _swap(draft: Path, target: Path, scratch: ExitStack, undo: ExitStack) -> None:
    if not target.exists():
        draft.replace(target)
        undo.callback(target.unlink)
        return
    if not target.is_file():
        raise OSError("it is not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError("it is read-only")
    earlier = _beside(target, scratch)
    shutil.copy2(target, earlier)
    shutil.copymode(target, draft)
    draft.replace(target)
    undo.callback(earlier.replace, target)


def _beside(target: Path, scratch: ExitStack) -> Path:
    path = target.parent / f".heldout-{secrets.token_hex(8)}.tmp"
    scratch.callback(_discard, path)
    return path


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
