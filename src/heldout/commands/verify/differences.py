"""What differs between a saved report and the one that its inputs give now."""

import json
import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from heldout import _version, render
from heldout.model.findings import Findings

_MOST = 40
_CLIP = 80
# What another revision of the evaluator words, lists or names in its own way.
_OWN_TO_A_REVISION = "id evaluator reasons warnings method changes guard_cases more_changes".split()


class Difference(Struct, frozen=True):
    field: str
    message: str


def is_older(report: Findings) -> bool:
    return 1 <= report.evaluator.revision < _version.EVALUATOR_REVISION


def between(saved: Findings, document: Any, made: Findings) -> list[Difference]:
    """`document` is the saved JSON, which shows what the report lacks."""
    first, second = (json.loads(render.as_json(each)) for each in (saved, made))
    for report in (first, second):
        del report["inputs"], report["provenance"]
        if report["grader"] and report["grader"]["kind"] == "recorded":
            del report["grader"]["name"]  # It names the runs' formats.
    return list(_walk("", first, second, document, is_older(saved)))[:_MOST]


def _walk(field: str, saved: Any, made: Any, document: Any, older: bool) -> Iterator[Difference]:
    """An `older` report is held only to the verdicts and figures that it has."""
    if isinstance(saved, dict) and isinstance(made, dict):
        for key in saved | made:
            inner = f"{field}.{key}".lstrip(".")
            if older and (key in _OWN_TO_A_REVISION or key not in document):
                continue
            if key in document:
                yield from _walk(inner, saved.get(key), made.get(key), document[key], older)
            elif key in made:
                yield Difference(inner, f"not saved, recomputed {_shown(made[key])}")
    elif isinstance(saved, list) and isinstance(made, list):
        if len(saved) != len(made):
            yield Difference(field, f"saved {len(saved):,} entries, recomputed {len(made):,}")
            return
        for n, entries in enumerate(zip(saved, made, document, strict=True)):
            yield from _walk(f"{field}[{n}]", *entries, older)
    elif not _same(field, saved, made):
        yield Difference(field, f"saved {_shown(saved)}, recomputed {_shown(made)}")


def _shown(value: Any) -> str:
    return json.dumps(value)[:_CLIP]


def _same(field: str, saved: Any, made: Any) -> bool:
    """Last digits depend on the maths library, and an interval's ends on the search for them."""
    if isinstance(saved, float) and isinstance(made, float):
        return math.isclose(saved, made, abs_tol=1e-9 * field.endswith(("lower", "upper")))
    return bool(saved == made)
