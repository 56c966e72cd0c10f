"""What Cloud-OpsBench's agent and scorer leave in SYSTEM/MODEL/.

The agent writes CATEGORY/N/N.json, and the scorer evaluation_CATEGORY_details.json. Neither names
the system inside the file, so it comes from the path.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from heldout.model.errors import Refusal, quoted
from heldout.readers.files.source import Source
from heldout.readers.harness import common
from heldout.readers.harness.cloudops import cases
from heldout.readers.tables import cells
from heldout.readers.tables.table import Reader, Table

_DETAILS = "evaluation_*_details.json"
_FENCES = (r"```json\s*(.*?)```", r"```(.*?)```")
_MOST_BRACES = 1000  # Each is a fresh attempt to parse the rest of the answer.


class _Scored(Struct):
    case_name: str | int
    ground_truth: cases.Triple | None = None
    top_3_predictions: list[Any] | None = None
    metrics: dict[str, float | bool | None] | None = None
    error: str | None = None


class _Step(Struct):
    final_answer: Any = None
    raw_model_output: Any = None
    model_latency: float | None = None
    tool_latency: float | None = None


class _Trace(Struct):
    final_answer: Any = None
    ground_truth: cases.Triple | None = None
    steps: list[_Step] = []


def _predictions(answer: str) -> list[Any] | None:
    fenced = next(filter(None, (re.search(fence, answer, re.S | re.I) for fence in _FENCES)), None)
    text = fenced[1] if fenced else answer
    for brace in list(re.finditer(r"\{", text))[:_MOST_BRACES]:
        try:
            found = json.JSONDecoder().raw_decode(text, brace.start())[0].get("top_3_predictions")
        except (ValueError, RecursionError):
            continue
        if isinstance(found, list):
            return found
    return None


def _answer(trace: _Trace) -> str:
    """The answer that the benchmark's scorer would take. Without one, the case has failed."""
    said = [trace.final_answer]
    for step in reversed(trace.steps):
        said += [step.final_answer, step.raw_model_output]
    for text in said:
        if (found := _predictions(cells.text_of(text) or "")) is not None:
            return json.dumps({"top_3_predictions": found})
    return json.dumps({"top_3_predictions": []})


def _traces(model: Path) -> Iterator[Path]:
    return (p for p in model.glob("*/[0-9]*/[0-9]*.json") if p.stem == p.parent.name)


def _traced(source: Source, model: Path, system: str) -> Iterator[common.Placed]:
    for path in sorted(_traces(model)):
        trace = common.read_json(source, path, _Trace, cases.NAME)
        row = cases.case(f"{system}/{path.parts[-3]}/{path.stem}", trace.ground_truth)
        times = [t for step in trace.steps for t in (step.model_latency, step.tool_latency) if t]
        with common.laid_out(cases.NAME, str(path)):
            row |= {"text": _answer(trace), "seconds": sum(times) or None}
        yield f"case {quoted(row['id'])}", row


def _category(path: Path, scored: _Scored) -> str:
    if named := re.match(r"evaluation_(.+)_details\.json", path.name):
        return named[1]
    if scored.ground_truth is None or not scored.ground_truth.fault_taxonomy:
        raise Refusal(
            f"nothing says which category case {quoted(scored.case_name)} is in",
            "Name the file evaluation_CATEGORY_details.json, as the scorer does.",
            str(path),
        )
    return scored.ground_truth.fault_taxonomy.partition("_")[0].lower()


def _scored(source: Source, path: Path, system: str) -> Iterator[common.Placed]:
    for number, scored in enumerate(common.read_json(source, path, list[_Scored], cases.NAME), 1):
        case_id = f"{system}/{_category(path, scored)}/{scored.case_name}"
        result = {
            "text": json.dumps({"top_3_predictions": scored.top_3_predictions or []}),
            "scores": scored.metrics or {},
            "error": f"error: {scored.error}" if scored.error else None,
        }
        yield f"{path.name} row {number}", cases.case(case_id, scored.ground_truth) | result


def _is_model(folder: Path) -> bool:
    if any(folder.glob(_DETAILS)):
        return True
    first = next(_traces(folder), None)
    return first is not None and b'"final_answer"' in first.read_bytes()


def _models(root: Path) -> list[Path]:
    """The model folders at or under a folder: itself, a system's, or every system's."""
    if _is_model(root):
        return [root]
    systems = [root] if root.name in cases.SYSTEMS else [root / name for name in cases.SYSTEMS]
    return sorted(model for system in systems for model in system.glob("*/") if _is_model(model))


def _system(source: Source, model: Path) -> str:
    """The system of a model folder that was given directly."""
    if model.parent.name in cases.SYSTEMS:
        return common.choose(source, {model.parent.name: [model.name]}, "systems")
    if not source.pick:
        raise Refusal(
            "it is not in a folder SYSTEM/MODEL, so nothing says which system its cases are from",
            f"Add {' or '.join('#' + name for name in cases.SYSTEMS)} to the path.",
            source.name,
        )
    return source.pick


def _read(source: Source) -> Table:
    path = Path(os.path.abspath(source.path))
    if path.is_file():
        rows = list(_scored(source, source.path, _system(source, path.parent)))
        return cases.run_table(source, cases.NAME, rows)
    models = _models(path)
    if models == [path]:
        systems = {_system(source, path): path}
    else:
        name = common.choose(source, {model.name: () for model in models}, "models")
        systems = {model.parent.name: model for model in models if model.name == name}
    details = [(s, file) for s, model in systems.items() for file in sorted(model.glob(_DETAILS))]
    if details:
        rows = [row for system, file in details for row in _scored(source, file, system)]
    else:
        rows = [row for system, model in systems.items() for row in _traced(source, model, system)]
    started = [
        f"{system}/{case.parent.name}/{case.name}"
        for system, model in systems.items()
        for case in model.glob("*/[0-9]*/")
        if case.name.isdigit()
    ]
    return cases.run_table(source, cases.NAME, rows, planned=started)


def _detect(source: Source) -> bool:
    if source.path.is_dir():
        return bool(_models(Path(os.path.abspath(source.path))))
    if not source.head.startswith(b"[") or b'"top_3_predictions"' not in source.head:
        return False
    rows = source.document
    first = rows[0] if isinstance(rows, list) and rows else None
    return isinstance(first, dict) and {"case_name", "metrics"} <= first.keys()


READER = Reader(cases.NAME, _detect, _read, picks=True)
