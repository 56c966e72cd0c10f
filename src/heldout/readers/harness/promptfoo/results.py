"""promptfoo's JSON output, and its JSONL, which has the same rows without the header."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from msgspec import Struct, field

from heldout.core.findings import Finding
from heldout.readers import cells
from heldout.readers.columns import GRADER, SHOWN
from heldout.readers.harness import support
from heldout.readers.harness.promptfoo import (
    NAME,
    Attempt,
    System,
    Totals,
    arm_table,
    checks,
    scores_of,
)
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_OUT_OF_TOKENS = ("length", "max_tokens", "MAX_TOKENS")  # Not every provider's word is mapped.
_ERROR = 2  # A failureReason. `error` cannot tell: a failed assertion fills it too.


class _Named(Struct):
    id: str | None = None
    label: str | None = None
    display: str | None = None  # A prompt's label in older versions.
    raw: Any = None


class _Test(Struct, rename="camel"):
    description: str | int | None = None
    vars: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    assertions: list[Record] | None = field(name="assert", default=None)
    options: Record | None = None
    threshold: Any = None
    assert_scoring_function: Any = None


class _Tokens(Struct):
    prompt: int | None = None
    completion: int | None = None
    total: int | None = None


class _Response(Struct, rename="camel"):
    output: Any = None
    token_usage: _Tokens | None = None
    cached: bool | None = None
    finish_reason: Any = None


class _Row(Struct, rename="camel"):
    success: bool
    prompt: _Named
    provider: _Named = field(default_factory=_Named)
    score: float | None = None
    named_scores: dict[str, float | None] | None = None
    prompt_idx: int | None = None
    test_idx: int | None = None
    vars: dict[str, Any] | None = None
    test_case: _Test = field(default_factory=_Test)
    response: _Response | None = None
    grading_result: checks.Grading | None = None
    error: str | None = None
    failure_reason: int | None = None
    cost: float | None = None
    latency_ms: float | None = None


class _Totals(Struct, rename="camel"):
    score: float | None = None
    test_pass_count: int = 0
    test_fail_count: int = 0
    test_error_count: int = 0


class _Column(Struct):
    label: str | None = None
    display: str | None = None
    provider: Any = None
    metrics: _Totals | None = None


class _Head(Struct):
    prompts: list[_Column | str] = []


class _Grid(Struct):
    head: _Head


class _Stats(Struct):
    successes: int = 0
    failures: int = 0
    errors: int = 0


class _Results(Struct):
    results: list[_Row]
    prompts: list[_Column] = []
    table: _Grid | None = None  # Version 2 has the columns here.
    stats: _Stats = field(default_factory=_Stats)


class _Config(Struct, rename="camel"):
    tests: Any = None
    default_test: Any = None


class _Output(Struct, rename="camel"):
    results: _Results
    config: _Config | None = None
    runtime_options: dict[str, Any] | None = None


def _expected(test: _Test, variables: Mapping[str, Any]) -> str | None:
    """The value of the test's one `equals` assertion, if no code or template engine is needed.

    promptfoo's own rendering of it is missing from the rows that errored.
    """
    wanted = [c.get("value") for c in test.assertions or () if c.get("type") == "equals"]
    text = cells.text_of(wanted[0]) if len(wanted) == 1 else None
    if variable := re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", text or ""):
        text = cells.text_of(variables.get(variable[1]))
    return None if not text or re.search(r"\{[{%]|^(file://|package:)", text) else text


def _crashed(row: _Row) -> bool:
    if row.failure_reason is None:  # Older versions.
        return bool(row.error) and row.grading_result is None
    return row.failure_reason == _ERROR


def _options(test: Any) -> Record:
    options = test.get("options") if isinstance(test, dict) else None
    return options if isinstance(options, dict) else {}


def _repeat(options: Record, otherwise: int) -> int:
    """Return how often a test is to be run. promptfoo ignores any but a positive whole number."""
    repeat = options.get("repeat")
    return repeat if type(repeat) is int and 0 < repeat < support.MAX_TRIALS else otherwise


def _attempt(row: _Row, place: int, arms: dict[tuple[str, str], int], defaults: Record) -> Attempt:
    test, response = row.test_case, row.response or _Response()
    used = response.token_usage or _Tokens()
    variables = test.vars or row.vars or {}
    pair = (
        row.provider.label or row.provider.id or "",
        row.prompt.label or row.prompt.display or "",
    )
    number = arms.setdefault(pair, len(arms)) if row.prompt_idx is None else row.prompt_idx
    scores = scores_of(row.success, row.score, row.named_scores or {})
    verdict = {"threshold": test.threshold, "scoring": test.assert_scoring_function}
    options = defaults | (test.options or {})
    ran = row.grading_result.leaves() if row.grading_result else []
    # Version 2 has no test in its rows, only the assertions that ran.
    assertions = (test.assertions or [c.assertion for c in ran if c.assertion]) if ran else []
    sound = checks.without_broken(
        scores, row.grading_result, response.output, threshold=any(verdict.values())
    )
    result = {
        GRADER: support.by_metric(checks.graders(assertions, options, verdict)),
        SHOWN: {"reason": row.grading_result and row.grading_result.reason},
        "expected": _expected(test, variables),
        "text": cells.text_of(response.output),
        "error": f"error: {row.error or 'no message'}" if _crashed(row) else None,
        "scores": sound,
        support.CUT_OFF: response.finish_reason in _OUT_OF_TOKENS,
        support.PROMPT: cells.text_of(row.prompt.raw),
        support.CACHED: response.cached,
        "tokens": used.total or support.total((used.prompt, used.completion)),
        # What a reply from the cache cost, and how long it took, say nothing about the system.
        "cost": None if response.cached else row.cost,
        "seconds": None if response.cached or row.latency_ms is None else row.latency_ms / 1000,
    }
    return Attempt(
        place=place,
        position=-1 if row.test_idx is None else row.test_idx,
        arm=System(number, *pair),
        description=cells.text_of(test.description),
        variables=variables,
        metadata=test.metadata or {},
        result=result,
        judges=frozenset(checks.judges(assertions, options)),
        repeat=_repeat(options, defaults.get("repeat", 1)),
    )


def _placed(found: Iterable[Attempt]) -> Iterator[Attempt]:
    """Older rows do not say which test they belong to, so the arms' are matched by variables."""
    seen: Counter[tuple[int, str]] = Counter()
    positions: dict[tuple[str, int], int] = {}
    for attempt in found:
        if attempt.position >= 0:
            yield attempt
            continue
        test = support.digest(attempt.given)
        seen[attempt.arm.number, test] += 1
        key = (test, seen[attempt.arm.number, test])
        yield replace(attempt, position=positions.setdefault(key, len(positions) + 1))


def _totals(results: _Results, found: list[Attempt]) -> dict[int, Totals]:
    """promptfoo's own counts for each arm, by its number."""
    arms = {attempt.arm for attempt in found}
    listed = results.prompts or (results.table.head.prompts if results.table else [])
    columns = {n: column for n, column in enumerate(listed) if isinstance(column, _Column)}
    totals = {}
    for arm in arms:
        fitting = [
            column.metrics
            for n, column in columns.items()
            if (
                n == arm.number
                if results.results[0].prompt_idx is not None
                else (column.label or column.display) == arm.prompt
                and column.provider in (None, arm.provider)
            )
        ]
        stats = results.stats
        if len(fitting) == 1 and (own := fitting[0]):
            runs = own.test_pass_count + own.test_fail_count + own.test_error_count
            totals[arm.number] = Totals(runs, own.test_pass_count, own.score)
        elif len(arms) == 1 and len(listed) <= 1:
            runs = stats.successes + stats.failures + stats.errors
            totals[arm.number] = Totals(runs, stats.successes, None)
    return totals


def _is_filtered(output: _Output) -> bool:
    options = (output.runtime_options or {}).items()
    return any(re.match("filter(?!Providers|Targets|Prompts)", key) and on for key, on in options)


def _shortfall(output: _Output, found: list[Attempt], repeat: int) -> tuple[Finding | None, int]:
    """Return why the rows do not cover the tests, and how many tests are missing from the end."""
    if _is_filtered(output):
        return Finding("partial.filtered"), 0
    tests = output.config.tests if output.config else None
    if not isinstance(tests, list):
        return None, 0
    *starts, whole = accumulate((_repeat(_options(test), repeat) for test in tests), initial=0)
    ran = len({attempt.position for attempt in found})
    if ran >= whole:
        return None, 0
    # A filter that went unrecorded picks tests from further down.
    in_order = not any(_is_other(tests[bisect(starts, a.position) - 1], a) for a in found)
    unreached = sum(start >= ran for start in starts) if in_order else 0
    return Finding("partial.test_runs", ran=ran, whole=whole), unreached


def _is_other(test: Any, attempt: Attempt) -> bool:
    """Variables that are lists or files are expanded before a test runs."""
    if not isinstance(test, dict):
        return False
    written = test["vars"] if isinstance(test.get("vars"), dict) else {}
    return cells.text_of(test.get("description")) not in (None, attempt.description) or any(
        attempt.variables.get(name, value) != value
        for name, value in written.items()
        if not isinstance(value, list) and not re.search("file://|{{", str(value))
    )


def _is_row(value: object) -> bool:
    return support.has(value, "success", "prompt", "provider") and not value.keys().isdisjoint(
        ("promptIdx", "namedScores", "gradingResult")
    )


def _is_output(document: object) -> bool:
    if isinstance(document, list):  # The rows alone, as `jq .results.results` gives them.
        return _is_row(support.first(document))
    return _is_summary(document) or (
        isinstance(document, dict) and _is_summary(document.get("results"), alone=False)
    )


def _is_summary(value: object, *, alone: bool = True) -> bool:
    """What `promptfoo.evaluate` returns, and an output file holds under `results`."""
    if not support.has(value, "version", "results", "stats"):
        return False
    return not alone or _is_row(support.first(value["results"]))


def read(source: Source) -> Table:
    arms: dict[tuple[str, str], int] = {}
    with support.refusing_malformed(NAME, source.name):
        if _is_row(source.first_record):
            found = [
                _attempt(
                    support.convert(row, _Row, NAME, f"{source.name} line {line}"), line, arms, {}
                )
                for line, row in support.lines(source)
            ]
            return arm_table(source, list(_placed(found)))
        document = source.document
        if isinstance(document, list):
            document = {"results": {"results": document}}
        elif _is_summary(document):
            document = {"results": document}
        output = support.convert(document, _Output, NAME, source.name)
        defaults = _options(output.config and output.config.default_test)
        repeat = _repeat(defaults, _repeat(output.runtime_options or {}, 1))
        defaults = defaults | {"repeat": repeat}
        numbered = enumerate(output.results.results, 1)
        found = list(_placed(_attempt(row, n, arms, defaults) for n, row in numbered))
        partial, unreached = _shortfall(output, found, repeat)
        # promptfoo records few of its filters, so a filtered run looks like an interrupted one.
        notes = [Finding("log.part", why=partial)] if partial else []
        totals = _totals(output.results, found)
        table = arm_table(source, found, totals=totals, notes=notes, unit="result", partial=partial)
        return replace(table, lost=table.lost or unreached)


def detect(source: Source) -> bool:
    return _is_row(source.first_record) or _is_output(source.document)
