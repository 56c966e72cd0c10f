from pathlib import Path

import pytest
from pytest import approx

import heldout
from support import LOGS, codes, refused

RUNS = [LOGS / "pytest" / f"{arm}.xml" for arm in ("baseline", "candidate")]


def report_of(content, prolog=""):
    Path("run.xml").write_text(f"{prolog}<testsuite>{content}</testsuite>")
    return "run.xml"


def test_a_parameter_can_be_the_id():
    report = heldout.compare(*RUNS, cases=LOGS / "cases.jsonl", id_field="param", cluster="topic")
    assert (report.primary.wins, report.primary.clusters) == (11, 8)


def test_a_recorded_property_is_a_metric():
    run = report_of(
        "".join(
            f'<testcase name="t{f1}"><properties><property name="f1" value="{f1}"/></properties>'
            "</testcase>"
            for f1 in (0.25, 0.5)
        )
    )
    assert heldout.compare(run, run, metric="f1").primary.baseline == approx(0.375)


def test_no_host_name_or_path_is_repeated(cli):
    secret = 'message="at /home/private/t.py">/home/private/t.py:3'
    run = report_of(
        f'<testsuite hostname="private-host"><testcase name="a"><error {secret}</error></testcase>'
        f'<testcase name="b"><skipped {secret}</skipped></testcase></testsuite>'
    )
    Path("fine.xml").write_text('<testsuite><testcase name="a"/><testcase name="b"/></testsuite>')
    result = cli("compare", "fine.xml", run, "--include-text", "--format", "json")
    assert result.json["outcomes"]["candidate"] == {
        "error": 1,
        "absent": 0,
        "ungraded": 1,
        "unknown": 0,
    }
    assert "private" not in result.out + result.err + cli("show", run).out


def test_a_failure_whose_teardown_fails_too_is_one_failure():
    run = report_of(
        '<testcase name="a"><failure/></testcase>'
        '<testcase name="a"><error message="failed on teardown with x"/></testcase>'
    )
    report = heldout.compare(run, run)
    assert (report.primary.n, report.primary.baseline, report.outcomes.baseline.error) == (1, 0, 0)


@pytest.mark.parametrize(
    ("content", "prolog", "message"),
    [
        ('<testcase name="&a;"/>', '<!DOCTYPE testsuite [<!ENTITY a "aaaa">]>', "entities"),
        ("<a>" * 100_000, "", "nested"),
        ('\n<testcase name="a">', "", "line 2: the XML is cut off"),
    ],
    ids=["entity", "deep", "cut"],
)
def test_bad_xml_is_refused(content, prolog, message):
    run = report_of(content, prolog)
    with refused("bad_xml", message):
        heldout.compare(run, run)


def with_reruns(name, at_once, in_the_end, tests=40):
    """As pytest-rerunfailures writes it under xdist, which mixes the attempts of several tests."""
    first = "".join(f'<testcase name="t{n}"/>' for n in range(40))
    again = "".join(
        f'<testcase name="t{n}">{"<failure/>" * (n >= in_the_end)}</testcase>'
        for n in range(at_once, 40)
    )
    totals = f'name="pytest" tests="{tests}" failures="{40 - in_the_end}"'
    Path(name).write_text(f"<testsuite {totals}>{first}{again}</testsuite>")
    return name


@pytest.mark.parametrize("tests", [40, 300], ids=["plain", "with subtests"])
def test_a_test_that_was_run_again_counts_by_its_last_attempt(tests):
    runs = with_reruns("a.xml", 30, 30, tests), with_reruns("b.xml", 20, 20, tests)
    primary = heldout.compare(*runs).primary
    assert (primary.n, primary.baseline, primary.candidate) == (40, 0.75, 0.5)


def test_no_pass_rests_on_tests_that_passed_only_when_run_again():
    baseline = with_reruns("a.xml", 15, 15)
    lucky = heldout.compare(baseline, with_reruns("b.xml", 15, 35))
    assert (lucky.primary.candidate, codes(lucky.reasons)) == (35 / 40, ["passed_on_rerun"])
    assert heldout.compare(baseline, with_reruns("b.xml", 34, 35)).verdict == "pass"


def test_surefire_marks_a_rerun_inside_the_test():
    run = report_of('<testcase name="a"><flakyFailure/></testcase>')
    assert "passed_on_rerun" in codes(heldout.compare(run, run).warnings)


def test_repeats_that_the_totals_count_are_trials():
    tests = '<testcase name="a"/><testcase name="a"><failure/></testcase>'
    Path("a.xml").write_text(f'<testsuite name="pytest" tests="2">{tests}</testsuite>')
    assert heldout.compare("a.xml", "a.xml", trials="mean").primary.baseline == 0.5
