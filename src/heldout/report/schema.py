"""The published JSON schemas, and saved reports read back.

`python -m heldout.render.schema` rewrites the schema files after a change to findings.py.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from heldout.core.findings import Refusal
from heldout.core.report import Ranking, ReportData
from heldout.report import Result

FOLDER = Path(__file__).parents[1] / "schemas"
KINDS: dict[str, type[Result]] = {"heldout-report/v1": ReportData, "heldout-ranking/v1": Ranking}

# These have defaults in Python, but every stored file has them.
_ALWAYS = {
    "ReportData": "schema warnings primary outcomes strata guards slices retrieval holdout_digest",
    "Ranking": "schema warnings holdout_digest",
    "Holes": "error absent ungraded unknown",
}


def file_of(name: str) -> Path:
    return FOLDER / (name.replace("/", "-") + ".json")


def generated(name: str) -> dict[str, Any]:
    """The JSON Schema of a format. It admits more fields, which a version may gain."""
    schema = json.loads(json.dumps(msgspec.json.schema(KINDS[name])))  # Tuples become lists.
    for title, definition in schema["$defs"].items():
        required = {*definition["required"], *_ALWAYS.get(title, "").split()}
        definition["required"] = [key for key in definition["properties"] if key in required]
        if "description" in definition:
            definition["description"] = " ".join(definition["description"].split())
    schema["$defs"][KINDS[name].__name__]["properties"]["reasons"]["minItems"] = 1
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": name, **schema}


def read(path: str | os.PathLike[str]) -> Result:
    """A saved report or ranking.

    Raises:
        Refusal: If the file is anything else, is damaged, or comes from a newer version.
    """
    return result_of(document(path), os.fspath(path))


def document(path: str | os.PathLike[str]) -> Any:
    """A saved file's JSON, just as it stands."""
    from heldout.readers import (
        encoding,
        jsontext,  # They would slow --help.
    )

    text = encoding.read_text(path)
    try:
        return jsontext.parse_finite(text.encode(), "")
    except Refusal as error:
        line = f"{error.where.strip()}: " if error.where else ""
        raise Refusal.of(
            "not_a_report.json", os.fspath(path), line=line, problem=error.finding
        ) from None


def result_of(document: Any, where: str) -> Result:
    """The report or ranking that a saved file's JSON holds."""
    kind = _kind(document, where)
    if missing := [key for key in _ALWAYS[kind.__name__].split() if key not in document]:
        raise Refusal.of("report_damaged.missing", where, missing=missing)
    try:
        result = msgspec.convert(document, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refusal.of("report_damaged", where, error=error) from None
    if not result.reasons:
        raise Refusal.of("report_damaged.reasons", where)
    return result


def _kind(document: object, where: str) -> type[Result]:
    name = document.get("schema") if isinstance(document, dict) else None
    if isinstance(name, str) and name in KINDS:
        return KINDS[name]
    if isinstance(name, str) and re.fullmatch(r"heldout-(report|ranking)/v[1-9][0-9]*", name):
        raise Refusal.of("newer_format.report", where, name=name)
    raise Refusal.of("not_a_report", where, kinds=" or ".join(KINDS))


if __name__ == "__main__":
    for known in KINDS:
        file_of(known).write_bytes(json.dumps(generated(known), indent=2).encode() + b"\n")
