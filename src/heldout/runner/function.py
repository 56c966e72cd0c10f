"""Calling a user's function, plain or async, on a batch of cases."""

import asyncio
import inspect
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Container, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import cache
from threading import Event, Lock, Thread
from typing import Any, TypeVar

from heldout.core.findings import Refusal
from heldout.readers.table import Record
from heldout.schema.suite import Case

# Cases with their rows. A value that came without a row stands under _BARE.
_Done = Sequence[tuple[Case, list[Record]]]
_BARE = "\0returned"
_YES_NO = {"true": 1.0, "false": 0.0}


def rows_of(case: Case, result: Any) -> list[Record]:
    """Return the rows for a value, a row, or a list of either with one entry for each trial."""
    if isinstance(result, list):
        return [{"trial": n} | rows_of(case, each)[0] for n, each in enumerate(result or [None], 1)]
    return [{**(result if isinstance(result, Mapping) else {_BARE: result}), "id": case.id}]


def require_clear(done: _Done) -> None:
    """Refuse numbers or yes/no values that could as well be answers to these cases."""
    given = [_number(value) for value in _bare_scores(done)]
    expected = [_number(case.expected) for case, _ in done if case.expected is not None]
    if given and expected and None not in expected and (_shares(expected) or not _shares(given)):
        raise Refusal.of("score_or_answer")


def named_rows(done: _Done, labels: Container[object]) -> dict[str, list[Record]]:
    """Return the rows by case, with each bare value as a `score` or as a `text`."""
    has_scores = bool(_bare_scores(done))

    def field(case: Case, value: object) -> str:
        if not isinstance(value, str) or value.strip().lower() in labels:
            return "score"
        return "score" if has_scores and case.expected is None else "text"  # Such as "timeout".

    return {
        case.id: [{field(case, v) if k == _BARE else k: v for k, v in row.items()} for row in own]
        for case, own in done
    }


def _bare_scores(done: _Done) -> list[object]:
    values = (row.get(_BARE) for _, own in done for row in own)
    return [value for value in values if not isinstance(value, str | None)]


def _number(value: object) -> float | None:
    text = str(value).lower()
    return float(text) if re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", text) else _YES_NO.get(text)


def _shares(values: Sequence[float | None]) -> bool:
    return all(value is None or 0 <= value <= 1 for value in values)


Function = Callable[[Any], Any]
Rows = dict[str, list[Record]]
_Result = TypeVar("_Result")

# asyncio has no class for these errors.
_OTHER_LOOP = re.compile(r"Event loop is closed|to a different (event )?loop")
_STARTING = Lock()


class _Interrupt(BaseException):
    """Carries a KeyboardInterrupt out of the loop's thread."""


class Caller(ExitStack):
    """Calls functions while it is open. All systems share its limits.

    `concurrency` is the most calls at a time, or `commands`: by default one call, or two commands.
    """

    def __init__(self, concurrency: int | None = None, executor: Executor | None = None) -> None:
        super().__init__()
        self.commands = concurrency or 2
        concurrency = 1 if concurrency is None else concurrency
        if not isinstance(concurrency, int) or concurrency < 1:
            raise Refusal.of("bad_option.concurrency", concurrency=concurrency)
        if executor is not None and concurrency > 1:
            raise Refusal.of("executor_with_concurrency")
        self._concurrency, self._executor = concurrency, executor
        self._threads = self.enter_context(ThreadPoolExecutor(concurrency))
        self._called: list[Function] = []

    def call(
        self, function: Function, cases: Sequence[Case], rows: Rows, labels: Container[object] = ()
    ) -> None:
        """Put each finished case's rows under its `id`, whatever interrupts the calls.

        `labels` are the texts that stand for scores.
        """
        found: Rows = {}
        try:
            self._call_all(function, [replace(case, **_copy(vars(case))) for case in cases], found)
        finally:
            done = [(case, found[case.id]) for case in cases if case.id in found]
            if not any(function is other for other in self._called):
                require_clear(done)
                self._called.append(function)
            rows.update(named_rows(done, labels))

    def _call_all(self, function: Function, cases: Sequence[Case], rows: Rows) -> None:
        stop, waiting = Event(), iter(cases)
        workers = min(self._concurrency, len(cases))

        def work() -> None:
            while not stop.is_set() and (case := next(waiting, None)) is not None:
                rows[case.id] = _call(function, case)

        if self._executor is not None:
            _spread(self._executor, function, cases, rows)
        elif inspect.iscoroutinefunction(function):
            _wait(_together(function, waiting, rows, workers))
        elif workers == 1:
            work()
        else:
            started = [self._threads.submit(copy_context().run, work) for _ in range(workers)]
            with ExitStack() as ending:
                ending.callback(wait, started)  # The calls under way are being paid for.
                ending.callback(stop.set)
                for worker in as_completed(started):
                    worker.result()


@cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    """Return the process's one event loop, to which a shared client may stay bound.

    It has a thread of its own, since a notebook's thread already runs a loop.
    """
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # What awaits that task gets it too.
                loop.run_forever()

    Thread(target=serve, daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, _Result]) -> _Result:
    with _STARTING:
        future = asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))
    try:
        return future.result()
    except _Interrupt:
        raise KeyboardInterrupt from None
    finally:
        future.cancel()


def _copy(value: Any) -> Any:
    """A function that appends to a case's messages must not show them to the other arm."""
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value


def _spread(executor: Executor, function: Function, cases: Sequence[Any], rows: Rows) -> None:
    # Dask answers a call that it has seen from its cache, so each batch carries a new token.
    token = secrets.token_hex(8)

    def submit(case: Case) -> "Future[list[Record]]":
        if isinstance(executor, ThreadPoolExecutor):  # Its threads start with an empty context.
            return executor.submit(copy_context().run, _call, function, case)
        return executor.submit(_call, function, case, token)

    futures = {submit(case): case for case in cases}
    failure = None
    try:
        for future in as_completed(futures):
            if (error := future.exception()) is None:
                rows[futures[future].id] = future.result()
            failure = failure or error
    finally:
        for future in futures:
            future.cancel()
    if isinstance(failure, Refusal):
        raise failure
    if failure is not None:  # The function's own exceptions came back as rows.
        raise Refusal.of("executor_failed", failure=_describe(failure)) from failure


def _call(function: Function, case: Case, _token: str = "") -> list[Record]:
    try:
        result = function(case)
        return rows_of(case, _wait(_await(result)) if inspect.isawaitable(result) else result)
    except (Exception, SystemExit) as error:
        return _error_rows(case, error)


async def _await(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except KeyboardInterrupt:
        raise _Interrupt from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("what it awaited was cancelled") from None


async def _together(function: Function, cases: Iterator[Any], rows: Rows, workers: int) -> None:
    async def work() -> None:
        for case in cases:
            try:
                rows[case.id] = rows_of(case, await _await(function(case)))
            except (Exception, SystemExit) as error:
                rows[case.id] = _error_rows(case, error)

    tasks = [asyncio.create_task(work()) for _ in range(workers)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _error_rows(case: Case, error: BaseException) -> list[Record]:
    """Return the error as the first trial, so that any further ones count as absent."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if any(isinstance(each, RuntimeError) and _OTHER_LOOP.search(str(each)) for each in causes):
        raise Refusal.of("other_event_loop", error=_describe(error)) from error
    return [{"id": case.id, "trial": 1, "error": _describe(error)}]


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".encode(errors="replace").decode()
