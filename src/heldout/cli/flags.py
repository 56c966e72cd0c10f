"""Where a report goes: the terminal, files and a receipt. And the exit code of its verdict."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from heldout import report as render
from heldout.cli import output
from heldout.core.findings import Refusal
from heldout.core.options import Reading
from heldout.core.policy import Measurement
from heldout.core.report import ReportData
from heldout.storage import files

if TYPE_CHECKING:
    from heldout.api.receipts import Signer


EXIT_CODES = {"pass": 0, "fail": 1, "not_passed": 1, "insufficient": 3}

# From a JSON report's path and text to those of its receipt.
Signing = Callable[[str, str], tuple[str, str]]


def check_targets(paths: Sequence[str], inputs: Sequence[str | None] = ()) -> None:
    """Refuse an --out that could not be written, or would replace an input, before any work."""
    for path in paths:
        render.format_of(path)
        target = Path(path)
        if target.is_dir() or not target.parent.is_dir():
            raise Refusal.of("cannot_write.report", path)
        sources = [source.partition("#")[0] for source in inputs if source] + list(inputs)
        if target.exists() and any(s and Path(s).exists() and target.samefile(s) for s in sources):
            raise Refusal.of("output_replaces_input", path)


def wants_text(format: render.Format, out: Sequence[str], include_text: bool) -> bool:
    """Whether to read inputs and outputs: on request, or because an HTML page shows them."""
    return include_text or "html" in (format, *map(render.format_of, out))


def _draw(result: render.Result, format: render.Format, include_text: bool) -> str:
    """HTML shows whatever text a result has. The other formats do so only on request."""
    shows_text = include_text or format == "html"
    return render.draw(result if shows_text else render.without_text(result), format)


def _draw_files(result: render.Result, out: Sequence[str], include_text: bool) -> dict[str, str]:
    return {path: _draw(result, render.format_of(path), include_text) for path in out}


def save(result: render.Result, out: Sequence[str]) -> None:
    """Write a result to every file, or to none."""
    files.write_all(_draw_files(result, out, include_text=False))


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
    printed = (
        _draw(result, format, include_text) if case is None else _draw_case(result, format, case)
    )
    contents = _draw_files(result, out, include_text)
    if sign:
        contents |= dict(sign(path, contents[path]) for path in _json_files(out))
    files.write_all(contents)
    (output.prose if format == "text" else output.data)(printed)
    return EXIT_CODES[result.verdict] if isinstance(result, ReportData) else 0


def _draw_case(result: render.Result, format: render.Format, name: str) -> str:
    from heldout.report.objects import case_of  # It loads Polars, which --help must not.
    from heldout.report.text import draw_case

    if format not in ("text", "json") or not isinstance(result, ReportData):
        raise Refusal.of("case_format")
    change = case_of(result, name)
    return draw_case(result, change) if format == "text" else render.as_json(change)


def _json_files(out: Sequence[str]) -> list[str]:
    return [path for path in out if render.format_of(path) == "json"]


@dataclass(frozen=True, kw_only=True)
class Destination:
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
            self._signer.hash_inputs(filter(None, inputs))

    def deliver(self, report: ReportData, inputs: Sequence[str | None] = ()) -> int:
        """`inputs` are the files besides the two runs, which a receipt vouches for too."""
        return deliver(report, self.format, self.out, sign=self._signing(report, inputs))

    def _signing(self, report: ReportData, inputs: Sequence[str | None]) -> Signing | None:
        return self._signer.signing(report, list(filter(None, inputs))) if self._signer else None

    @cached_property
    def _signer(self) -> "Signer | None":
        if self.sign is None:
            return None
        from heldout.api import receipts

        if not (reports := _json_files(self.out)):
            raise Refusal.of("nothing_to_sign")
        for path in map(receipts.beside, reports):
            if os.path.isdir(path):
                raise Refusal.of("cannot_write.receipt", path)
        return receipts.Signer.load(self.sign)


@dataclass(frozen=True, kw_only=True)
class CaseDestination(Destination):
    """The same, for a report that lists its cases.

    Attributes:
        include_text: Put inputs and outputs into the report's list of changed cases.
    """

    include_text: bool = False

    @property
    def with_text(self) -> bool:
        return wants_text(self.format, self.out, self.include_text)

    def deliver(
        self, report: ReportData, inputs: Sequence[str | None] = (), case: str | None = None
    ) -> int:
        sign, text = self._signing(report, inputs), self.include_text
        return deliver(report, self.format, self.out, include_text=text, sign=sign, case=case)


DestinationFlags = Annotated[Destination, Parameter(name="*", group="Output")]
CaseDestinationFlags = Annotated[CaseDestination, Parameter(name="*", group="Output")]
ReadingFlags = Annotated[Reading, Parameter(name="*", allow_leading_hyphen=True)]
MeasurementFlags = Annotated[
    Measurement, Parameter(name="*", group="Measurement", allow_leading_hyphen=True)
]
