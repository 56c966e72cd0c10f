"""Lists of lists as flat arrays, and joins between them that stay within bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it mixes a hash, and can be undone.
_CHUNK = 1 << 21


def offsets(sizes: NDArray[Any]) -> Ints:
    """Return where each list starts and, last, where they all end."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


def ranges(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Return every member of some ranges: which range it is in, and its value."""
    which = np.repeat(np.arange(len(sizes)), sizes)
    return which, np.arange(len(which)) + (starts - offsets(sizes)[:-1])[which]


def chunked_ranges(starts: Ints, sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """As `ranges`, a few million members at a time. No range is divided."""
    ends, low = offsets(sizes), 0
    while low < len(sizes):
        high = max(low + 1, int(np.searchsorted(ends, ends[low] + _CHUNK, "right")) - 1)
        which, values = ranges(starts[low:high], sizes[low:high])
        yield which + low, values
        low = high


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted, without repeats. Several times faster than `np.unique`, which hashes."""
    values = np.sort(values)
    return values[np.concatenate(([True], values[1:] != values[:-1]))[: len(values)]]


class Lookup:
    """Finds hashes among others. Most that are absent cost one look into a table of flags."""

    def __init__(self, keys: Hashes) -> None:
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        bits = min(26, len(keys).bit_length() + 5)
        self._shift = np.uint64(64 - bits)
        self._flags = np.zeros(1 << bits, dtype=bool)
        self._flags[keys >> self._shift] = True

    def matches(self, probes: Hashes) -> Iterator[tuple[Ints, Ints]]:
        """Yield each pair of a probe and an equal key, as their positions, in chunks."""
        likely = np.flatnonzero(self._flags[probes >> self._shift])
        likely = likely[np.argsort(probes[likely])]
        low = np.searchsorted(self._keys, probes[likely], "left")
        high = np.searchsorted(self._keys, probes[likely], "right")
        for which, found in chunked_ranges(low, high - low):
            yield likely[which], self._order[found]

    def positions(self, probes: Hashes) -> Ints:
        """Return for each probe, the position of an equal key, or -1."""
        found = np.full(len(probes), -1)
        for probe, key in self.matches(probes):
            found[probe] = key
        return found
