"""What is particular to each benchmark's files, and where in a folder they lie."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from heldout.model.errors import Refusal
from heldout.readers.files.source import Source
from heldout.readers.harness.parsing import first, has


def _document(file: Source, word: bytes) -> Any:
    """So that a large table in a folder is not parsed once more for each benchmark."""
    return file.document if word in file.head or file.size < 1 << 22 else None


def _found(source: Source, mark: Callable[[Source], bool], *patterns: str) -> list[Source]:
    """The file itself or, of a folder, the files of the first pattern that leads to the mark."""
    if not source.path.is_dir():
        return [source] if mark(source) else []
    for pattern in patterns:
        paths = sorted(path for path in source.path.glob(pattern) if path.is_file())
        files = [Source(path, source.options) for path in paths if path.name[:2] != "._"]
        try:
            if files and mark(files[0]):
                return files
        except Refusal:  # Whichever reader takes the folder will meet this file again.
            continue
    return []


def _is_terminal_bench(file: Source) -> bool:
    run = _document(file, b'"trial_name"')
    return has(run, "results") and (
        has(first(run["results"]), "trial_name", "task_id", "is_resolved")
        or has(run, "n_resolved", "n_unresolved", "resolved_ids")
    )


def terminal_bench_runs(source: Source) -> list[Source]:
    """A run's results.json. A submission to the leaderboard is a folder of several runs."""
    return _found(source, _is_terminal_bench, "results.json", "*/results.json", "*_results.json")


def _is_harbor_job(file: Source) -> bool:
    return has(_document(file, b"n_total_trials"), "n_total_trials", "stats")


def _is_harbor_trial(file: Source) -> bool:
    return has(_document(file, b"task_name"), "task_name", "trial_name", "agent_info")


def is_harbor(source: Source) -> bool:
    if not source.path.is_dir():
        return _is_harbor_job(source)
    return bool(
        _found(source, _is_harbor_job, "result.json")
        or _found(source, _is_harbor_trial, "*/result.json")
    )


def _is_tau2(file: Source) -> bool:
    run = _document(file, b'"info"')
    return has(run, "info") and (
        has(run["info"], "agent_info", "user_info")
        or has(first(run.get("simulations")), "task_id", "reward_info")
    )


def tau2_results(source: Source) -> list[Source]:
    return _found(source, _is_tau2, "results.json")


def is_evalplus(source: Source) -> bool:
    tasks = source.document["eval"] if has(source.document, "eval") else None
    return isinstance(tasks, dict) and any(
        has(first(task), "base_status")
        or (has(task, "base") and not task.keys().isdisjoint(("nfiles", "files")))
        for task in tasks.values()
    )


def is_bfcl(file: Source) -> bool:
    totals = file.first_record or first(file.document)
    return has(totals, "accuracy", "correct_count", "total_count") and not has(totals, "id")


def bfcl_scores(source: Source) -> list[Source]:
    return _found(source, is_bfcl, "**/*_score.json")


def aider_results(source: Source) -> list[Path]:
    """The hidden file in each exercise's folder."""
    for pattern in ("*/exercises/practice/*", "*", "*/*") if source.path.is_dir() else ():
        if paths := sorted(source.path.glob(f"{pattern}/.aider.results.json")):
            return paths
    return []
