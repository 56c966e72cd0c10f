"""Print docs/error-rates.md. Exits with 1 if a default misses its level."""

import argparse
import zlib

import numpy as np

from benchmarks.calibration import (
    baselines,
    combined,
    lasting,
    metrics,
    race,
    single,
    stopping,
    suites,
    weights,
)

INTRODUCTION = """\
# Measured error rates

`make calibrate` prints this page. It feeds scores with a known truth to the gates that ship, and
fails if an error rate of any default exceeds 5% by three standard errors. [Methods](methods.md)
explains the tests, and the scenarios are in [benchmarks/calibration](../benchmarks/calibration).

- A row is enumerated ("exact"), or takes 5,000 seeded trials, which gives a standard error of 0.3
  points at 5%. Slower rows take from 500 to 2,500, and resampled metrics draw 999 resamples.
- Two kinds of rate do not fail the command: a "limit", which only an opt-in gives, and one where
  an [assumed range is untrue](methods.md#the-range).
- Data are synthetic unless marked real. Those rows need published results in
  `$HELDOUT_PUBLIC_DATA`: NIST's TREC Robust 2003, SWE-bench, GSM8K, CRUXEval, BBH, MMLU-Pro and
  tau-bench. An early stop's false passes are counted as if no run gave up.
- In a simulated year, each of 52 changes flips 4% of the cases, gains Normal(0.2, sd 1) points,
  and is kept if the optimize side rises. A probe is a true gain at the pass mark, whose answer
  tells how some cases lean.

| Scenario | Rate of | heldout, % | Naive rule, % |
|---|---|---|---|"""

SECTIONS = (
    single.yes_no_worst,
    single.yes_no,
    single.holes,
    single.graded,
    single.graded_worst,
    single.real_retrieval,
    single.clusters,
    single.repeats,
    weights.weighted,
    *suites.SECTIONS,
    combined.margins,
    combined.guards,
    combined.beyond_the_range,
    combined.slices,
    combined.regression_gate,
    combined.retrieval_guards,
    combined.lift_ratio,
    combined.looks,
    combined.judges,
    combined.rankings,
    *stopping.SECTIONS,
    *race.SECTIONS,
    lasting.years,
    lasting.adaptive_author,
    baselines.slides,
    baselines.rising_anchors,
    baselines.removed_cases,
    baselines.flaky_systems,
    metrics.f1,
    metrics.corpus_sums,
    metrics.quantiles,
    metrics.large_suites,
    metrics.floors,
    metrics.pairwise,
)


def measure(section, trials):
    return list(section(np.random.default_rng(zlib.crc32(section.__name__.encode())), trials))


def line(row):
    ours = f"{100 * row.ours:.1f}" + (" (limit)" if row.limit else "" if row.holds else " MISSED")
    naive = "" if row.naive is None else f"{100 * row.naive:.1f} ({row.rule})"
    return (
        f"| {row.scenario}{'' if row.trials else ' (exact)'} | {row.measure} | {ours} | {naive} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5_000)
    parser.add_argument("only", nargs="*", help="names of sections; default: all")
    options = parser.parse_args()
    chosen = [s for s in SECTIONS if not options.only or s.__name__ in options.only]
    print(INTRODUCTION)
    held = True
    for section in chosen:
        for row in measure(section, options.trials):
            print(line(row), flush=True)
            held &= row.holds
    return 0 if held else 1


if __name__ == "__main__":
    raise SystemExit(main())
