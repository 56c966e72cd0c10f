"""JUnit XML, as pytest writes it. Its host names, messages and paths are never read."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, XMLParser, iterparse

from defusedxml import DefusedXmlException, ElementTree
from msgspec import Struct
from msgspec.structs import replace

from heldout.core import options
from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, columns
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "JUnit XML"
_DEEPEST = 100
_KNOWN = (
    dict.fromkeys(("text", "output", "prediction", "completion", "response"), "text")
    | dict.fromkeys(("expected", "target", "expected_output"), "expected")
    | {name: name for name in ("input", *options.USAGE)}
)


class _Test(Struct, frozen=True):
    """`passed` is None for a test that was skipped or that errored."""

    group: str
    name: str
    passed: bool | None
    errored: bool
    in_teardown: bool
    seconds: str | None
    properties: dict[str, str]
    rerun: bool

    @property
    def id(self) -> str:
        return f"{self.group}::{self.name}" if self.group else self.name


def _test(element: Element) -> _Test:
    error, skip = element.find("error"), element.find("skipped")
    passed: bool | None = True
    if element.find("failure") is not None or (
        skip is not None and skip.get("type") == "pytest.xfail"
    ):
        passed = False
    elif error is not None or skip is not None or element.get("status") in ("notrun", "disabled"):
        passed = None
    return _Test(
        group=element.get("classname", ""),
        name=element.get("name", ""),
        passed=passed,
        errored=error is not None and passed is None,
        in_teardown=error is not None and "on teardown" in error.get("message", ""),
        seconds=element.get("time"),
        properties={
            item.get("name", ""): item.get("value", item.text or "")
            for group in element.findall("properties")
            for item in group.findall("property")
        },
        rerun=any(child.tag in ("flakyFailure", "flakyError") for child in element),
    )


def _elements(source: Source) -> Iterator[Element]:
    """Each test, and after its tests each suite."""
    depth = 0
    with source.open() as stream:
        # The source has already decoded the text, whatever its declaration says.
        careful = ElementTree.XMLParser(encoding="utf-8", forbid_dtd=True)
        try:
            # Entities can be declared only before the root. Past it the quick parser is safe.
            next(ElementTree.iterparse(stream, ("start",), careful))
            stream.seek(0)
            for event, element in iterparse(stream, ("start", "end"), XMLParser(encoding="utf-8")):
                depth += 1 if event == "start" else -1
                if depth > _DEEPEST:
                    raise Refusal.of("bad_xml.deep", source.name, deepest=_DEEPEST)
                if event == "end" and element.tag in ("testcase", "testsuite"):
                    yield element
                    element.clear()
        except DefusedXmlException:
            raise Refusal.of("bad_xml.entities", source.name) from None
        except ElementTree.ParseError as error:
            raise Refusal.of(
                "bad_xml",
                f"{source.name} line {error.position[0]}",
                error=str(error).partition(":")[0],
            ) from None


def _without_reruns(tests: list[_Test], suite: Element) -> list[_Test]:
    """Return a suite's tests, each by its last attempt.

    pytest writes a failed attempt that it ran again like a pass, and leaves it out of `tests`.
    That total also counts subtests, so in pytest's own suites it may err either way.
    """
    stated = _totals(suite).get("tests", len(tests))
    if stated == len(tests) or (stated > len(tests) and suite.get("name") != "pytest"):
        return tests
    kept: list[_Test] = []
    latest: dict[str, int] = {}
    for test in tests:
        if test.id in latest and kept[latest[test.id]].passed:
            kept[latest[test.id]] = replace(test, rerun=True)
        else:
            latest[test.id] = len(kept)
            kept.append(test)
    return kept


def _totals(suite: Element) -> dict[str, int]:
    return {key: int(value) for key, value in suite.items() if re.fullmatch("[0-9]{1,9}", value)}


def _tests(source: Source) -> tuple[list[_Test], dict[str, float]]:
    """The tests, and the pass rate that the suites' own totals give."""
    tests: list[_Test] = []
    stated: Counter[str] = Counter()
    found: Counter[str] = Counter()
    unclear, start = False, 0
    for element in _elements(source):
        if element.tag == "testsuite":
            # An outer suite may or may not count the tests of those inside it.
            unclear |= element.find("testsuite") is not None or element.get("failures") is None
            stated.update(_totals(element))
            tests[start:] = _without_reruns(tests[start:], element)
            start = len(tests)
            continue
        test = _test(element)
        found["marks"] += sum(child.tag in ("failure", "error") for child in element)
        found["skipped"] += element.find("skipped") is not None
        # pytest lists a test that failed a second time if its teardown fails too.
        if not (test.in_teardown and tests and tests[-1].id == test.id):
            tests.append(test)
    bad, passed = stated["failures"] + stated["errors"], sum(bool(test.passed) for test in tests)
    # Writers count subtests, teardowns and skips in their own ways, but each failure has a mark.
    explained = bad in (found["marks"], len(tests) - passed - found["skipped"])
    total, theirs = stated["tests"], stated["tests"] - bad - found["skipped"]
    if not total or unclear or (explained and (total, theirs) != (len(tests), passed)):
        return tests, {}
    return tests, {"outcome": max(0, theirs) / total}


def _numeric(tests: list[_Test], results: frozenset[str]) -> set[str]:
    """The properties that hold only numbers and yes/no words, and so can be scores."""
    given: dict[str, list[str]] = {}
    for test in tests:
        for name, value in test.properties.items():
            given.setdefault(name, []).append(value)
    return {
        name
        for name, found in given.items()
        if name in results or not cells.as_numbers(cells.column_of("", found))[1].any()
    }


def _case(test: _Test) -> Record:
    function, _, parameters = test.name.partition("[")
    fields = {"classname": test.group, "test": function, "param": parameters.removesuffix("]")}
    return {"id": test.id, "metadata": {name: text or None for name, text in fields.items()}}


def _record(test: _Test, numeric: set[str]) -> Record:
    row: Record = _case(test) | {
        "error": "error: outside the test's body" if test.errored else None,
        "seconds": None if test.passed is None else test.seconds,
        "scores": {"outcome": test.passed},
        columns.DOUBT + "passed_on_rerun": test.rerun and bool(test.passed),
    }
    for name, value in test.properties.items():
        if known := _KNOWN.get(cells.normal_name(name)):
            row[known] = value
        elif name in numeric:
            row["scores"][support.score_name(name, ["outcome"])] = value
        else:
            row["metadata"][name] = value
    return row


def read(source: Source) -> Table:
    listed, headline = _tests(source)
    tests = [test for test in listed if test.id]  # pytest leaves a nameless one if interrupted.
    interrupted = len(listed) - len(tests)
    numeric = _numeric(tests, source.options.vocabulary.results)
    # Properties are recorded while a test runs, so even their presence tells how it went.
    as_suite = source.options.role == "suite"
    rows = (_case(test) if as_suite else _record(test, numeric) for test in tests)
    uncollected = any(test.errored and not test.group for test in tests)
    table = support.build(
        source,
        _NAME,
        enumerate(rows, 1),
        unit="test",
        default_metric="outcome",
        headline=headline,
        lost=interrupted + uncollected,
        partial=Finding("partial.uncollected") if uncollected else None,
    )
    return support.mark_stopped(table, Finding("partial.interrupted") if interrupted else None)


def detect(source: Source) -> bool:
    return bool(re.search(rb"<(!DOCTYPE\s+)?testsuites?[\s>/\[]", source.head))
