"""Time heldout and its peers on synthetic inputs. Exits with 1 if their figures differ."""

import argparse
import compileall
import math
import subprocess
import sys
from pathlib import Path

import heldout
from benchmarks.speed import seals
from benchmarks.speed.running import overhead
from benchmarks.speed.timing import Timing, in_turn
from benchmarks.speed.workloads import (
    CHECK,
    FEATURE_CASES,
    FEATURES,
    GROWTH_SIZES,
    GROWTHS,
    HISTORY,
    LEAK_ROWS,
    LEAKS,
    PLAIN,
    RACES,
    RANKED_RUNS,
    SAVES,
    SUITES,
    Figures,
    ranking,
)

_OTHER_METHODS = {"p_of_means"}  # Our test of clusters is more cautious.


def prepared(writer: str, size: int, root: Path) -> Path:
    """The inputs' folder. Another process fills it, since a child inherits our peak memory."""
    folder = root / f"{writer}-{size}"
    if not (folder / "complete").exists():
        print(f"Writing {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        module = [sys.executable, "-m", "benchmarks.speed.inputs"]
        subprocess.run([*module, writer, str(size), folder], check=True)
        (folder / "complete").touch()
    return folder


def differences(ours: Figures, theirs: Figures) -> list[str]:
    return [
        f"{name} is {ours[name]} against {value}"
        for name, value in theirs.items()
        if name not in _OTHER_METHODS and not math.isclose(ours[name], value, rel_tol=1e-6)
    ]


def race(name: str, root: Path, repeats: int) -> None:
    plan = RACES[name]
    folder = prepared(plan.writer, plan.size, root)
    ours, peer = in_turn([(plan.ours, folder), (plan.peer, folder)], repeats)
    if wrong := differences(ours.figures, peer.figures):
        sys.exit(f"{name}: heldout and {plan.peer.name} disagree: {'; '.join(wrong)}")
    slower, larger = ours.seconds / peer.seconds, ours.megabytes / peer.megabytes
    print(
        f"{name:14} heldout {ours.seconds:.2f} s, {ours.megabytes:,.0f} MB; "
        f"{plan.peer.name} {peer.seconds:.2f} s, {peer.megabytes:,.0f} MB; "
        f"speed {1 / slower:.2f}x, time {slower:.2f}x, memory {larger:.2f}x",
        flush=True,
    )


def grow(name: str, root: Path, repeats: int) -> None:
    jobs = [(GROWTHS[name], prepared("topics", size, root)) for size in GROWTH_SIZES]
    small, large = in_turn(jobs, repeats)
    if (small.figures["n"], large.figures["n"]) != GROWTH_SIZES:
        sys.exit(f"{name}: not every case was counted")
    print_growth(name, small, large)


def feature(name: str, root: Path, repeats: int) -> None:
    folder = prepared("forms", FEATURE_CASES, root)
    own, plain = in_turn([(FEATURES[name], folder), (PLAIN, folder)], repeats)
    if own.figures["n"] != FEATURE_CASES:
        sys.exit(f"{name}: not every case was counted")
    print(
        f"{name:14} {own.seconds:.2f} s, {own.megabytes:,.0f} MB; a plain comparison "
        f"{plain.seconds:.2f} s; time {own.seconds / plain.seconds:.1f}x",
        flush=True,
    )


def check(name: str, root: Path, repeats: int) -> None:
    [timing] = in_turn([(CHECK, prepared("suites", SUITES, root))], repeats)
    if timing.figures["suites"] != SUITES:
        sys.exit(f"{name}: not every suite was judged")
    print(f"{name:14} {timing.seconds:.2f} s, {timing.megabytes:,.0f} MB", flush=True)


def search(name: str, root: Path, repeats: int) -> None:
    folders = [prepared("copies", rows, root) for rows in LEAK_ROWS]
    timings = in_turn([(LEAKS, folder) for folder in folders], repeats)
    for folder, timing in zip(folders, timings, strict=True):
        planted = (folder / "planted.txt").read_text().splitlines()
        if missed := set(planted) - set(timing.figures):
            sys.exit(f"{name}: {len(missed)} of {len(planted)} copies were not found in {folder}")
    print_growth(name, *timings)


def rank(name: str, root: Path, repeats: int) -> None:
    folder = prepared("runs", max(RANKED_RUNS), root)
    timings = in_turn([(ranking(runs), folder) for runs in RANKED_RUNS], repeats)
    if [timing.figures["pairs"] for timing in timings] != [math.comb(n, 2) for n in RANKED_RUNS]:
        sys.exit(f"{name}: not every pair was compared")
    print_growth(name, *timings)


def history(name: str, root: Path, repeats: int) -> None:
    folder = prepared("saves", SAVES, root)
    [timing] = in_turn([(HISTORY, folder)], repeats)
    if (began := timing.figures["began"]) != (planted := int((folder / "drop.txt").read_text())):
        sys.exit(f"{name}: the drop began at save {planted}, not {began}")
    size = sum(path.stat().st_size for path in folder.rglob("*.json")) / SAVES
    print(
        f"{name:14} {timing.seconds:.2f} s, {timing.megabytes:,.0f} MB for {SAVES:,} saves, "
        f"of {size / 1e3:.0f} kB each",
        flush=True,
    )


def print_growth(name: str, small: Timing, large: Timing) -> None:
    slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
    print(
        f"{name:14} {small.seconds:.2f} s, {small.megabytes:,.0f} MB; "
        f"ten times the rows {large.seconds:.2f} s, {large.megabytes:,.0f} MB; "
        f"time {slower:.1f}x, memory {larger:.1f}x",
        flush=True,
    )


MEASURES = dict.fromkeys(RACES, race) | dict.fromkeys(GROWTHS, grow)
MEASURES |= {"leaks": search, "rank": rank, "run": overhead, "history": history}
MEASURES |= dict.fromkeys(FEATURES, feature) | {"check": check}
MEASURES |= seals.MEASURES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MEASURES)}")
    parser.add_argument("--repeats", type=int, default=5, help="runs behind each median")
    parser.add_argument("--inputs", type=Path, default="build/bench", help="where inputs are kept")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MEASURES):
        parser.error(f"there is no workload {min(unknown)}; choose from {', '.join(MEASURES)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    # pip compiled the peers as it installed them, but leaves an editable install as source.
    compileall.compile_dir(Path(heldout.__file__).parent, quiet=1)
    for name in options.names or MEASURES:
        MEASURES[name](name, options.inputs, options.repeats)


if __name__ == "__main__":
    main()
