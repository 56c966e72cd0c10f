"""Results to stdout; notes and progress to stderr."""

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from heldout import report
from heldout.core import progress
from heldout.core.findings import Refusal
from heldout.core.report import Note
from heldout.report import layout
from heldout.report.escape import inert

_COLOURS = {"PASS.": 32, "FAIL.": 31, "NOT PASSED.": 31, "INSUFFICIENT.": 33, "Warning:": 33}

table = layout.align


def _write(stream: TextIO | None, text: str, *, as_utf8: bool = False) -> None:
    if stream is None:  # Closed by the caller, who wants only the exit code.
        return
    try:
        if as_utf8 and hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(text.encode("utf-8", "backslashreplace"))
        else:
            encoding = stream.encoding or "utf-8"
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        # Under `| head`, the exit code must still be the verdict.
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise Refusal.of("cannot_write.stdout", "stdout", error=error.strerror) from None


def data(text: str) -> None:
    """Print a result for programs: UTF-8 with line feeds, whatever the system's code page."""
    _write(sys.stdout, text, as_utf8=True)


def prose(text: str) -> None:
    """Print a result for people: wrapped and coloured on a terminal, plain anywhere else."""
    if sys.stdout and sys.stdout.isatty():
        text = "".join(_style(line) + "\n" for line in text.splitlines())
    _write(sys.stdout, text)


def _style(line: str) -> str:
    if not line.startswith(" "):
        width = min(100, shutil.get_terminal_size().columns)
        line = textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
    if not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        for word, colour in _COLOURS.items():
            if line.startswith(word):
                return f"\x1b[1;{colour}m{word}\x1b[0m{line.removeprefix(word)}"
    return line


def show(result: Any, format: report.Format, *blocks: Iterable[str]) -> None:
    """Print a result as JSON, or else these paragraphs of lines."""
    if format == "json":
        data(report.as_json(result))
    else:
        prose(layout.paragraphs(blocks))


def note(line: str) -> None:
    _write(sys.stderr, inert(line) + "\n")


def warn(message: str) -> None:
    note(f"Warning: {message}")


def warnings(notes: Iterable[Note]) -> list[str]:
    return [f"Warning: {note.message}" for note in notes]


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show one line that updates itself on a terminal; elsewhere, a line every ten seconds."""
    live = bool(sys.stderr and sys.stderr.isatty())
    due = time.monotonic() + (0.5 if live else 10)
    drawn = False

    def show(task: str, done: int, total: int) -> None:
        nonlocal due, drawn
        if done >= total and drawn:
            drawn = False
            _write(sys.stderr, "\r\x1b[K")
        if done >= total or time.monotonic() < due:
            return
        due = time.monotonic() + (0.1 if live else 10)
        line = f"{inert(task)[-60:]}: {done / total:.0%}"
        drawn = live
        _write(sys.stderr, f"\r{line}\x1b[K" if live else f"{line}\n")

    with progress.listening(show):
        try:
            yield
        finally:
            show("", 1, 1)
