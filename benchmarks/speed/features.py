"""Inputs that show what a format, an option or a policy of many suites costs."""

import random
from pathlib import Path

import polars as pl

ARMS = ("baseline", "candidate")
_CLASSES = 500
_SUITE = 1000


def _rows(size: int, arm: str) -> pl.DataFrame:
    rng, rate = random.Random(arm), 0.6 + 0.03 * ARMS.index(arm)
    passed = [rng.random() < rate for _ in range(size)]
    expected = [case % _CLASSES for case in range(size)]
    given = [n if ok else rng.randrange(_CLASSES) for n, ok in zip(expected, passed, strict=True)]
    return pl.DataFrame(
        {
            "id": [f"test_answer[{case}]" for case in range(size)],
            "score": [int(ok) for ok in passed],
            "seconds": [round(rng.lognormvariate(0, 0.5), 4) for _ in range(size)],
            "topic": [f"t{int(case**0.5) % 14}" for case in range(size)],
            "expected": [f"c{n}" for n in expected],
            "text": [f"c{n}" for n in given],
        }
    )


def forms(folder: Path, size: int) -> None:
    """Classified and timed cases as JSONL, and their scores and times as JUnit XML and xlsx."""
    from openpyxl import Workbook

    for arm in ARMS:
        rows = _rows(size, arm)
        rows.write_ndjson(folder / f"{arm}.jsonl")
        scored = rows.select("id", "score", "seconds")
        failure = '<failure message="assert 1 == 2">def test_answer(): assert 1 == 2</failure>'
        tests = "".join(
            f'<testcase name="{name}" time="{seconds}">{"" if score else failure}</testcase>'
            for name, score, seconds in scored.iter_rows()
        )
        (folder / f"{arm}.xml").write_text(f"<testsuite>{tests}</testsuite>")
        book = Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in (scored.columns, *scored.iter_rows()):
            sheet.append(row)
        book.save(folder / f"{arm}.xlsx")


def suites(folder: Path, size: int) -> None:
    """A policy over so many suites of 1,000 cases."""
    policy = ["[check]", 'gate = "no_worse"', "margin = 0.03"]
    runs = {arm: _rows(size * _SUITE, arm).select("id", "score") for arm in ARMS}
    for suite in range(size):
        policy.append(f"[check.suites.s{suite}]")
        for arm, rows in runs.items():
            rows.slice(suite * _SUITE, _SUITE).write_ndjson(folder / f"{arm}-{suite}.jsonl")
            policy.append(f'{arm} = "{arm}-{suite}.jsonl"')
    (folder / "heldout.toml").write_text("\n".join(policy))
