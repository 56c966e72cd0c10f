"""Synthetic outputs with their expected answers, for the metrics that are resampled."""

from pathlib import Path

import numpy as np
import polars as pl


def _write(folder: Path, expected: np.ndarray, choices: int, word: str) -> None:
    """Each arm keeps most words of the answer, and draws the rest at random."""
    rng = np.random.default_rng(8)

    def spelled(numbers: np.ndarray) -> list[str]:
        return [" ".join(f"{word}{number}" for number in row) for row in numbers]

    for arm, kept in (("baseline", 0.8), ("candidate", 0.82)):
        other = rng.integers(choices, size=expected.shape)
        text = np.where(rng.random(expected.shape) < kept, expected, other)
        rows = pl.DataFrame({"text": spelled(text), "expected": spelled(expected)})
        rows.with_row_index("id").write_ndjson(folder / f"{arm}.jsonl")


def labels(folder: Path, size: int) -> None:
    _write(folder, np.random.default_rng(7).integers(77, size=(size, 1)), 77, "class")


def translations(folder: Path, size: int) -> None:
    _write(folder, np.random.default_rng(7).integers(5000, size=(size, 25)), 5000, "word")
