"""Results to stdout and files; notes and progress to stderr."""

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from heldout import render
from heldout.model import progress
from heldout.model.errors import Refusal
from heldout.model.findings import Findings
from heldout.render import files
from heldout.render.escape import inert

EXIT_CODES = {"pass": 0, "fail": 1, "not_passed": 1, "insufficient": 3}

_COLOURS = {"PASS.": 32, "FAIL.": 31, "NOT PASSED.": 31, "INSUFFICIENT.": 33, "Warning:": 33}


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # Closed by the caller, who wants only the exit code.
        return
    try:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:  # As under `| head`. The exit code must still be the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def data(text: str) -> None:
    """A result for programs, exactly as it is."""
    _write(sys.stdout, text)


def prose(text: str) -> None:
    """A result for people: wrapped and coloured on a terminal, plain anywhere else."""
    if sys.stdout and sys.stdout.isatty():
        text = "".join(_dressed(line) + "\n" for line in text.splitlines())
    _write(sys.stdout, text)


def _dressed(line: str) -> str:
    if not line.startswith(" "):
        width = min(100, shutil.get_terminal_size().columns)
        line = textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
    if not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        for word, colour in _COLOURS.items():
            if line.startswith(word):
                return f"\x1b[1;{colour}m{word}\x1b[0m{line.removeprefix(word)}"
    return line


def show(result: Any, format: render.PlainFormat, *blocks: Iterable[str]) -> None:
    """Print a result as JSON, or else these paragraphs of lines."""
    if format == "json":
        data(render.as_json(result))
        return
    paragraphs = ("\n".join(map(inert, block)) for block in blocks)
    prose("\n\n".join(filter(None, paragraphs)) + "\n")


def note(line: str) -> None:
    _write(sys.stderr, inert(line) + "\n")


def check_targets(paths: Sequence[str], inputs: Sequence[str | None] = ()) -> None:
    """Refuse an --out that could not be written, or would replace an input, before any work."""
    for path in paths:
        render.format_of(path)
        target = Path(path)
        if target.is_dir() or not target.parent.is_dir():
            raise Refusal(
                "a report cannot be written there", "Name a file in a folder that exists.", path
            )
        sources = [source.partition("#")[0] for source in inputs if source] + list(inputs)
        if target.exists() and any(s and Path(s).exists() and target.samefile(s) for s in sources):
            raise Refusal("--out would replace an input file", "Choose another name.", path)


def wants_text(format: render.Format, out: Sequence[str], include_text: bool) -> bool:
    """Whether to read inputs and outputs: on request, or because an HTML page shows them."""
    return include_text or "html" in (format, *map(render.format_of, out))


def _drawn(result: render.Result, format: render.Format, include_text: bool) -> str:
    """HTML shows whatever text a result has. The other formats do so only on request."""
    shows_text = include_text or format == "html"
    return render.draw(result if shows_text else render.without_text(result), format)


def save(result: render.Result, out: Sequence[str], *, include_text: bool = False) -> None:
    """Write a result to every file, or to none."""
    files.write_all({path: _drawn(result, render.format_of(path), include_text) for path in out})


def deliver(
    result: render.Result, format: render.Format, out: Sequence[str], *, include_text: bool = False
) -> int:
    """Save and print a result, and give its exit code."""
    printed = _drawn(result, format, include_text)
    save(result, out, include_text=include_text)
    (prose if format == "text" else data)(printed)
    return EXIT_CODES[result.verdict] if isinstance(result, Findings) else 0


@contextmanager
def showing_progress() -> Iterator[None]:
    """One line that updates itself on a terminal; elsewhere, a line every ten seconds."""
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
