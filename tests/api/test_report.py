from pathlib import Path

import pytest

from heldout import Report, compare
from heldout.core.report import CycleInfo
from heldout.report.objects import report_of
from support import pair_of, refused


def test_require_pass_accepts_only_a_pass():
    compare(*pair_of(20, 0, 20)).require_pass()
    with pytest.raises(AssertionError, match=r"(?s)^FAIL\. .*Regressed: q000"):
        compare(*pair_of(0, 20, 20)).require_pass()
    with pytest.raises(AssertionError, match=r"^INSUFFICIENT\. "):
        compare(*pair_of(2, 0, 38)).require_pass()


def test_the_frame_has_a_row_for_each_case():
    frame = compare(*pair_of(2, 1, 1)).to_frame()
    assert frame.select("id", "baseline", "candidate", "gain").rows() == [
        ("q000", 0, 1, 1),
        ("q001", 0, 1, 1),
        ("q002", 1, 0, -1),
        ("q003", 0, 0, 0),
    ]


def test_a_loaded_report_draws_alike_but_has_no_rows():
    report = compare(*pair_of(9, 1, 30))
    report.save("report.json")
    loaded = Report.load("report.json")
    assert (str(loaded), loaded.to_markdown()) == (str(report), report.to_markdown())
    assert loaded.to_html() == report.to_html()
    with refused("no_rows"):
        loaded.to_frame()


def test_a_cycles_report_holds_no_rows_even_if_given_them():
    report = compare(*pair_of(9, 1, 30))
    cycle = CycleInfo(name="one", look=1, looks=1, closed=True)
    sealed = report_of(report, report.to_frame(), cycle=cycle)
    assert vars(sealed) == {}
    with refused("no_rows"):
        sealed.to_frame()


def test_save_refuses_an_unknown_suffix():
    with refused("unknown_output_format"):
        compare(*pair_of(9, 1, 30)).save("report.pdf")
    assert not list(Path().iterdir())
