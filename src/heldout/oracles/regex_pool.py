"""Several regex workers side by side, since compiling thousands of patterns takes seconds."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

from heldout.oracles.regex import Budget, Pairs, RegexWorker, Subject

_PATTERNS_EACH = 3000  # Fewer do not repay starting a process.
_MOST_WORKERS = 4


class RegexPool:
    """Gives each pattern to one worker, which keeps it compiled. Refuses as a worker does."""

    def __init__(self, budget: float) -> None:
        self._budget = Budget(budget)
        self._stack = ExitStack()
        # Entered first and so left last: its threads end only when their workers are gone.
        self._threads = self._stack.enter_context(ThreadPoolExecutor(_MOST_WORKERS))
        self.first = self._stack.enter_context(RegexWorker(self._budget))
        self._workers = [self.first]
        self._home: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def compile(self, patterns: Sequence[str], subject: Subject) -> None:
        wanted = min(len(patterns) // _PATTERNS_EACH, os.cpu_count() or 1, _MOST_WORKERS)
        while len(self._workers) < wanted:
            self._workers.append(self._stack.enter_context(RegexWorker(self._budget)))
            self._workers[-1].start()
        self._home = {pattern: n % len(self._workers) for n, pattern in enumerate(patterns)}
        self._spread(RegexWorker.compile, patterns, patterns, subject)

    def search(self, pairs: Pairs, subject: Subject) -> list[bool]:
        return self._spread(RegexWorker.search, [pattern for pattern, _ in pairs], pairs, subject)

    def _spread(
        self,
        method: Callable[..., list[Any]],
        patterns: Sequence[str],
        jobs: Sequence[Any],
        subject: Subject,
    ) -> list[Any]:
        shares: list[list[int]] = [[] for _ in self._workers]
        for index, pattern in enumerate(patterns):
            shares[self._home[pattern]].append(index)

        def run(worker: int) -> dict[int, Any]:
            share = shares[worker]
            own = [jobs[index] for index in share]
            replies = method(self._workers[worker], own, lambda n: subject(share[n]))
            return dict(zip(share, replies, strict=True))

        others = self._threads.map(run, range(1, len(shares)))
        replies = run(0)
        for more in others:
            replies |= more
        return [replies[index] for index in range(len(jobs))]
