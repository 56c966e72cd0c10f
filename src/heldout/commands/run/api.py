"""`run`, as a Python function."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import fields
from typing import Any, Unpack

from heldout.commands.api import files_of
from heldout.commands.cases import Case
from heldout.commands.keywords import RunKeywords
from heldout.commands.report import Report
from heldout.commands.run.job import Job
from heldout.model import progress
from heldout.model.errors import Refusal
from heldout.model.policy import Policy
from heldout.model.runs import Running
from heldout.readers import Data
from heldout.readers.launch import Caller
from heldout.render.escape import inert


def run(
    baseline: Callable[[Case], Any] | Data,
    candidate: Callable[[Case], Any],
    *,
    cases: Data,
    concurrency: int = 1,
    executor: Executor | None = None,
    include_text: bool = False,
    **options: Unpack[RunKeywords],
) -> Report:
    """Run both systems on as many cases as a verdict takes.

    An arm is a plain or async function from a `Case` to a score or a row, or to a list of those
    with one for each trial. An exception that it raises is an error hole. However many looks it
    takes, the chance of a false pass is at most alpha.

    Args:
        baseline: The system as it was, or its stored results.
        candidate: The changed system.
        cases: The suite: a path, a data frame, or a list of dicts or of `Case`s.
        concurrency: The most calls at a time.
        executor: Makes the calls instead, such as a process pool or Dask's `get_executor()`.
        include_text: Put inputs and outputs into the report's list of changed cases.
        **options: The other flags of `heldout run`, with underscores: `work`, `order_seed`,
            `max_cases`, `gate`, `margin` and so on.

    Raises:
        Refusal: If the input cannot be trusted. It says where, why and what to do.
    """
    if not callable(candidate):
        raise Refusal("the candidate is not a function", "For two stored runs, use compare.")
    rest: dict[str, Any] = dict(options)
    given = {field.name: rest.pop(field.name, None) for field in fields(Running)}
    how = Running.of(given | {"work": given["work"] and os.fspath(given["work"])})
    if how.timeout is not None:
        raise Refusal("a timeout cannot end a function", "Give its own client a timeout.")
    if how.reserve and how.work is None:
        raise Refusal("a top-up needs the results of the first run", "Give a folder as work.")
    if isinstance(cases, list | tuple | Iterator):
        cases = [_row(case) if isinstance(case, Case) else case for case in cases]
    files = files_of(rest, cases=cases)
    job = Job(
        systems=({"baseline": baseline} if callable(baseline) else {}) | {"candidate": candidate},
        against=None if callable(baseline) else baseline,
        files=files,
        policy=Policy.of(rest),
        how=how,
        with_text=include_text,
    )
    with Caller(concurrency, executor) as caller, progress.hearing(_log):
        return job.run(caller)


def _log(line: str, lasting: bool) -> None:
    logging.getLogger("heldout").log(logging.WARNING if lasting else logging.INFO, inert(line))


def _row(case: Case) -> dict[str, Any]:
    known = {"input": case.input, "expected": case.expected}
    metadata = {name: value for name, value in case.metadata.items() if name != "is_held_out"}
    return (
        metadata | {"id": case.id} | {k: value for k, value in known.items() if value is not None}
    )
