"""The file format, the output format and an unused column change no figure and no verdict."""

import json
import random
from pathlib import Path

import polars as pl
import pytest

from heldout import Refusal, compare

LONG = "store/team-evals/experiments/customer-support/nightly/regression-suite/"
UNUSED = {
    "note": lambda rng, case: f"{LONG}{rng.random()}",
    "topic": lambda rng, case: "abc"[case % 3],
    "n_words": lambda rng, case: rng.randrange(900),
    "trace": lambda rng, case: json.dumps([{"role": "user", "content": LONG * rng.randrange(3)}]),
}
OUTCOMES = [
    lambda right: {"score": int(right)},
    lambda right: {"accuracy": right / 2},
    lambda right: {"gold": "cat", "pred": "cat" if right else "dog"},
    lambda right: {
        "precision": 2,
        "answer": LONG,
        "prediction": LONG.upper() if right else LONG[1:],
    },
    lambda right: {"judge": json.dumps({"correct": right, "why": LONG})},
    lambda right: {"checks": json.dumps([{"name": "em", "value": right, "why": LONG}])},
]


def synthetic(rng):
    """Return two runs in one of several layouts, some of which hold two systems."""
    key, outcome = rng.choice(["id", "task_id", "pregunta"]), rng.choice(OUTCOMES)
    stem = rng.choice(["q", LONG])
    repeats = rng.choice([[{}], [{"trial": 1}, {"trial": 2}], [{"run_id": LONG + n} for n in "xy"]])
    return [
        [
            {key: f"{stem}{case}"} | repeat | outcome(rng.random() < rate)
            for case in range(30)
            for repeat in repeats
        ]
        for rate in (0.4, 0.8)
    ]


def saved(runs, suffix):
    names = [f"{name}.{suffix}" for name in ("old", "new")]
    for name, run in zip(names, runs, strict=True):
        if suffix == "json":
            Path(name).write_text(json.dumps({"model": "m", "rows": run}))
        else:
            getattr(pl.DataFrame(run), f"write_{suffix}")(name)
    return names


def result(runs, **options):
    try:
        report = compare(*runs, **options)
    except Refusal as refusal:
        return refusal.code
    main = report.primary
    return report.verdict, main.metric, main.n, main.baseline, main.candidate, main.p


@pytest.mark.parametrize("seed", range(24))
def test_only_the_results_decide(seed):
    rng = random.Random(seed)
    runs = synthetic(rng)
    name, cell = rng.choice(sorted(UNUSED.items()))
    wider = [[row | {name: cell(rng, n // 2)} for n, row in enumerate(run)] for run in runs]
    expected = result(runs)
    for suffix in ("ndjson", "csv", "parquet", "json"):
        assert result(saved(wider, suffix), include_text=rng.random() < 0.5) == expected
    for include_text in (False, True):
        assert result(saved(runs, "ndjson"), include_text=include_text) == expected
