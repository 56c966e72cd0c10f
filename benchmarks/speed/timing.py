"""Whole processes, timed in turn. Peak memory needs Linux or macOS."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.speed.workloads import Command, Figures

_VERDICTS = (0, 1, 3)


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    figures: Figures


def once(command: Command, folder: Path) -> Timing:
    started = time.perf_counter()
    with subprocess.Popen(command.words, cwd=folder, stdout=subprocess.PIPE) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in _VERDICTS or not printed:
        sys.exit(f"{command.name} failed in {folder}")
    size = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(seconds, size / 1e6, command.figures(printed))


def in_turn(jobs: Sequence[tuple[Command, Path]], repeats: int) -> list[Timing]:
    """Each job's medians. Taking turns spreads any drift of the machine over all of them."""
    return medians(lambda: [once(*job) for job in jobs], repeats)


def medians(measure: Callable[[], Sequence[Timing]], repeats: int) -> list[Timing]:
    rounds = [measure() for _ in range(repeats)]
    return [
        Timing(median(t.seconds for t in own), median(t.megabytes for t in own), own[0].figures)
        for own in zip(*rounds, strict=True)
    ]
