"""Progress of long work. The library announces it, and whoever started the work may listen.

The share done of a task tells nothing of the results. The lines of a run do, so they have a
listener of their own, which a sealed gate never sets.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
Hearer = Callable[[str, bool], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_hearer: ContextVar[Hearer | None] = ContextVar("hearer", default=None)


def advance(task: str, done: int, total: int) -> None:
    """Announce that `done` of `total` units of a task are finished."""
    if listener := _listener.get():
        listener(task, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def say(line: Callable[[], str], *, lasting: bool = False) -> None:
    """Tell where a run stands. The line is made only if someone hears; a `lasting` one stays."""
    if hearer := _hearer.get():
        hearer(line(), lasting)


@contextmanager
def hearing(hearer: Hearer | None) -> Iterator[None]:
    token = _hearer.set(hearer)
    try:
        yield
    finally:
        _hearer.reset(token)
