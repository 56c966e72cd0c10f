"""Time `heldout leaks` on synthetic text with planted copies.

    python benchmarks/leaks.py [--cases 100000] [--rows 100000 1000000]

Words follow a Zipf law over a vocabulary of 50,000, and texts have 6 to 60 of them. One case in
fifty is planted, as each of the four kinds in turn. Peak memory needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

VOCABULARY = 50_000
KINDS = ("exact", "normalized", "near", "quoted")


def vocabulary(rng):
    """Made-up words, the most frequent being the shortest."""
    syllables = [c + v for c in "bcdfghklmnprstvw" for v in "aeiou"]
    words = {}
    while len(words) < VOCABULARY:
        picks = rng.integers(len(syllables), size=1 + len(str(len(words))) // 2)
        words["".join(syllables[pick] for pick in picks)] = None
    return np.array(list(words), dtype=object)


def texts(rng, words, count):
    weights = 1 / (np.arange(VOCABULARY) + 2.7) ** 1.07
    for start in range(0, count, 50_000):
        sizes = rng.lognormal(2.8, 0.45, min(50_000, count - start)).clip(6, 60).astype(int)
        drawn = words[rng.choice(VOCABULARY, sizes.sum(), p=weights / weights.sum())]
        for text in np.split(drawn, sizes.cumsum()[:-1]):
            yield " ".join(text).capitalize() + "?"


def copy_of(case, kind, around):
    if kind == "exact":
        return case
    if kind == "normalized":
        return case.upper().replace(" ", ",  ", 2).rstrip("?")
    if kind == "quoted":
        return f'{around} "{case}" {around}'
    # As many new words as a similarity of 0.8 allows, which is the hardest to find.
    first, *rest = case.split()
    added = [f"new{n}" for n in range(len(set(case.lower().rstrip("?").split())) // 4)]
    return " ".join([first, *added, *rest])


def write(folder, case_count, row_count):
    """Write both files, and give the planted pairs of id and source."""
    rng = np.random.default_rng(0)
    words = vocabulary(rng)
    cases = list(texts(rng, words, case_count))
    count = min(case_count // 50, row_count)
    rows = rng.choice(row_count, count, replace=False).tolist()
    planted = dict(zip(rows, rng.choice(case_count, count, replace=False).tolist(), strict=True))
    with open(folder / "cases.jsonl", "w") as file:
        file.writelines(json.dumps({"id": n, "input": text}) + "\n" for n, text in enumerate(cases))
    with open(folder / "train.jsonl", "w") as file:
        for row, text in enumerate(texts(rng, words, row_count)):
            if row in planted:
                text = copy_of(cases[planted[row]], KINDS[row % len(KINDS)], text)
            file.write(json.dumps({"input": text}) + "\n")
    return {(str(case), f"train.jsonl line {row + 1}") for row, case in planted.items()}


def measure(folder):
    """The leaks, seconds and peak megabytes of one run of the command."""
    command = "-m heldout leaks cases.jsonl --against train.jsonl --format json".split()
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], cwd=folder, stdout=subprocess.PIPE) as child:
        printed = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    seconds = time.perf_counter() - started
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return json.loads(printed)["leaks"], seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    print(f"{'cases':>9} {'rows':>10} {'seconds':>8} {'peak MB':>8} {'recall':>12} {'others':>7}")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            planted = write(Path(folder), options.cases, rows)
            leaks, seconds, megabytes = measure(folder)
        found = {(leak["id"], leak["source"]) for leak in leaks}
        recall = f"{len(planted & found):,}/{len(planted):,}"
        print(
            f"{options.cases:>9,} {rows:>10,} {seconds:>8.1f} {megabytes:>8,.0f} {recall:>12} "
            f"{len(found - planted):>7,}",
            flush=True,
        )


if __name__ == "__main__":
    main()
