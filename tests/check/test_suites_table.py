"""How a report of several suites shows each of them."""

from pathlib import Path

import heldout
from heldout.report import tables
from support import run_of, write_jsonl


def test_a_suite_that_stops_the_pass_is_not_shown_as_harmless():
    for name, cut in (("old", False), ("same", False), ("cut", True)):
        write_jsonl(f"{name}.jsonl", [row | {"truncated": cut} for row in run_of([1, 0] * 50)])
    Path("heldout.toml").write_text(
        '[check]\ngate = "regression"\nbaseline = "old.jsonl"\n'
        '[check.suites.same]\ncandidate = "same.jsonl"\n'
        '[check.suites.cut]\ncandidate = "cut.jsonl"\n'
    )
    report = heldout.check()
    assert report.verdict == "insufficient"
    assert [tables.is_binding(suite) for suite in report.suites] == [False, True]
    assert tables.suite_row(report.suites[1]).status == "insufficient"
