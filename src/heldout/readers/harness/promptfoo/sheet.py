"""promptfoo's CSV: a row per test, and a block of columns per arm. Headers repeat."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, columns
from heldout.readers.harness import support
from heldout.readers.harness.promptfoo import (
    NAME,
    Attempt,
    System,
    arm_table,
    checks,
    scores_of,
)
from heldout.readers.jsontext import embedded
from heldout.readers.plain import delimited
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_STATUS = {"PASS": True, "FAIL": False, "ERROR": False, "": None}
_JUDGED = columns.DOUBT + "judge_may_have_failed"
# pandas tells repeated headers apart as Status.1, Status.2 and so on.
_RENUMBERED = re.compile(r"^(Status|Score|Grader Reason|Metric: .*\D)\.[1-9][0-9]*$")
_PACKED = re.compile(r"\[(PASS|FAIL|ERROR)\] \((-?[0-9.]+)((?:, [^\n]+?: -?[0-9.]+)*)\)(.*)", re.S)

Row = list[str]


def _arms(header: Row) -> dict[int, System]:
    """Each arm, by the column at which its block starts."""
    arms: dict[int, System] = {}
    for column, title in enumerate(header[:-1]):
        named = re.fullmatch(r"\[(.*?)\](?: (.*))?", title.strip(), re.S)
        if named and cells.normal_name(header[column + 1]) == "status":
            arms[column] = System(len(arms), named[1], named[2] or "")
    return arms


def _header(lines: Iterator[tuple[int, Row]]) -> Row | None:
    rows = ([_RENUMBERED.sub(r"\1", title) for title in row] for _, row in islice(lines, 20))
    return next((row for row in rows if _arms(row) or {"Grader Reason", "Status"} <= {*row}), None)


def _unguarded(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return cell[1:] if re.match(r"'\s*[=+\-@]", cell) else cell


def _number(cell: str, where: str) -> float | None:
    try:
        return float(cell.replace(",", ".")) if cell.strip() else None
    except ValueError:
        raise Refusal.of("malformed_log.promptfoo_score", where, cell=cell) from None


def _result(titles: Row, block: Row, where: str) -> Record | None:
    """One arm's cells of a row. None if it did not run this test."""
    status = block[1].strip().upper()
    if status not in _STATUS:
        raise Refusal.of("malformed_log.promptfoo_status", where, status=block[1])
    if not status:
        return None
    score, named, reason = None, {}, ""
    for title, cell in zip(titles[2:], block[2:], strict=True):
        if cells.normal_name(title) == "score":
            score = _number(cell, where)
        elif metric := re.fullmatch(r"metric:\s*(.+)", title.strip(), re.I):
            named[metric[1]] = _number(cell, where)
        elif cells.normal_name(title) == cells.normal_name("Grader Reason"):
            reason = cell
    return _outcome(status, score, named, block[0], reason)


def _outcome(status: str, score: float | None, named: Record, text: str, reason: str) -> Record:
    scores = scores_of(_STATUS[status], score, named)
    check = checks.Grading(passed=status != "FAIL", reason=reason, assertion={"value": reason})
    return {
        "text": None if status == "ERROR" else text,
        "error": "error: the CSV has no message" if status == "ERROR" else None,
        "scores": checks.without_broken(scores, check, text, threshold=False),
        _JUDGED: status == "FAIL" and checks.may_be_a_judges(reason),
    }


def _packed(cell: str, where: str) -> Record | None:
    """Older versions write a whole result in one cell."""
    if not cell.strip():
        return None
    if not (parts := _PACKED.fullmatch(cell.lstrip().replace("\r\n", "\n"))):
        raise Refusal.of("malformed_log.promptfoo_cell", where, cell=cell)
    status, score, pairs, rest = parts.groups()
    named = {n: _number(v, where) for n, v in re.findall(r", (.+?): (-?[0-9.]+)(?=,|$)", pairs)}
    text, *reason = re.split(r"\s*\n\s*(?:Pass|Fail) Reason: ", rest, maxsplit=1)
    text = text.lstrip()
    if status == "FAIL":  # The cause stands before the output. A crash has no grader's reason.
        cause, ruled, text = text.partition("\n---")
        if not reason and text.strip() in ("", cause.strip()):
            status = "ERROR"
        text, reason = text if ruled else cause, reason or [cause]
    return _outcome(status, _number(score, where), named, text.strip(), "".join(reason))


def _named(title: str) -> tuple[str, str]:
    """A column's provider and prompt. The oldest versions write the prompt's whole object."""
    if isinstance(prompt := embedded(title), dict):
        return str(prompt.get("provider", "")), str(prompt.get("label") or prompt.get("display"))
    named = re.fullmatch(r"\[(.*?)\] (.*)", title, re.S)
    return (named[1], named[2]) if named else ("", title)


def _packed_arms(header: Row, rows: Iterable[Row]) -> dict[int, System]:
    every = (cell for row in rows for cell in enumerate(row[: len(header)]))
    packed = sorted({n for n, cell in every if _PACKED.match(cell.lstrip())})
    return {column: System(n, *_named(header[column])) for n, column in enumerate(packed)}


def _older(source: Source) -> Iterator[Attempt]:
    (_, header), *lines = delimited.rows(source)
    arms = _packed_arms(header, (row for _, row in lines))
    for position, (line, row) in enumerate(lines):
        where = f"{source.name} line {line}"
        _require_whole(row, header, where)
        variables = {title.strip(): row[n] for n, title in enumerate(header) if n not in arms}
        description = variables.pop("Description", None)
        for column, arm in arms.items():
            if result := _packed(row[column], where):
                yield Attempt(
                    place=line,
                    position=position,
                    arm=arm,
                    description=description,
                    variables=variables,
                    result=result,
                )


def _is_older(source: Source) -> bool:
    if not re.search(rb"\[(PASS|FAIL|ERROR)\] \(", source.head):
        return False
    opening = [row for _, row in islice(delimited.rows(source), 2)]
    return len(opening) == 2 and bool(_packed_arms(opening[0], opening[1:]))


def _require_whole(row: Row, header: Row, where: str) -> None:
    if len(row) < len(header) or any(row[len(header) :]):
        raise Refusal.of("ragged_row.promptfoo", where, row=len(row), header=len(header))


def _attempts(source: Source) -> Iterator[Attempt]:
    lines = iter(delimited.rows(source))
    header = _header(lines) or []
    arms = _arms(header)
    if not arms:
        raise Refusal.of("malformed_log.promptfoo_header", source.name)
    starts = [*arms, len(header)]
    described = header[0].strip().casefold() == "description"
    for position, (line, written) in enumerate(lines):
        where = f"{source.name} line {line}"
        _require_whole(written, header, where)
        row = [_unguarded(cell) for cell in written]
        variables = {header[n].strip(): row[n] for n in range(described, starts[0])}
        for (start, arm), end in zip(arms.items(), starts[1:], strict=True):
            if result := _result(header[start:end], row[start:end], where):
                yield Attempt(
                    place=line,
                    position=position,
                    arm=arm,
                    description=row[0] if described else None,
                    variables=variables,
                    result=result,
                )


def _fit_doubts(source: Source, found: list[Attempt]) -> None:
    """Mark the failures that may hide a judge's error, for the scores that are in use.

    Only a test's last failure is shown. That settles `success`, but no other score.
    """
    results, options = [attempt.result for attempt in found], source.options
    scores = {name for result in results for name in result["scores"]}
    used = {columns.find(scores, name) for name in options.named} - {None}
    has_judge = any(result[_JUDGED] for result in results)
    for result in results:
        if used - {"success"}:
            result[_JUDGED] = has_judge and result["scores"]["success"] is False
        elif options.graded and not used:
            result[_JUDGED] = False


def read(source: Source) -> Table:
    with support.refusing_malformed(NAME, source.name):
        found = list(_older(source) if _is_older(source) else _attempts(source))
        _fit_doubts(source, found)
        given = {score for attempt in found for score in attempt.result["scores"].values()}
        exact = given <= {None, 0, 0.25, 0.5, 0.75, 1}
        return arm_table(source, found, notes=() if exact else [Finding("promptfoo.rounded")])


def detect(source: Source) -> bool:
    likely = re.search(rb"(?i)status\W{1,6}score|Grader Reason", source.head)
    return bool(likely and _header(iter(delimited.rows(source)))) or _is_older(source)
