"""A report as JUnit XML: one test for the verdict, and one for each other check.

Insufficient evidence is a failure wherever it stops a pass, since a skipped test shows as green.
"""

from collections.abc import Iterator

from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.core.report import ReportData
from heldout.report import Result, escape, tables, text
from heldout.report.cases import slice_name
from heldout.report.view import View, summarize, view_of


class _Test(Struct, frozen=True):
    group: str
    name: str
    verdict: str
    message: str
    binding: bool = True
    detail: str = ""

    @property
    def outcome(self) -> str | None:
        if self.verdict == "pass":
            return None
        return "failure" if self.binding or self.verdict == "fail" else "skipped"


def draw(result: Result) -> str:
    if not isinstance(result, ReportData):
        raise Refusal.of("ranking_has_no_verdict.junit")
    view = view_of(result)
    tests = list(_tests(result, view))
    outcomes = [test.outcome for test in tests]
    counts = (
        f'name="heldout" tests="{len(tests)}" failures="{outcomes.count("failure")}" '
        f'errors="0" skipped="{outcomes.count("skipped")}"'
    )
    properties = {"verdict": result.verdict, "split": result.split, "id": result.id}
    properties.update(view.systems)
    if view.decision:
        properties["decision"] = view.decision
    if result.race:
        properties |= {"leader": result.race.leader, "winner": result.race.winner or ""}
    if result.accepted:
        properties["accepted"] = ", ".join(result.accepted)
    lines = [
        '<?xml version="1.0" encoding="utf-8"?>',
        f"<testsuites {counts}>",
        f"  <testsuite {counts}>",
        "    <properties>",
        *(f'      <property name="{k}" value="{_xml(v)}"/>' for k, v in properties.items()),
        "    </properties>",
        *(line for test in tests for line in _element(test)),
        "  </testsuite>",
        "</testsuites>",
    ]
    return escape.ascii_only("\n".join(lines) + "\n")


def _tests(report: ReportData, view: View) -> Iterator[_Test]:
    gate = str(report.policy.get("gate", "verdict"))
    name = f"{gate}: {report.primary.metric}" if report.primary else gate
    message = " ".join([view.headline, *view.doubts])
    yield _Test("gate", name, report.verdict, message, detail=text.draw(report))
    for suite in report.suites:
        found = f"{tables.suite_row(suite).status}; {summarize(suite)}"
        yield _Test("suite", suite.name, suite.verdict, found, tables.is_binding(suite))
    for guard in report.guards:
        found = summarize(guard, tables.relative_change(guard))
        yield _Test("guard", guard.guard, guard.verdict, found)
    for other in report.also:
        yield _Test("also", other.metric, other.verdict, summarize(other))
    for row in map(tables.limit_row, report.limits):
        yield _Test("limit", row.name, row.status, "n = {}: {} ({})".format(*row.figures))
    for part in report.slices:
        yield _Test("slice", slice_name(part), part.verdict, summarize(part), part.required)


def _xml(value: str) -> str:
    # Jenkins and GitLab publish any file that a test's output names as [[ATTACHMENT|path]].
    return escape.markup(value.replace("[[ATTACHMENT|", "[\\[ATTACHMENT|"))


def _element(test: _Test) -> Iterator[str]:
    message = _xml(escape.inert(f"{test.verdict.replace('_', ' ')}: {test.message}"))
    detail = _xml(test.detail or test.message)
    name = _xml(escape.inert(test.name))
    yield f'    <testcase classname="heldout.{test.group}" name="{name}">'
    if test.outcome == "failure":
        yield f'      <failure type="{test.verdict}" message="{message}">{detail}</failure>'
    elif test.outcome == "skipped":
        yield f'      <skipped message="{message}"/>'
    else:
        yield f"      <system-out>{detail}</system-out>"
    yield "    </testcase>"
