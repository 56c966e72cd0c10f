"""Same corpus, same split, forever.

This file also runs as a script with nothing installed, so that CI can try every Python.
"""

import hashlib
import platform

from heldout import compute_held_out_set

SMALL = {
    0: "",
    1: "00",
    2: "00",
    7: "05",
    8: "00 01",
    12: "01 10",
    13: "00 01 10",
    20: "00 03 07 08",
    100: "03 04 11 13 14 17 27 28 29 31 35 54 64 69 71 75 77 81 86 94",
}
LARGE = {
    1000: "d57819e26b981c4c4d5007def8f54ba83447006c71c6a5fc3dbc5aea83d5b06b",
    100_000: "db9ffc7a2a2a90df72f607be43a6a6b2b4ca5005dd55b3a23df11e20cf34b152",
}


def held_out(size):
    return sorted(compute_held_out_set(f"case-{number:02d}" for number in range(size)))


def test_vectors():
    for size, numbers in SMALL.items():
        assert held_out(size) == [f"case-{number}" for number in numbers.split()]
    for size, digest in LARGE.items():
        assert hashlib.sha256("\n".join(held_out(size)).encode()).hexdigest() == digest


if __name__ == "__main__":
    test_vectors()
    print(f"The split's vectors hold on Python {platform.python_version()}.")
