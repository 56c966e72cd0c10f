"""promptfoo's JSON output, and its JSONL, which has the same rows without the header."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from heldout.readers.files.source import Source
from heldout.readers.harness import common
from heldout.readers.harness.promptfoo import attempts
from heldout.readers.harness.promptfoo.attempts import NAME, Arm, Attempt
from heldout.readers.plain import json_lines
from heldout.readers.tables import cells
from heldout.readers.tables.table import Reader, Table

_ERROR = 2  # A failureReason. `error` cannot tell: a failed assertion fills it too.


class _Named(Struct):
    id: str | None = None
    label: str | None = None


class _Assertion(Struct):
    type: str = ""
    value: Any = None


class _Test(Struct):
    description: str | int | None = None
    vars: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    assertions: list[_Assertion] | None = field(name="assert", default=None)


class _Tokens(Struct):
    prompt: int | None = None
    completion: int | None = None
    total: int | None = None


class _Response(Struct, rename="camel"):
    output: Any = None
    token_usage: _Tokens | None = None
    cached: bool | None = None


class _Grading(Struct, rename="camel"):
    metadata: dict[str, Any] | None = None
    component_results: "list[_Grading | None] | None" = None


class _Row(Struct, rename="camel"):
    success: bool
    provider: _Named
    prompt: _Named
    score: float | None = None
    named_scores: dict[str, float | None] | None = None
    prompt_idx: int | None = None
    test_idx: int | None = None
    vars: dict[str, Any] | None = None
    test_case: _Test = field(default_factory=_Test)
    response: _Response | None = None
    grading_result: _Grading | None = None
    error: str | None = None
    failure_reason: int | None = None
    cost: float | None = None
    latency_ms: float | None = None


class _Results(Struct):
    results: list[_Row]


class _Config(Struct):
    tests: Any = None


class _Output(Struct, rename="camel"):
    results: _Results
    config: _Config | None = None
    runtime_options: dict[str, Any] | None = None


def _expected(test: _Test, variables: Mapping[str, Any]) -> str | None:
    """The value of the test's one `equals` assertion, if no code or template engine is needed.

    promptfoo's own rendering of it is missing from the rows that errored.
    """
    values = [check.value for check in test.assertions or () if check.type == "equals"]
    text = cells.text_of(values[0]) if len(values) == 1 else None
    if variable := re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", text or ""):
        text = cells.text_of(variables.get(variable[1]))
    return None if not text or re.search(r"\{[{%]|^(file://|package:)", text) else text


def _grader_failed(grading: _Grading | None) -> bool:
    if grading is None:
        return False
    failed = bool((grading.metadata or {}).get("graderError"))
    return failed or any(map(_grader_failed, grading.component_results or ()))


def _crashed(row: _Row) -> bool:
    if row.failure_reason is None:  # Older versions.
        return bool(row.error) and row.grading_result is None
    return row.failure_reason == _ERROR


def _attempt(row: _Row, place: int, arms: dict[tuple[str, str], int]) -> Attempt:
    test, response = row.test_case, row.response or _Response()
    used = response.token_usage or _Tokens()
    variables = test.vars or row.vars or {}
    pair = (row.provider.label or row.provider.id or "", row.prompt.label or "")
    number = arms.setdefault(pair, len(arms)) if row.prompt_idx is None else row.prompt_idx
    scores = attempts.scores(row.success, row.score, row.named_scores or {})
    result = {
        "expected": _expected(test, variables),
        "text": cells.text_of(response.output),
        "error": f"error: {row.error or 'no message'}" if _crashed(row) else None,
        "scores": dict.fromkeys(scores) if _grader_failed(row.grading_result) else scores,
        "tokens": used.total or (used.prompt or 0) + (used.completion or 0) or None,
        # What a reply from the cache cost, and how long it took, say nothing about the system.
        "cost": None if response.cached else row.cost,
        "seconds": None if response.cached or row.latency_ms is None else row.latency_ms / 1000,
    }
    return Attempt(
        place=place,
        position=place if row.test_idx is None else row.test_idx,
        arm=Arm(number, *pair),
        description=cells.text_of(test.description),
        variables=variables,
        metadata=test.metadata or {},
        result=result,
    )


def _partial(output: _Output, found: list[Attempt], repeat: int) -> str | None:
    for option, value in (output.runtime_options or {}).items():
        if re.match(r"filter(?!Providers|Targets|Prompts)", option) and value:
            return "it was run with a filter on its tests"
    tests = output.config.tests if output.config else None
    ran = len({attempt.position for attempt in found})
    if isinstance(tests, list) and ran < len(tests) * repeat:
        return f"it covers {ran:,} of {len(tests) * repeat:,} test runs"
    return None


def _is_row(value: object) -> bool:
    return (
        isinstance(value, dict)
        and {"success", "prompt", "provider"} <= value.keys()
        and not value.keys().isdisjoint(("promptIdx", "namedScores", "gradingResult"))
    )


def _is_output(document: object) -> bool:
    if isinstance(document, list):  # The rows alone, as `jq .results.results` gives them.
        return bool(document) and _is_row(document[0])
    inner = document.get("results") if isinstance(document, dict) else None
    return isinstance(inner, dict) and {"version", "results", "stats"} <= inner.keys()


def _read(source: Source) -> Table:
    arms: dict[tuple[str, str], int] = {}
    with common.laid_out(NAME, source.name):
        if _is_row(source.first_record):
            found = [
                _attempt(common.typed(row, _Row, NAME, f"{source.name} line {line}"), line, arms)
                for rows, lines in json_lines.batches(source)
                for row, line in zip(rows, lines, strict=True)
            ]
            return attempts.table(source, found)
        document = source.document
        if isinstance(document, list):
            document = {"results": {"results": document}}
        output = common.typed(document, _Output, NAME, source.name)
        found = [_attempt(row, n, arms) for n, row in enumerate(output.results.results, 1)]
        repeat = (output.runtime_options or {}).get("repeat")
        repeat = repeat if isinstance(repeat, int) else 1
        partial = _partial(output, found, repeat)
        return attempts.table(source, found, repeat=repeat, unit="result", partial=partial)


READER = Reader(
    NAME,
    lambda source: _is_row(source.first_record) or _is_output(source.document),
    _read,
    picks=True,
)
