"""Results to stdout and files; notes and progress to stderr."""

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from cyclopts import Parameter

from heldout import render
from heldout.model import progress
from heldout.model.errors import Refusal
from heldout.model.findings import Findings
from heldout.render import files
from heldout.render.escape import inert

if TYPE_CHECKING:
    from heldout.commands.receipts import Signer

EXIT_CODES = {"pass": 0, "fail": 1, "not_passed": 1, "insufficient": 3}

# From a JSON report's path and text to those of its receipt.
Signing = Callable[[str, str], tuple[str, str]]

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


def _drawn_files(result: render.Result, out: Sequence[str], include_text: bool) -> dict[str, str]:
    return {path: _drawn(result, render.format_of(path), include_text) for path in out}


def save(result: render.Result, out: Sequence[str]) -> None:
    """Write a result to every file, or to none."""
    files.write_all(_drawn_files(result, out, include_text=False))


def deliver(
    result: render.Result,
    format: render.Format,
    out: Sequence[str],
    *,
    include_text: bool = False,
    sign: Signing | None = None,
    case: str | None = None,
) -> int:
    """Save a result, print it or one of its cases, and give its exit code."""
    printed = _drawn(result, format, include_text) if case is None else _case(result, format, case)
    contents = _drawn_files(result, out, include_text)
    if sign:
        contents |= dict(sign(path, contents[path]) for path in _json_files(out))
    files.write_all(contents)
    (prose if format == "text" else data)(printed)
    return EXIT_CODES[result.verdict] if isinstance(result, Findings) else 0


def _case(result: render.Result, format: render.Format, name: str) -> str:
    from heldout.commands.report import case_of
    from heldout.render.text import draw_case

    if format not in ("text", "json") or not isinstance(result, Findings):
        raise Refusal("--case prints a case of a comparison, as text or json", "Leave it out.")
    change = case_of(result, name)
    return draw_case(result, change) if format == "text" else render.as_json(change)


def _json_files(out: Sequence[str]) -> list[str]:
    return [path for path in out if render.format_of(path) == "json"]


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where a verdict goes. Call `check` before any work, and `deliver` after it.

    Attributes:
        format: What to print.
        out: Also write the report to this file, in the format of its suffix. May repeat.
        sign: A private SSH Ed25519 key file. Each JSON --out gets a receipt signed with it.
    """

    format: render.Format = "text"
    out: tuple[str, ...] = ()
    # A key that is given in place of its file starts with a hyphen, and must not be echoed.
    sign: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None

    def check(self, inputs: Sequence[str | None]) -> None:
        """Refuse a target that cannot be written, or a key that cannot sign."""
        check_targets(self.out, [*inputs, self.sign] if self._signer else inputs)
        if self._signer:
            self._signer.witness(filter(None, inputs))

    def deliver(self, report: Findings, inputs: Sequence[str | None] = ()) -> int:
        """`inputs` are the files besides the two runs, which a receipt vouches for too."""
        return deliver(report, self.format, self.out, sign=self._signing(report, inputs))

    def _signing(self, report: Findings, inputs: Sequence[str | None]) -> Signing | None:
        return self._signer.vouching(report, list(filter(None, inputs))) if self._signer else None

    @cached_property
    def _signer(self) -> "Signer | None":
        if self.sign is None:
            return None
        from heldout.commands import receipts

        if not (reports := _json_files(self.out)):
            raise Refusal("--sign has no JSON report to sign", "Add --out NAME.json.")
        for path in map(receipts.beside, reports):
            if os.path.isdir(path):
                raise Refusal("a receipt cannot be written there", "Choose another --out.", path)
        return receipts.Signer.load(self.sign)


@dataclass(frozen=True, kw_only=True)
class CaseOutput(Output):
    """The same, for a report that lists its cases.

    Attributes:
        include_text: Put inputs and outputs into the report's list of changed cases.
    """

    include_text: bool = False

    @property
    def with_text(self) -> bool:
        return wants_text(self.format, self.out, self.include_text)

    def deliver(
        self, report: Findings, inputs: Sequence[str | None] = (), case: str | None = None
    ) -> int:
        sign, text = self._signing(report, inputs), self.include_text
        return deliver(report, self.format, self.out, include_text=text, sign=sign, case=case)


OutputFlags = Annotated[Output, Parameter(name="*", group="Output")]
CaseOutputFlags = Annotated[CaseOutput, Parameter(name="*", group="Output")]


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
