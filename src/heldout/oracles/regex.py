"""Users' regular expressions, run in another process under a deadline that this one keeps."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, Self

import msgspec

from heldout.core import progress
from heldout.core.findings import Finding, Refusal

DEADLINE = 2.0
_START_DEADLINE = 8.0
_BATCH = 1 << 18  # Characters. Parsing a batch counts against its first operation's deadline.
_HELPER = Path(__file__).with_name("regex_worker.py")
_REPLIES: dict[str, msgspec.json.Decoder[Any]] = {
    "start": msgspec.json.Decoder(str),
    "compile": msgspec.json.Decoder(int | str),
    "search": msgspec.json.Decoder(bool),
    "extract": msgspec.json.Decoder(str | None),
}

Pairs = Sequence[tuple[str, str]]
# Names what the operation at an index is for, such as a case, and gives its place.
Subject = Callable[[int], tuple[Finding | str, str | None]]


class TimeBudget:
    """The seconds that all of an evaluation's workers may spend, added together."""

    def __init__(self, seconds: float) -> None:
        self.seconds = self.left = seconds
        self._lock = threading.Lock()

    def spend(self, seconds: float) -> None:
        with self._lock:
            self.left -= seconds


class RegexWorker:
    """One evaluation's worker. It starts when first needed and is gone when the block ends.

    Every method refuses if an operation passes the deadline, the budget runs out, or the worker
    fails in any way.
    """

    def __init__(self, budget: TimeBudget) -> None:
        self._budget = budget
        self._process: subprocess.Popen[bytes] | None = None
        self._threads: list[threading.Thread] = []
        self._requests: queue.SimpleQueue[Iterator[bytes] | None] = queue.SimpleQueue()
        self._output: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        process = self._process
        if process is None:
            return
        try:
            self._requests.put(None)
            if failure is None:
                self._require_clean_exit(process)
        finally:
            process.kill()
            process.wait()
            for thread in self._threads:
                thread.join()

    def compile(self, patterns: Sequence[str], subject: Subject) -> list[int]:
        """Each pattern's number of groups. An invalid pattern is refused."""
        replies = self._run("compile", [(pattern, "") for pattern in patterns], subject)
        for index, reply in enumerate(replies):
            if isinstance(reply, str):
                what, where = subject(index)
                raise Refusal.of(
                    "invalid_pattern", where, pattern=patterns[index], what=what, error=reply
                )
        return replies

    def search(self, pairs: Pairs, subject: Subject) -> list[bool]:
        """Whether each pattern matches somewhere in its text."""
        return self._run("search", pairs, subject)

    def extract(self, pattern: str, texts: Sequence[str], subject: Subject) -> list[str | None]:
        """Group 1 of the last match in each text."""
        return self._run("extract", [(pattern, text) for text in texts], subject)

    def start(self) -> None:
        try:
            self._process = process = subprocess.Popen(
                [sys.executable or "", "-I", "-S", str(_HELPER)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise Refusal.of("regex_worker_failed.start", error=error.strerror or error) from None
        # Threads, because Windows cannot wait on a pipe with a timeout.
        for job, pipe in ((self._feed, process.stdin), (self._drain, process.stdout)):
            thread = threading.Thread(target=job, args=(pipe,), daemon=True)
            thread.start()
            self._threads.append(thread)
        try:
            greeting = self._receive("start", _START_DEADLINE)
        except queue.Empty:
            raise Refusal.of("regex_worker_failed.slow") from None
        if greeting != ["ready"]:
            raise Refusal.of("regex_worker_failed.reply")

    def _feed(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # A dead worker is noticed by whoever awaits its reply.
            for lines in iter(self._requests.get, None):
                for line in lines:
                    pipe.write(line)
                pipe.flush()

    def _drain(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._output.put(chunk)
                if len(chunk) < 1 << 12:
                    time.sleep(0.002)  # Waking for each reply would cost more than the matching.
        self._output.put(b"")

    def _run(self, operation: str, pairs: Pairs, subject: Subject) -> list[Any]:
        if not pairs:
            return []
        if self._process is None:
            self.start()
        self._requests.put(_batches(operation, pairs))
        replies: list[Any] = []
        while len(replies) < len(pairs):
            began, waiting = time.monotonic(), len(replies)
            left = self._budget.left
            try:
                replies += self._receive(operation, min(DEADLINE, left))
            except queue.Empty:
                what, where = subject(waiting)
                if left <= DEADLINE:
                    raise self._over_budget(what, where) from None
                said = {"pattern": pairs[waiting][0], "deadline": DEADLINE, "what": what}
                raise Refusal.of("pattern_timed_out", where, **said) from None
            except Refusal as broken:
                what, where = subject(waiting)
                raise broken.within("at_case", where, case=what) from None
            self._budget.spend(time.monotonic() - began)
            if self._budget.left < 0:
                raise self._over_budget(*subject(waiting))
            progress.advance("Running regular expressions", len(replies), len(pairs))
        if len(replies) > len(pairs):
            raise Refusal.of("regex_worker_failed.reply")
        return replies

    def _receive(self, operation: str, seconds: float) -> list[Any]:
        """One or more whole replies. Raises `queue.Empty` if none comes in time."""
        end = time.monotonic() + seconds
        chunks: list[bytes] = []
        while not chunks or not chunks[-1].endswith(b"\n"):
            if chunks and time.monotonic() > end and self._output.empty():
                raise queue.Empty
            chunks.append(self._output.get(timeout=max(0.0, end - time.monotonic())))
            if not chunks[-1]:
                raise Refusal.of("regex_worker_failed", status=self._status())
            if b"\n" in chunks[-1]:  # An operation ended, so the next one's time starts.
                end = time.monotonic() + seconds
        data = b"".join(chunks)
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            replies = _REPLIES[operation].decode_lines(data)
            if len(replies) == data.count(b"\n"):
                return replies
        raise Refusal.of("regex_worker_failed.reply")

    def _status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(DEADLINE) if self._process else None
        return None

    def _require_clean_exit(self, process: subprocess.Popen[bytes]) -> None:
        try:
            if self._output.get(timeout=_START_DEADLINE):
                raise Refusal.of("regex_worker_failed.reply")
        except queue.Empty:
            raise Refusal.of("regex_worker_failed.slow") from None
        if self._status() != 0:
            raise Refusal.of("regex_worker_failed", status=process.returncode)

    def _over_budget(self, what: Finding | str, where: str | None) -> Refusal:
        seconds = self._budget.seconds
        return Refusal.of("regex_budget_spent", where, seconds=seconds, what=what)


def _batches(operation: str, pairs: Pairs) -> Iterator[bytes]:
    start = size = 0
    for stop, (pattern, text) in enumerate(pairs, 1):
        size += len(pattern) + len(text)
        if size >= _BATCH or stop == len(pairs):
            yield json.dumps([operation, pairs[start:stop]]).encode() + b"\n"
            start, size = stop, 0


_PATTERNS_EACH = 3000  # Fewer do not repay starting a process.
_MOST_WORKERS = 4


class RegexPool:
    """Gives each pattern to one worker, which keeps it compiled. Refuses as a worker does."""

    def __init__(self, budget: float) -> None:
        self._budget = TimeBudget(budget)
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
