"""The report as Python users hold it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from heldout import render
from heldout.errors import Refusal
from heldout.findings import Findings

if TYPE_CHECKING:
    import polars as pl


class Report(Findings, frozen=True, kw_only=True, dict=True):
    """A verdict, its reasons and its figures. The fields are those of the JSON report."""

    @classmethod
    def _of(cls, findings: Findings, rows: "pl.DataFrame | None" = None, **changed: Any) -> Self:
        report = cls(**msgspec.structs.asdict(findings) | changed)
        report.__dict__["_rows"] = rows
        return report

    def __str__(self) -> str:
        return render.draw(self, "text")

    def to_json(self) -> str:
        return render.draw(self, "json")

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report in the format that the file's suffix names."""
        content = render.draw(self, render.format_of(path))
        try:
            Path(path).write_text(content, encoding="utf-8")
        except OSError as error:
            raise Refusal(
                f"it cannot be written ({error.strerror})", "Choose another path.", os.fspath(path)
            ) from None
