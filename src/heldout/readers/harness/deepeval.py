"""DeepEval's test_run_TIME.json."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from heldout.core.findings import Finding
from heldout.readers import cells, columns
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "DeepEval"
_UNNAMED = r"(?:conversational_)?test_case_?[0-9]+\]?$"
# Lower was better for these until version 4.2, and higher has been since.
_TURNED = ("Toxicity", "Bias", "Hallucination", "Misuse")
_CRITERIA = re.compile(
    r"Criteria:\n(.*?)\s*Evaluation Steps:\n(.*?)\s*(?:Rubric:\n(.*?)\s*)?(?:Score:.*)?", re.S
)


class _Metric(Struct, rename="camel"):
    name: str
    score: float | None = None
    threshold: float | None = None
    success: bool | None = None
    error: str | None = None
    evaluation_model: str | None = None
    strict_mode: bool | None = None
    verbose_logs: str | None = None
    reason: Any = None
    conditions: list[str] = []  # Of a case's expectations, which are read as one more metric.

    @property
    def grader(self) -> Record:
        """G-Eval logs its criteria. Where it has some, its steps are a model's, and vary."""
        stated = _CRITERIA.fullmatch(self.verbose_logs or "")
        criteria, steps, rubric = stated.groups() if stated else (None, None, None)
        return {
            "model": self.evaluation_model,
            "strict": self.strict_mode or None,
            "criteria": steps if criteria == "None" else criteria,
            "rubric": None if rubric == "None" else rubric,
            "conditions": self.conditions,
        }


class _Verdict(Struct):
    kind: str = ""
    condition: str = ""


class _Check(Struct, rename="camel"):
    """A case's expectations, or one label that a classifier gave it. Neither has a threshold."""

    name: str = "Expectations"
    success: bool | None = None
    error: str | None = None
    evaluation_model: str | None = None
    verdicts: list[_Verdict] = []
    expected_label: Any = None

    def as_metric(self) -> _Metric:
        conditions = [f"{each.kind} {each.condition}" for each in self.verdicts]
        return _Metric(
            self.name,
            score=None if self.success is None else float(self.success),
            error=self.error,
            evaluation_model=self.evaluation_model,
            conditions=sorted(conditions) or [cells.text_of(self.expected_label) or ""],
        )


class _Span(Struct, rename="camel"):
    name: str | None = None
    metrics_data: list[_Metric] | None = None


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
    trace: dict[str, Any] | None = None
    expectations_data: _Check | None = None
    classifications: list[_Check] | None = None

    @property
    def checks(self) -> list[_Check]:
        """What decides `success` beside the metrics. A label that nobody expects does not."""
        labels: dict[str, _Check] = {}
        for each in self.classifications or ():
            if each.expected_label is not None:
                labels.setdefault(each.name, each)  # A classifier's first has its judge and error.
        return list(filter(None, (self.expectations_data, *labels.values())))


class _Scores(Struct):
    metric: str
    scores: list[float | None] = []


class _Run(Struct, rename="camel"):
    test_cases: list[_Case] = []
    conversational_test_cases: list[_Case] = []
    metrics_scores: list[_Scores] = []
    test_passed: int | None = None
    test_failed: int | None = None
    hyperparameters: dict[str, Any] | None = None


Metrics = dict[str, list[_Metric]]


def _run(document: object) -> object:
    """The test run. The copy that DeepEval keeps of its latest one is wrapped."""
    return document.get("testRunData", document) if isinstance(document, dict) else None


def _spans(case: _Case) -> Iterator[_Span]:
    for key, spans in (case.trace or {}).items():
        if key.endswith("Spans"):
            yield from msgspec.convert(spans or [], list[_Span], strict=False)


def _metrics(case: _Case) -> Metrics:
    """The case's own metrics, and those of its spans as SPAN/METRIC. A span may run many times."""
    found: Metrics = {}
    for metric in (*(case.metrics_data or ()), *(check.as_metric() for check in case.checks)):
        name, copy = support.score_name(metric.name, ["success"]), 1
        while (key := name if copy == 1 else f"{name} ({copy})") in found:
            copy += 1
        found[key] = [metric]
    for span in _spans(case):
        for metric in span.metrics_data or ():
            found.setdefault(f"{span.name}/{metric.name}", []).append(metric)
    return found


def _score(results: list[_Metric]) -> float | None:
    scores = [each.score for each in results if each.score is not None and not each.error]
    return sum(scores) / len(scores) if len(scores) == len(results) else None


def _graders(metrics: Metrics) -> dict[str, str]:
    """A threshold shapes only the verdict. A metric that errored may not say what its judge was."""
    sound = {name: results[0] for name, results in metrics.items() if not results[0].error}
    graders = {name: support.describe(metric.grader) for name, metric in sound.items()}
    if sound and len(sound) == len(metrics):
        # Which spans run is up to the system. `_run_graders` has theirs.
        own = {n: m.grader | {"threshold": m.threshold} for n, m in sound.items() if "/" not in n}
        graders["success"] = support.describe(own)
    return graders


def _record(case: _Case, metrics: Metrics, case_id: str) -> Record:
    scores: Record = {name: _score(results) for name, results in metrics.items()}
    graded = scores and None not in scores.values()
    said = (f"{name}: {m.reason}" for name, own in metrics.items() for m in own if m.reason)
    return {
        columns.SHOWN: {"reason": "\n".join(said)},
        columns.GRADER: support.by_metric(_graders(metrics)),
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
    if support.identifies((case.name for case in cases), contents):
        return [case.name for case in cases]
    return [f"{c.name} {support.digest(text)}" for c, text in zip(cases, contents, strict=True)]


def _ceilings(every: Metrics) -> dict[str, set[bool]]:
    """Whether each metric's threshold is a ceiling, as Toxicity's was. Only verdicts show it."""
    seen: dict[str, set[bool]] = {name: set() for name in every}
    for name, results in every.items():
        for each in results:
            if each.score is None or each.threshold is None or each.success is None or each.error:
                continue
            if each.score != each.threshold:
                seen[name].add(each.success == (each.score < each.threshold))
            elif each.strict_mode:
                seen[name].add(each.threshold == 0)
    return seen


def _run_graders(every: Metrics) -> dict[str, str]:
    """What holds for the whole run. Criteria may be a case's own, and so stay with its row."""
    judges = {
        name: ", ".join(sorted({m.evaluation_model for m in results if m.evaluation_model}))
        for name, results in every.items()
    }
    verdicts = {
        name: {"model": judges[name], "threshold": min(m.threshold or 0 for m in results)}
        for name, results in every.items()
    }
    named = {name: judge for name, judge in judges.items() if judge}
    return named | {"success": support.describe(verdicts)}


def _headline(run: _Run, pooled: set[str]) -> dict[str, float]:
    stated = support.means(
        {support.score_name(each.metric, ["success"]): score}
        for each in run.metrics_scores
        if each.metric not in pooled
        for score in each.scores
    )
    if run.test_passed is not None and run.test_failed is not None:
        stated["success"] = run.test_passed / max(1, run.test_passed + run.test_failed)
    return stated


def _unclear_directions(
    source: Source, ceilings: dict[str, set[bool]], default: str
) -> Iterator[Finding]:
    """Yield a doubt for each metric in use whose verdicts do not show one direction."""
    for asked in (source.options.metric or default, *source.options.fields):
        if name := columns.find(ceilings, asked):
            seen = ceilings[name]
            if len(seen) == 2 or (not seen and name.rpartition("/")[2] in _TURNED):
                yield Finding("direction_not_shown", metric=name)


def read(source: Source) -> Table:
    run = support.convert(_run(source.document), _Run, _NAME, source.name)
    cases = run.test_cases + run.conversational_test_cases
    with support.refusing_malformed(_NAME, source.name):
        metrics = list(map(_metrics, cases))
        rows = list(map(_record, cases, metrics, _ids(cases)))
    every: Metrics = {}
    for name, results in (item for found in metrics for item in found.items()):
        every.setdefault(name, []).extend(results)
    own = {
        n for n, results in every.items() if n == support.score_name(results[0].name, ["success"])
    }
    pooled = {every[name][0].name for name in every.keys() - own}
    default = next(iter(every)) if len(every) == 1 else "success"
    ceilings, stated = _ceilings(every), (run.test_passed or 0) + (run.test_failed or 0)
    return support.build(
        source,
        _NAME,
        enumerate(rows, 1),
        unit="test case",
        default_metric=default,
        headline=_headline(run, pooled),
        lower_is_better=frozenset(name for name, seen in ceilings.items() if seen == {True}),
        model=cells.text_of((run.hyperparameters or {}).get("model")),
        graders=_run_graders(every),
        lost=max(0, stated - len(rows)),
        positional=any(re.search(_UNNAMED, row["id"]) for row in rows),
        findings=tuple(_unclear_directions(source, ceilings, default)),
        notes=[Finding("deepeval.pooled", metrics=sorted(pooled))] if pooled else (),
    )


def detect(source: Source) -> bool:
    run = _run(source.document)
    marks = ("metricsScores", "testPassed", "conversationalTestCases")
    return support.has(run, "testCases") and not run.keys().isdisjoint(marks)
