from pathlib import Path

import pytest

import heldout
from support import codes


@pytest.mark.parametrize(("first", "second", "differs"), [("a", "b", True), ("b", "a", False)])
def test_scores_are_compared_as_doubles(first, second, differs):
    """In 32 bits the two scores tie, and the later id would come first."""
    Path("qrels").write_text(f"1 0 {first} 1\n")
    Path("run").write_text(f"1 Q0 {second} 2 0.90000001 r\n1 Q0 {first} 1 0.90000002 r\n")
    report = heldout.compare("run", "run", cases="qrels", metric="RR")
    assert report.primary.baseline == 1
    assert ("run_note" in codes(report.warnings)) == differs
