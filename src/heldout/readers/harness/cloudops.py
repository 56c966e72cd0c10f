"""Cloud-OpsBench: its checkout as a suite, and what its agent and its scorer write as runs.

A checkout has benchmark/SYSTEM/CATEGORY/N/metadata.json. In SYSTEM/MODEL/, the agent writes
CATEGORY/N/N.json, and the scorer evaluation_[v2_]CATEGORY_details.json.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from heldout.core.findings import Finding, Refusal
from heldout.core.wording import quoted
from heldout.readers import cells, columns
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table, TableBuilder

NAME = "Cloud-OpsBench"
SYSTEMS = ("boutique", "trainticket")

_LOWER_IS_BETTER = frozenset(
    {"steps", "iac", "rar", "ztdr", "mtti", "translation_loss", "RAR", "invalid_actions"}
)


class Triple(Struct):
    fault_taxonomy: str | None = None
    fault_object: str | None = None
    root_cause: str | None = None


def case(case_id: str, truth: Triple | None) -> Record:
    """The row of the case SYSTEM/CATEGORY/N."""
    parts = dict(zip(("system", "fault_category", "case_name"), case_id.split("/"), strict=False))
    triple = structs.asdict(truth) if truth and any(structs.astuple(truth)) else {}
    return {"id": case_id, "expected": triple or None, "metadata": parts | triple}


def run_table(source: Source, format: str, rows: list[support.Placed], **facts: Any) -> Table:
    scored = {name for _, row in rows for name in row.get("scores", ())}
    if source.options.role == "suite":
        facts["partial"] = Finding("partial.cloudops")
    return support.build(
        source,
        format,
        rows,
        default_metric=next((name for name in ("a1", "JRA") if name in scored), None),
        lower_is_better=_LOWER_IS_BETTER,
        **facts,
    )


# The checkout


class _Metadata(Struct):
    result: Triple
    namespace: str | None = None
    query: str | None = None


def _benchmark(source: Source) -> Path:
    inner = source.path / "benchmark"
    return inner if inner.is_dir() else source.path


def _packed(root: Path) -> Iterator[Path]:
    """RAR archives of a system, a category or a case, beside which its cases are not unpacked."""
    for system in SYSTEMS:
        for depth in ("", "/*", "/*/*"):
            for archive in sorted(root.glob(f"{system}{depth}.rar")):
                folder = archive.with_name(archive.name.partition(".")[0])
                if not any(folder.rglob("metadata.json")):
                    yield archive


def _is_checkout(source: Source) -> bool:
    if next(_packed(_benchmark(source)), None):
        return True
    first = next(_benchmark(source).glob("*/*/[0-9]*/metadata.json"), None)
    return first is not None and b'"fault_taxonomy"' in Source(first, source.options).head


def _cases(source: Source, root: Path, folders: list[Path]) -> Iterator[support.Placed]:
    for folder in folders:
        found = support.read_json(source, folder / "metadata.json", _Metadata, NAME)
        row = case(folder.relative_to(root).as_posix(), found.result)
        if row["expected"] is None or not all(row["expected"].values()):
            raise Refusal.of("malformed_log.cloudops_case", str(folder / "metadata.json"))
        # The query is a symptom that many faults share. The real input is the cluster's snapshot.
        row["metadata"] |= {"namespace": found.namespace, "query": found.query}
        yield f"case {row['id']}", row


def _read_checkout(source: Source) -> Table:
    if source.options.role != "suite":
        raise Refusal.of("not_results.checkout", source.name)
    root = _benchmark(source)
    for archive in _packed(root):
        if source.pick is None or archive.relative_to(root).parts[0].startswith(source.pick):
            raise Refusal.of("log_incomplete.packed", str(archive))
    folders = sorted(p for p in root.glob("*/*/[0-9]*") if p.name.isdigit() and p.is_dir())
    if source.pick is not None:
        system = support.choose(source, {folder.parts[-3]: () for folder in folders}, "systems")
        folders = [folder for folder in folders if folder.parts[-3] == system]
    builder = TableBuilder(source.name, source.options)
    return builder.extend(_cases(source, root, folders)).table(NAME)


# The agent's and the scorer's files, which name the system only in their path

_DETAILS = "evaluation_*_details.json"
_FENCES = (r"```json\s*(.*?)```", r"```(.*?)```")
_FIRST_NAMES = {"Accuracy @1": "a1", "Accuracy @3": "a3"}
_FIRST_NAMES |= {f"Partial {title}": f"partial_{name}" for title, name in _FIRST_NAMES.items()}


class _Scored(Struct):
    case_name: str | int
    ground_truth: Triple | None = None
    top_3_predictions: list[Any] | None = None
    metrics: dict[str, float | bool | None] | None = None
    error: str | None = None
    tool_call_count: int = 0  # Only version 2 has these two.
    final_answer_step_count: int = 0

    @property
    def is_hole(self) -> bool:
        """Version 2 scores the steps of an agent that worked, even if its answer is unreadable."""
        worked = self.tool_call_count + self.final_answer_step_count
        return bool(self.error) and not (self.error == "unparsed_final_answer" and worked)


class _Summary(Struct):
    counts: dict[str, int] = {}
    metrics: dict[str, float] = {}


class _Step(Struct):
    final_answer: Any = None
    raw_model_output: Any = None
    model_latency: float | None = None
    tool_latency: float | None = None


class _Trace(Struct):
    final_answer: Any = None
    ground_truth: Triple | UnsetType | None = UNSET
    system_name: str | None = None
    steps: list[_Step] = []

    @property
    def is_second(self) -> bool:
        """The agents of version 2 no longer copy the truth into their files."""
        return self.system_name is not None and self.ground_truth is UNSET


def _predictions(answer: str) -> list[Any] | None:
    """The scorer takes a code fence or the whole answer. It does not look for JSON in prose."""
    fenced = next(filter(None, (re.search(fence, answer, re.S) for fence in _FENCES)), None)
    try:
        found = json.loads((fenced[1] if fenced else answer).strip())
    except (ValueError, RecursionError):
        return None
    listed = found.get("top_3_predictions") if isinstance(found, dict) else None
    return listed if isinstance(listed, list) else None


def _answer(trace: _Trace) -> str:
    """The answer that the benchmark's scorer would take. Without one, the case has failed."""
    said = [trace.final_answer]
    for step in reversed(trace.steps):
        said += [step.final_answer, None if trace.is_second else step.raw_model_output]
    for text in said:
        if (found := _predictions(cells.text_of(text) or "")) is not None:
            return json.dumps({"top_3_predictions": found})
    return json.dumps({"top_3_predictions": []})


def _traces(model: Path) -> Iterator[Path]:
    return (p for p in model.glob("*/[0-9]*/[0-9]*.json") if p.stem == p.parent.name)


def _traced(source: Source, model: Path, system: str) -> Iterator[support.Placed]:
    for path in sorted(_traces(model)):
        trace = support.read_json(source, path, _Trace, NAME)
        row = case(f"{system}/{path.parts[-3]}/{path.stem}", trace.ground_truth or None)
        times = [t for step in trace.steps for t in (step.model_latency, step.tool_latency)]
        with support.refusing_malformed(NAME, str(path)):
            row |= {"text": _answer(trace), "seconds": support.total(times)}
        yield f"case {quoted(row['id'])}", row


def _category(path: Path, scored: _Scored) -> str:
    if named := re.match(r"evaluation_(?:v2_)?(.+)_details\.json", path.name):
        return named[1]
    if scored.ground_truth is None or not scored.ground_truth.fault_taxonomy:
        raise Refusal.of("malformed_log.category", str(path), case_name=scored.case_name)
    taxonomy = scored.ground_truth.fault_taxonomy.lower()
    return "codedefect" if "code_defect" in taxonomy else taxonomy.partition("_")[0]


def _scored(source: Source, path: Path, system: str) -> Iterator[support.Placed]:
    for number, scored in enumerate(support.read_json(source, path, list[_Scored], NAME), 1):
        case_id = f"{system}/{_category(path, scored)}/{scored.case_name}"
        result = {
            "text": json.dumps({"top_3_predictions": scored.top_3_predictions or []}),
            "scores": scored.metrics or {},
            "error": f"error: {scored.error}" if scored.is_hole else None,
        }
        yield f"{path.name} row {number}", case(case_id, scored.ground_truth) | result


def _headline(source: Source, files: list[Path]) -> dict[str, float]:
    """The scorer's summaries, each weighed by its cases. Version 2 counts only those that ran."""
    sums: dict[str, float] = {}
    total = 0
    for file in files:
        path = file.with_name(file.name.replace("_details.json", "_summary.json"))
        if path == file or not path.is_file():
            return {}
        summary = support.read_json(source, path, _Summary, NAME)
        total += (count := summary.counts.get("run_cases", summary.counts.get("total_cases", 0)))
        for title, mean in summary.metrics.items():
            name = _FIRST_NAMES.get(title, title)
            sums[name] = sums.get(name, 0) + mean * count
    return {name: weighed / total for name, weighed in sums.items()} if total else {}


def _details(model: Path) -> list[Path]:
    """A folder that both versions have scored is read by the later."""
    return sorted(model.glob("evaluation_v2_*_details.json")) or sorted(model.glob(_DETAILS))


def _grades_taxonomy(source: Source) -> bool:
    oracle = source.options.oracle or ""
    return source.options.graded and ("fields=" not in oracle or "fault_taxonomy" in oracle)


def _table(
    source: Source, rows: list[support.Placed], files: list[Path], model: Path, **facts: Any
) -> Table:
    second = any("JRA" in row.get("scores", ()) for _, row in rows)
    answered = [row for _, row in rows if '"root_cause"' in row["text"]]
    if _grades_taxonomy(source) and not any("fault_taxonomy" in row["text"] for row in answered):
        for row in answered:
            row[columns.DOUBT + "no_fault_taxonomy"] = True
    return run_table(
        source,
        NAME,
        rows,
        headline=_headline(source, files),
        model=model.name if model.parent.name in SYSTEMS else None,
        graders={"": f"version {1 + second} of the benchmark's scorer"} if files else {},
        **facts,
    )


def _is_model(folder: Path) -> bool:
    if any(folder.glob(_DETAILS)):
        return True
    first = next(_traces(folder), None)
    return first is not None and b'"final_answer"' in first.read_bytes()


def _models(root: Path) -> list[Path]:
    """The model folders at or under a folder: itself, a system's, or every system's."""
    if _is_model(root):
        return [root]
    systems = [root] if root.name in SYSTEMS else [root / name for name in SYSTEMS]
    return sorted(model for system in systems for model in system.glob("*/") if _is_model(model))


def _system(source: Source, model: Path) -> str:
    """The system of a model folder that was given directly."""
    if model.parent.name in SYSTEMS:
        return support.choose(source, {model.parent.name: [model.name]}, "systems")
    if not source.pick:
        raise Refusal.of("malformed_log.system", source.name)
    return source.pick


def read(source: Source) -> Table:
    if _is_checkout(source):
        return _read_checkout(source)
    path = Path(os.path.abspath(source.path))
    if path.is_file():
        rows = list(_scored(source, source.path, _system(source, path.parent)))
        return _table(source, rows, [source.path], path.parent)
    models = _models(path)
    if models == [path]:
        systems = {_system(source, path): path}
    else:
        name = support.choose(source, {model.name: () for model in models}, "models")
        systems = {model.parent.name: model for model in models if model.name == name}
    details = [(s, file) for s, model in systems.items() for file in _details(model)]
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
    return _table(
        source, rows, [file for _, file in details], min(systems.values()), planned=started
    )


def detect(source: Source) -> bool:
    if source.path.is_dir():
        return _is_checkout(source) or bool(_models(Path(os.path.abspath(source.path))))
    first = support.first(source.document)
    if not support.has(first, "case_name"):
        return False
    return "agent_path" in first or ("metrics" in first and b'"top_3_predictions"' in source.head)
