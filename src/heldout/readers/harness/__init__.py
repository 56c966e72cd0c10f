"""Logs that evaluation harnesses write, in the order in which they are tried.

Each module has `detect` and `read`. It is imported only once a file has a shape that its format can
have, so that a plain table does not wait for any of them.
"""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Reader

Shape = Callable[[Source], object]


def _folder(source: Source) -> bool:
    return source.path.is_dir()


def _starting(start: bytes) -> Shape:
    return lambda source: source.head.startswith(start)


def _document(*keys: str) -> Shape:
    """One JSON object with any of these keys."""
    return lambda source: isinstance(found := source.document, dict) and found.keys() & keys


def _rows(key: str) -> Shape:
    """JSON lines or a JSON list, whose first row has this key."""

    def fits(source: Source) -> bool:
        row = source.first_record or support.first(source.document)
        return support.has(row, key)

    return fits


def _by_id(source: Source) -> bool:
    return isinstance(source.document, dict) and any("__" in key for key in source.document)


def _graded_sheet(source: Source) -> object:
    marks = rb"(?i:status\W{1,6}score|Grader Reason)|\[(PASS|FAIL|ERROR)\] \("
    is_other = source.head.startswith((b"{", b"[{", b"[\n", b"<", b"PK\x03"))
    return not is_other and re.search(marks, source.head)


def _reader(name: str, module: str, *shapes: Shape, picks: bool = False) -> Reader:
    def loaded() -> Any:
        return import_module(f"{__name__}.{module}")

    def detect(source: Source) -> bool:
        return any(fits(source) for fits in shapes) and bool(loaded().detect(source))

    return Reader(name, detect, lambda source: loaded().read(source), picks)


READERS = (
    _reader("Inspect", "inspect_ai", _folder, _starting(b"PK"), _document("eval"), picks=True),
    _reader("JUnit XML", "junit", _starting(b"<")),
    _reader("promptfoo", "promptfoo.results", _rows("provider"), _document("results"), picks=True),
    _reader("promptfoo", "promptfoo.sheet", _graded_sheet, picks=True),
    _reader("lm-eval", "lm_eval", _folder, _rows("doc_id"), _document("n-shot"), picks=True),
    _reader("pydantic-evals", "pydantic_evals", _document("cases")),
    _reader("DeepEval", "deepeval", _document("testCases", "testRunData")),
    _reader("OpenSRE", "opensre", _folder, picks=True),
    _reader("Cloud-OpsBench", "cloudops", _folder, _rows("case_name"), picks=True),
    _reader("Terminal-Bench", "terminal_bench", _folder, _document("results")),
    _reader("Harbor", "harbor", _folder, _document("n_total_trials"), picks=True),
    _reader("tau2-bench", "tau2", _folder, _document("info")),
    _reader("EvalPlus", "evalplus", _document("eval")),
    _reader("BFCL", "bfcl", _folder, _rows("correct_count")),
    _reader("aider", "aider", _folder),
    _reader("SWE-bench", "swebench", _document("resolved", "resolved_ids"), _by_id),
)
