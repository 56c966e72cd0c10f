"""Reports and rankings as Python users hold them."""

import os
from typing import TYPE_CHECKING, Any, Self

import msgspec

from heldout import report as render
from heldout.core.findings import Refusal, quoted
from heldout.core.report import Change, Ranking, ReportData
from heldout.report import schema
from heldout.storage import files

if TYPE_CHECKING:
    import polars as pl

    from heldout.engine.listing import Listing


class _Drawn:
    """What reports and rankings share: being shown and saved."""

    __slots__ = ()

    def _draw(self, format: render.Format) -> str:
        assert isinstance(self, ReportData | Ranking)
        return render.draw(self, format)

    def __str__(self) -> str:
        return self._draw("text")

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from heldout.report import html

        return html.framed(self._draw("html"))

    def to_json(self) -> str:
        return self._draw("json")

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    def to_markdown(self) -> str:
        return self._draw("markdown")

    def to_html(self) -> str:
        return self._draw("html")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the format that its suffix names: .txt, .json, .md, .html or .xml."""
        files.write_all({os.fspath(path): self._draw(render.format_of(path))})


class Report(ReportData, _Drawn, frozen=True, kw_only=True, dict=True):
    """A verdict, its reasons and its figures. The fields are those of the JSON report."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a report that was saved as JSON.

        Raises:
            Refusal: If the file is not a report, or comes from a newer version of heldout.
        """
        saved = with_verdict(schema.read(path), os.fspath(path))
        return cls(**msgspec.structs.asdict(saved))

    def __repr__(self) -> str:
        return f"<Report {self.id[:12]}: {self.verdict}>"

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass". Insufficient evidence is no pass."""
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def require_pass(self) -> None:
        """Fail a test unless the verdict is "pass". Insufficient evidence is no pass.

        Raises:
            AssertionError: With the report as its message.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if not self.passed:
            raise AssertionError(str(self))

    def to_frame(self) -> "pl.DataFrame":
        """One row per independent input: both scores, the gain, and both outcomes.

        Raises:
            Refusal: For a cycle's report, whose cases are sealed, and for a loaded report.
        """
        if self.cycle:
            raise Refusal(
                "a cycle's report has no per-case rows, because its cases were sealed",
                "Run compare on the optimize side, or on the held-out side once it is unsealed.",
            )
        rows: pl.DataFrame | None = self.__dict__.get("_rows")
        if rows is None:
            raise Refusal(
                "this report was loaded or copied, and a stored report keeps no per-case rows",
                "Run compare again, or read `changes` for the cases that it lists.",
            )
        return rows.clone()


class RankingReport(Ranking, _Drawn, frozen=True, kw_only=True):
    """Many runs on the same cases, best first. The fields are those of the JSON ranking."""

    def __repr__(self) -> str:
        return f"<RankingReport {self.id[:12]}: {len(self.runs)} runs>"


def with_verdict(saved: render.Result, path: str) -> ReportData:
    if not isinstance(saved, ReportData):
        remedy = "Give the report of a comparison or a gate."
        raise Refusal("it is a ranking, which has no verdict", remedy, path)
    return saved


def report_of(
    findings: ReportData,
    rows: "pl.DataFrame | None" = None,
    listing: "Listing | None" = None,
    **changed: Any,
) -> Report:
    """Findings with their per-case rows, which are dropped where the cases are sealed."""
    report = Report(**msgspec.structs.asdict(findings) | changed)
    report.__dict__["_rows"] = None if report.cycle else rows
    if listing and not report.cycle:
        report.__dict__["_listing"] = listing
    return report


def case_of(report: ReportData, name: str) -> Change:
    """Any compared case of a fresh report that has text, in full; else one that it lists."""
    listing: Listing | None = getattr(report, "_listing", None)
    listed = (*report.changes, *report.guard_cases, *report.more_changes)
    name = name.strip()
    if found := listing.case(name) if listing else next((c for c in listed if c.id == name), None):
        return found
    if listing:
        remedy = "Correct --case or, if you meant the suite, write --cases."
        raise Refusal(f"no compared case has the id {quoted(name)}", remedy)
    raise Refusal(
        f"this report lists no case {quoted(name)}",
        "Sealed cases are never shown."
        if report.cycle
        else "It keeps only changed cases. `heldout compare` with --case shows any.",
    )


def ranking_report_of(ranking: Ranking) -> RankingReport:
    return RankingReport(**msgspec.structs.asdict(ranking))
