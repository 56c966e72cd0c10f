"""The time that `heldout.run` itself takes, when the systems take none."""

import statistics
import time

import numpy as np

import heldout
from heldout.runner.session import Session
from heldout.stats.sequential import levels

CASES = 10_000


def overhead(name, _root, repeats):
    """Every case is run, and every look taken. A look is measuring and deciding."""
    draws = np.random.default_rng(0).random((CASES, 2)).round().tolist()
    cases = [{"id": f"q{n}", "input": scores} for n, scores in enumerate(draws)]
    look, looks, totals = Session.look, [], []

    def timed(*arguments):
        began = time.perf_counter()
        reached = look(*arguments)
        looks[-1].append(time.perf_counter() - began)
        return reached

    Session.look = timed
    try:
        for _ in range(repeats):
            levels.cache_clear()
            looks.append([])
            began = time.perf_counter()
            arms = (lambda case: case.input[0], lambda case: case.input[1])
            report = heldout.run(*arms, cases=cases, order_seed=0, go_on=True)
            totals.append(time.perf_counter() - began)
            assert report.run.cases_run == CASES
    finally:
        Session.look = look
    total, slowest = statistics.median(totals), max(np.median(looks, axis=0))
    print(
        f"{name:14} {total:.2f} s for {CASES:,} cases; the slowest of {report.run.looks} looks "
        f"{1000 * slowest:.0f} ms",
        flush=True,
    )
