"""An output folder: [MODEL/]samples_TASK_TIME.jsonl, beside results_TIME.json."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from heldout.readers.harness import support
from heldout.readers.harness.lm_eval.samples import NAME
from heldout.readers.source import Source

_TIME = r"(\d{4}-\d\d-\d\dT[\d.-]*\d)"
_SAMPLES = re.compile(rf"samples_(.+)_{_TIME}\.jsonl(?:\.gz)?")
_OF_THE_TOTAL = {"metric", "aggregation", "higher_is_better"}
_RESULTS = re.compile(rf".*_{_TIME}\.json(?:\.gz)?")


def _entry(entries: Any, key: str, name: str) -> dict[str, Any]:
    listed = entries if isinstance(entries, list) else ()
    return next((each for each in listed if isinstance(each, dict) and each.get(key) == name), {})


class Count(Struct):
    original: int | None = None
    effective: int | None = None


class Results(Struct):
    results: dict[str, dict[str, Any]] = {}
    group_subtasks: dict[str, list[str]] = {}
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    counts: dict[str, Count] = field(name="n-samples", default_factory=dict)
    versions: dict[str, Any] = {}
    configs: dict[str, dict[str, Any]] = {}
    config: dict[str, Any] = {}
    model_name: str | None = None

    @property
    def model(self) -> str | None:
        kind = self.config.get("model")
        return self.model_name or (kind if isinstance(kind, str) else None)

    def version(self, task: str) -> str | None:
        version = self.versions.get(task)
        if version in (None, "N/A", "Yaml"):  # What lm-eval writes for a task that states none.
            return None
        return support.described(version).removesuffix(".0")

    def grader(self, task: str, metric: str) -> str | None:
        """How METRIC,FILTER is scored. The prompt and the examples belong to the system."""
        config = self.configs.get(task)
        if not config:
            return None
        name, _, way = metric.partition(",")
        options = _entry(config.get("metric_list"), "metric", name)
        steps = _entry(config.get("filter_list"), "name", way).get("filter")
        return support.described(
            {key: options[key] for key in options.keys() - _OF_THE_TOTAL}
            | {"filter": None if steps == [{"function": "take_first"}] else steps}
            | {"process_results": config.get("process_results")}
        )

    def filters(self, task: str) -> list[str]:
        keys = self.results.get(task, ())
        return list(dict.fromkeys(key.partition(",")[2] for key in keys if "," in key))

    def members(self, group: str) -> set[str]:
        """The tasks under a group, at any depth. A task is its own only member."""
        found, waiting = set(), [group]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.group_subtasks.get(name, ())
        return {name for name in found if not self.group_subtasks.get(name)}


@dataclass(frozen=True)
class Evaluation:
    """One call of lm-eval, with its samples files by task."""

    source: Source
    folder: Path
    time: str
    files: dict[str, Path]

    @cached_property
    def results(self) -> Results:
        for path in sorted(self.folder.glob(f"*_{self.time}.json*")) if self.time else ():
            if _RESULTS.fullmatch(path.name):
                return support.read_json(self.source, path, Results, NAME)
        return Results()


def _within(source: Source, folder: Path, patterns: list[str]) -> list[Evaluation]:
    found: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        if named := _SAMPLES.fullmatch(path.name):
            found.setdefault((path.parent, named[2]), {})[named[1]] = path
    return [Evaluation(source, *key, files) for key, files in found.items()]


def in_folder(source: Source) -> list[Evaluation]:
    return _within(source, source.path, ["samples_*", "*/samples_*", "*/*/samples_*"])


def of_results(source: Source) -> list[Evaluation]:
    named = _RESULTS.fullmatch(source.path.name)
    return _within(source, source.path.parent, [f"samples_*_{named[1]}.*"]) if named else []


def of_samples(source: Source) -> Evaluation:
    named = _SAMPLES.fullmatch(source.path.name)
    task, time = named.groups() if named else ("", "")
    return Evaluation(source, source.path.parent, time, {task: source.path})
