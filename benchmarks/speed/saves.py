"""Many saves of one baseline of synthetic cases, for `heldout baseline history`."""

import subprocess
from contextlib import chdir
from pathlib import Path

import msgspec
import numpy as np

import heldout
from heldout.baselines import store

CASES = 500


def saves(folder: Path, size: int) -> None:
    drop = size * 3 // 5
    (folder / "drop.txt").write_text(str(drop))
    with chdir(folder):
        subprocess.run(["git", "init", "--quiet"], check=True)  # Saves go to a repository's root.
        _write(size, drop)


def _write(size: int, drop: int) -> None:
    """One case in ten is flaky, every tenth save edits a case, and one save breaks 60."""
    rng = np.random.default_rng(0)
    chance = np.where(rng.random(CASES) < 0.1, 0.5, rng.random(CASES) < 0.8)
    rows = [
        {"id": f"case-{n:04d}", "input": f"ask {n}", "expected": n, "score": int(p > 0.5)}
        | {"cost": round(rng.random() / 100, 6)}
        for n, p in enumerate(chance)
    ]
    heldout.save_baseline("main", rows)
    baseline = store.Baseline.of("main")
    save = baseline.entries[0].save
    for number in range(1, size):
        if number == drop:
            chance[np.flatnonzero(chance == 1)[-60:]] = 0
        if number % 10 == 0:
            save.digests["run expected"][number // 10] = f"{number:012x}"
        save.scores["score"] = (1 * (rng.random(CASES) < chance)).tolist()
        when = baseline.next_time().isoformat(timespec="microseconds")
        later = msgspec.structs.replace(save, saved_at=when, anchor=baseline.entries[0].id)
        baseline.entries.append(baseline.add(later, moves_anchor=False))
