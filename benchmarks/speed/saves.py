"""`python -m benchmarks.speed.saves`: the history of 1,000 saves of 500 synthetic cases."""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.speed.timing import in_turn
from benchmarks.speed.workloads import Command
from heldout.commands.baselines import saving, store
from heldout.model.files import Files
from heldout.model.policy import Measurement

SAVES, CASES, DROP = 1000, 500, 600


def write() -> None:
    """One case in ten is flaky, every tenth save edits a case, and one save breaks 60."""
    rng = np.random.default_rng(0)
    chance = np.where(rng.random(CASES) < 0.1, 0.5, rng.random(CASES) < 0.8)
    rows = [
        {"id": f"case-{n:04d}", "input": f"ask {n}", "expected": n, "score": int(p > 0.5)}
        | {"cost": round(rng.random() / 100, 6)}
        for n, p in enumerate(chance)
    ]
    saving.save("main", [rows], Files(), Measurement(), anchor=False, with_text=False)
    baseline = store.Baseline.of("main")
    save, _ = baseline.entries[0].read()
    for number in range(1, SAVES):
        if number == DROP:
            chance[np.flatnonzero(chance == 1)[-60:]] = 0
        if number % 10 == 0:
            save.digests["run expected"][number // 10] = f"{number:012x}"
        save.scores["score"] = (1 * (rng.random(CASES) < chance)).tolist()
        when = baseline.next_time().isoformat(timespec="microseconds")
        later = msgspec.structs.replace(save, saved_at=when, anchor=baseline.entries[0].id)
        baseline.entries.append(baseline.add(later, moves_anchor=False))


def _began(printed: bytes) -> dict[str, float]:
    found = json.loads(printed)
    return {"began": [point["save"] for point in found["saves"]].index(found["drop_began"])}


def main() -> None:
    words = [sys.executable, "-m", "heldout", "baseline", "history", "main", "--format", "json"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write()
        size = store.Baseline.of("main").entries[-1].path.stat().st_size
        [timing] = in_turn([(Command("heldout", words, _began), Path(folder))], 3)
    if timing.figures["began"] != DROP:
        sys.exit(f"the drop began at save {DROP}, not {timing.figures['began']}")
    print(f"history {timing.seconds:.2f} s, {timing.megabytes:,.0f} MB; a save {size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
