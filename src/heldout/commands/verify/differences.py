"""What differs between a saved report and the one that its inputs give now."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from heldout import _version, render
from heldout.model.findings import Findings

_MOST = 40
_CLIP = 80
_ESTIMATE = (
    "metric n baseline candidate delta lower upper p wins losses ties clusters method df alpha "
    "threshold lower_is_better rate left_out"
)
# The keys of revision 1, by the path of their object. This table never grows: it tells a field
# that came later from one that was deleted. An object that it leaves out can gain no key.
_FIRST_KEYS = {
    "": "schema id verdict split reasons warnings primary outcomes strata guards slices retrieval "
    "judged grader judge trials selection holdout_digest exposed generalization cycle policy "
    "evaluator inputs changes",
    "reasons|warnings": "code message",
    "primary|strata.optimize|strata.held_out": _ESTIMATE,
    "guards": f"{_ESTIMATE} guard verdict",
    "slices": f"{_ESTIMATE} field value verdict required",
    "outcomes|retrieval|judged|judge": "baseline candidate n depth uncorrected_delta",
    "outcomes.(baseline|candidate)": "error absent ungraded unknown",
    "retrieval.(baseline|candidate)": "recall_at_k mrr",
    "judge.(baseline|candidate)": "agreement lower upper kappa",
    "strata": "optimize held_out",
    "grader|evaluator": "kind name revision",
    "selection": "total other_split shared_with_optimize excluded_training excluded_cluster "
    "exposed not_asked not_retrieval clones evaluated",
    "generalization": "optimize_lift held_out_lift ratio decision",
    "cycle": "name look looks closed earlier_looks leaked hypothesis expected_failures "
    "plan_digest seal_digest",
    "policy": "metric range lower_is_better oracle extract cluster trials split alpha min_cases "
    "method trust_holes regex_budget gate min_delta margin max_broken guard slice require_slice",
    "changes": "id direction baseline candidate baseline_outcome candidate_outcome fields input "
    "expected baseline_output candidate_output",
}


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
        if is_older(saved):
            del report["reasons"], report["warnings"], report["evaluator"]["revision"]
    if is_older(saved):
        second["changes"] = _as_first_listed(second["changes"], first["changes"])
    may_lack = is_older(saved) or saved.evaluator.revision == 1
    return list(_walk("", first, second, document, may_lack))[:_MOST]


def _as_first_listed(made: list[Any], saved: list[Any]) -> list[Any]:
    """Revision 1 listed 500 changes each way, and found their texts under fewer names."""
    kept = [
        change
        for direction in ("loss", "win")
        for change in [each for each in made if each["direction"] == direction][:500]
    ]
    for change, stored in zip(kept, saved, strict=False):
        for text in {"input", "expected", "baseline_output", "candidate_output"} - stored.keys():
            change.pop(text, None)
    return kept


def _walk(field: str, saved: Any, made: Any, document: Any, may_lack: bool) -> Iterator[Difference]:
    if isinstance(saved, dict) and isinstance(made, dict):
        for key in saved | made:
            inner = f"{field}.{key}".lstrip(".")
            if key in document:
                yield from _walk(inner, saved.get(key), made.get(key), document[key], may_lack)
            elif key in made and not (may_lack and _came_later(field, key)):
                yield Difference(inner, f"not saved, recomputed {_shown(made[key])}")
    elif isinstance(saved, list) and isinstance(made, list):
        if len(saved) != len(made):
            yield Difference(field, f"saved {len(saved):,} entries, recomputed {len(made):,}")
            return
        for n, entries in enumerate(zip(saved, made, document, strict=True)):
            yield from _walk(f"{field}[{n}]", *entries, may_lack)
    elif not _same(field, saved, made):
        yield Difference(field, f"saved {_shown(saved)}, recomputed {_shown(made)}")


def _came_later(field: str, key: str) -> bool:
    path = re.sub(r"\[\d+]", "", field)
    return any(
        re.fullmatch(place, path) and key not in keys.split() for place, keys in _FIRST_KEYS.items()
    )


def _shown(value: Any) -> str:
    return json.dumps(value)[:_CLIP]


def _same(field: str, saved: Any, made: Any) -> bool:
    """Last digits depend on the maths library, and an interval's ends on the search for them."""
    if isinstance(saved, float) and isinstance(made, float):
        return math.isclose(saved, made, abs_tol=1e-9 * field.endswith(("lower", "upper")))
    return bool(saved == made)
