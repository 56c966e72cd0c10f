"""DeepEval's test_run_TIME.json."""

import re
from typing import Any

from msgspec import Struct

from heldout.readers.files.source import Source
from heldout.readers.harness import common
from heldout.readers.tables import cells
from heldout.readers.tables.table import Reader, Record, Table

_NAME = "DeepEval"
_UNNAMED = r"(?:conversational_)?test_case_?[0-9]+\]?$"


class _Metric(Struct):
    name: str
    score: float | None = None
    threshold: float | None = None
    success: bool | None = None
    error: str | None = None


class _Case(Struct, rename="camel"):
    name: str
    input: Any = None
    scenario: str | None = None
    expected_output: Any = None
    actual_output: Any = None
    success: bool | None = None
    metrics_data: list[_Metric] | None = None
    metadata: dict[str, Any] | None = None
    additional_metadata: dict[str, Any] | None = None
    token_cost: float | None = None
    completion_time: float | None = None


class _Run(Struct, rename="camel"):
    test_cases: list[_Case] = []
    conversational_test_cases: list[_Case] = []


def _run(document: object) -> object:
    """The test run. The copy that DeepEval keeps of its latest one is wrapped."""
    return document.get("testRunData", document) if isinstance(document, dict) else None


def _scores(case: _Case) -> Record:
    scores: Record = {}
    for metric in case.metrics_data or ():
        name, copy = common.score_name(metric.name, ["success"]), 1
        while (key := name if copy == 1 else f"{name} ({copy})") in scores:
            copy += 1
        scores[key] = None if metric.error else metric.score
    return scores


def _record(case: _Case, case_id: str) -> Record:
    scores = _scores(case)
    graded = scores and None not in scores.values()
    return {
        "id": case_id,
        "input": cells.text_of(case.input) or case.scenario,
        "expected": cells.text_of(case.expected_output),
        "text": cells.text_of(case.actual_output),
        "scores": scores | {"success": case.success if graded else None},
        "cost": case.token_cost,
        "seconds": case.completion_time,
        "metadata": case.metadata or case.additional_metadata or {},
    }


def _ids(cases: list[_Case]) -> list[str]:
    """The names. Cases that share one, as those of one test function do, add their content."""
    contents = [[case.input, case.scenario, case.expected_output] for case in cases]
    if common.identifies((case.name for case in cases), contents):
        return [case.name for case in cases]
    return [f"{c.name} {common.digest(text)}" for c, text in zip(cases, contents, strict=True)]


def _lower_is_better(cases: list[_Case]) -> frozenset[str]:
    """Metrics such as Toxicity, for which the threshold is a ceiling. Only the verdicts show it."""
    ceilings: dict[str, set[bool]] = {}
    for metric in (metric for case in cases for metric in case.metrics_data or ()):
        score, threshold = metric.score, metric.threshold
        if score is None or threshold is None or metric.success is None or metric.error:
            continue
        if score != threshold:
            name = common.score_name(metric.name, ["success"])
            ceilings.setdefault(name, set()).add(metric.success == (score < threshold))
    return frozenset(name for name, seen in ceilings.items() if seen == {True})


def _read(source: Source) -> Table:
    run = common.typed(_run(source.document), _Run, _NAME, source.name)
    cases = run.test_cases + run.conversational_test_cases
    with common.laid_out(_NAME, source.name):
        rows = list(map(_record, cases, _ids(cases)))
    metrics = {name for row in rows for name in row["scores"]} - {"success"}
    return common.build(
        source,
        _NAME,
        enumerate(rows, 1),
        unit="test case",
        default_metric=min(metrics) if len(metrics) == 1 else None,
        headline=common.means(map(_scores, cases)),
        lower_is_better=_lower_is_better(cases),
        positional=any(re.search(_UNNAMED, row["id"]) for row in rows),
    )


def _detect(source: Source) -> bool:
    run = _run(source.document)
    marks = ("metricsScores", "testPassed", "conversationalTestCases")
    return isinstance(run, dict) and "testCases" in run and not run.keys().isdisjoint(marks)


READER = Reader(_NAME, _detect, _read)
