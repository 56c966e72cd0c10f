"""A folder of aider's benchmark, with a hidden .aider.results.json in each exercise."""

from pathlib import Path

from msgspec import Struct

from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "aider"


class _Result(Struct):
    tests_outcomes: list[bool] = []  # One for each try, up to the first that passes.
    exception: str | None = None
    model: str | None = None
    cost: float | None = None
    duration: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    num_exhausted_context_windows: int | None = None  # Replies that hit either token limit.


def _language(exercise: Path) -> str | None:
    polyglot = exercise.parts[-3:-1] == ("exercises", "practice")
    return exercise.parts[-4] if polyglot else None


def _id(exercise: Path) -> str:
    return "/".join(filter(None, (_language(exercise), exercise.name)))


def _record(exercise: Path, result: _Result, metrics: list[str]) -> Record:
    outcomes = result.tests_outcomes
    return {
        "id": _id(exercise),
        "scores": {
            name: any(outcomes[:tries]) if outcomes else None
            for tries, name in enumerate(metrics, 1)
        },
        "error": (result.exception or "").strip().rpartition("\n")[2] or None,
        support.CUT_OFF: bool(result.num_exhausted_context_windows),
        "cost": result.cost,
        "seconds": result.duration,
        "tokens": support.total((result.prompt_tokens, result.completion_tokens)),
        "metadata": {"language": _language(exercise)},
    }


def _paths(source: Source) -> list[Path]:
    for exercises in ("*/exercises/practice/*", "*", "*/*"):
        if paths := sorted(source.path.glob(f"{exercises}/.aider.results.json")):
            return paths
    return []


def detect(source: Source) -> bool:
    return bool(_paths(source))


def read(source: Source) -> Table:
    results = {
        path.parent: support.read_json(source, path, _Result, _NAME) for path in _paths(source)
    }
    outcomes = [result.tests_outcomes for result in results.values()]
    # A run in which everything passed at once does not show that it had a second try.
    tries = max(1 if [False] in outcomes else 2, *map(len, outcomes))
    metrics = [f"pass_rate_{number + 1}" for number in range(tries)]
    rows = [_record(exercise, result, metrics) for exercise, result in results.items()]
    # Every exercise's folder is made before the first is run. A language may be left out whole.
    planned = {
        _id(exercise)
        for folder in {exercise.parent for exercise in results}
        for exercise in folder.iterdir()
        if exercise.is_dir() and not exercise.name.startswith((".", "__"))
    }
    return support.build(
        source,
        _NAME,
        ((f"exercise {row['id']}", row) for row in rows),
        default_metric=metrics[:2][-1],
        headline=support.means(
            {name: bool(row["scores"][name]) for name in metrics} for row in rows
        ),
        model=support.require_one((result.model for result in results.values()), "models", source),
        planned=sorted(planned),
    )
