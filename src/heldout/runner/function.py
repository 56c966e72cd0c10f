"""Calling a user's function, plain or async, on a batch of cases."""

import asyncio
import inspect
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property, partial
from threading import Event, Thread
from typing import Any, TypeVar

from heldout.core.findings import Refusal
from heldout.readers.table import Record

Function = Callable[[Any], Any]
Rows = dict[str, list[Record]]
_Result = TypeVar("_Result")


class _Exit(BaseException):
    """Carries an exit out of the loop's thread, which the exit itself would end."""


class Caller(ExitStack):
    """Calls functions while it is open. One event loop serves them all, as their clients expect."""

    def __init__(self, concurrency: int = 1, executor: Executor | None = None) -> None:
        super().__init__()
        if not isinstance(concurrency, int) or concurrency < 1:
            raise Refusal.of("bad_option.concurrency", concurrency=concurrency)
        if executor is not None and concurrency > 1:
            raise Refusal.of("executor_with_concurrency")
        self._concurrency, self._executor = concurrency, executor

    def call(self, function: Function, cases: Sequence[Any], rows: Rows) -> None:
        """Put each case's rows under its `id` as they come, so that an interruption loses none."""
        cases = [replace(case, **_copy(vars(case))) for case in cases]
        stop, waiting = Event(), iter(cases)
        workers = min(self._concurrency, len(cases))
        if self._executor is not None:
            _spread(self._executor, function, cases, rows)
        elif inspect.iscoroutinefunction(function):
            self._wait(_together(function, waiting, rows, workers))
        elif workers == 1:
            self._work(function, waiting, rows, stop)
        else:
            with ThreadPoolExecutor(workers) as threads, ExitStack() as ending:
                ending.callback(stop.set)
                _ = self._loop  # Made once, before several threads can ask for it.
                work = partial(self._work, function, waiting, rows, stop)
                started = [threads.submit(copy_context().run, work) for _ in range(workers)]
                for worker in as_completed(started):
                    worker.result()

    def _work(self, function: Function, cases: Iterator[Any], rows: Rows, stop: Event) -> None:
        while not stop.is_set() and (case := next(cases, None)) is not None:
            rows[case.id] = _call(function, case, self._wait)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """The event loop, in a thread of its own, since a notebook's thread already runs a loop."""
        loop = asyncio.new_event_loop()
        thread = Thread(target=loop.run_forever, daemon=True)
        thread.start()
        self.callback(loop.close)
        self.callback(thread.join)
        self.callback(loop.call_soon_threadsafe, loop.stop)
        return loop

    def _wait(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except _Exit as carried:
            raise carried.args[0] from None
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
    futures = {executor.submit(_remotely, function, case, token): case for case in cases}
    failure = None
    try:
        for future in as_completed(futures):
            if (error := future.exception()) is None:
                rows[futures[future].id] = future.result()
            failure = failure or error
    finally:
        for future in futures:
            future.cancel()
    if failure is not None:  # The function's own exceptions came back as rows.
        raise Refusal.of("executor_failed", failure=_describe(failure)) from failure


def _remotely(function: Function, case: Any, _token: str) -> list[Record]:
    return _call(function, case, asyncio.run)


def _call(function: Function, case: Any, wait: Callable[[Any], Any]) -> list[Record]:
    try:
        result = function(case)
        return _rows(case, wait(_await(result)) if inspect.isawaitable(result) else result)
    except Exception as error:
        return _error_rows(case, error)


async def _await(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except (KeyboardInterrupt, SystemExit) as error:
        raise _Exit(error) from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("what it awaited was cancelled") from None


async def _together(function: Function, cases: Iterator[Any], rows: Rows, workers: int) -> None:
    async def work() -> None:
        for case in cases:
            try:
                rows[case.id] = _rows(case, await _await(function(case)))
            except Exception as error:
                rows[case.id] = _error_rows(case, error)

    tasks = [asyncio.create_task(work()) for _ in range(workers)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _error_rows(case: Any, error: Exception) -> list[Record]:
    """Return the error as the first trial, so that any further ones count as absent."""
    return [{"id": case.id, "trial": 1, "error": _describe(error)}]


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".encode(errors="replace").decode()


def _rows(case: Any, result: Any) -> list[Record]:
    """Return the rows for a score, a row, or a list of either with one entry for each trial."""
    if isinstance(result, list):
        return [{"trial": n} | _rows(case, each)[0] for n, each in enumerate(result or [None], 1)]
    return [{**(result if isinstance(result, Mapping) else {"score": result}), "id": case.id}]
