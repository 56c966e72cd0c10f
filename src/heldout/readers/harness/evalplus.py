"""EvalPlus's eval_results.json. `base` is the original tests, `plus` those and the added ones."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.core.wording import quoted
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Table

_NAME = "EvalPlus"
_PASSES = ("pass", "success")
_FAILS = ("fail", "failed", "timeout", "timed out")
_SIZES = {"HumanEval": 164, "Mbpp": 378}  # Mbpp had 399 before its version 0.2.0.


class _Sample(Struct):
    base_status: str | None
    plus_status: str | None = None


class _Older(Struct):
    """A task as older versions write it: a status and details for each sample."""

    base: list[tuple[str, Any]]
    plus: list[tuple[str, Any]] | None = None


class _Results(Struct):
    eval: dict[str, list[_Sample] | _Older]
    hash: str | None = None
    pass_at_k: dict[str, dict[str, float]] = {}


def _samples(task: list[_Sample] | _Older) -> list[_Sample]:
    if isinstance(task, list):
        return task
    pairs = zip_longest(task.base, task.plus or (), fillvalue=(None, None))
    return [_Sample(base[0], plus[0]) for base, plus in pairs]


def _passed(status: str | None, where: str) -> bool | None:
    word = (status or "").strip().lower()
    if word and word not in (*_PASSES, *_FAILS):
        raise Refusal.of("malformed_log.evalplus", where, status=status)
    return word in _PASSES if word else None


def _rows(run: _Results, file: str) -> Iterator[support.Placed]:
    for name, task in run.eval.items():
        for trial, sample in enumerate(_samples(task)):
            place, statuses = f"key {quoted(name)}", (sample.base_status, sample.plus_status)
            base, plus = (_passed(status, f"{file} {place}") for status in statuses)
            scores = {"base_status": base, "plus_status": None if plus is None else base and plus}
            yield place, {"id": name, "task_id": name, "trial": trial} | scores


def detect(source: Source) -> bool:
    tasks = source.document["eval"]
    return (
        source.pick not in source.document
        and isinstance(tasks, dict)
        and any(
            support.has(support.first(task), "base_status")
            or (support.has(task, "base") and not task.keys().isdisjoint(("nfiles", "files")))
            for task in tasks.values()
        )
    )


def read(source: Source) -> Table:
    run = support.convert(source.document, _Results, _NAME, source.name)
    rows = list(_rows(run, source.name))
    tested = any(row["plus_status"] is not None for _, row in rows)
    metrics = {name: f"{name}_status" for name in (("base", "plus") if tested else ("base",))}
    table = support.build(
        source,
        _NAME,
        rows,
        metrics=metrics,
        default_metric="plus" if tested else "base",
        headline={name: of["pass@1"] for name, of in run.pass_at_k.items() if "pass@1" in of},
        tasks={"the dataset": run.hash} if run.hash else {},
        planned=list(run.eval),
        aggregate="mean",
    )
    for dataset, size in _SIZES.items():
        if 0 < sum(task.startswith(f"{dataset}/") for task in run.eval) < size:
            table = support.mark_short(table, dataset, size)
    return table
