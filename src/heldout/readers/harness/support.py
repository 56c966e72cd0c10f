"""What the readers share: finding and typing a log's files, picking a run, building its table."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeGuard, TypeVar

import msgspec

from heldout.core import options
from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, jsontext
from heldout.readers.columns import DOUBT, POSITION, SHOWN, bare
from heldout.readers.plain import json_lines
from heldout.readers.source import Source
from heldout.readers.table import Record, Table, TableBuilder

T = TypeVar("T")
Placed = tuple[Any, Record]

# Yes/no columns for the rows that were cut off at the token limit, or came from a cache.
CUT_OFF, CACHED = DOUBT + "output_cut_off", DOUBT + "cached_answer"
PROMPT = SHOWN + " prompt"  # What the system was sent, with any template and examples.

_NOTE = "run_note.log"
_OF_THE_CASE = ("id", "input", "expected", "fingerprint", "metadata")

# Past this, a stated number of repeats is damage, and the trials that it implies would fill memory.
MAX_TRIALS = 100_000
Repeats = Annotated[int, msgspec.Meta(ge=1, le=MAX_TRIALS)]


def has(value: object, *keys: str) -> TypeGuard[Record]:
    return isinstance(value, dict) and all(key in value for key in keys)


def first(value: object) -> Any:
    """The first entry, if this is a list that has one."""
    return value[0] if isinstance(value, list) and value else None


@contextmanager
def refusing_malformed(harness: str, where: str) -> Iterator[None]:
    """Turn a value of the wrong type into a refusal."""
    try:
        yield
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise Refusal.of("malformed_log", where, harness=harness, error=error) from None


def convert(value: Any, kind: type[T], harness: str, where: str) -> T:
    with refusing_malformed(harness, where):
        return msgspec.convert(value, kind, strict=False)


def read_json(source: Source, path: Path, kind: type[T], harness: str) -> T:
    """Return another JSON file of the same log, as this type."""
    member = Source(path, source.options)
    return convert(jsontext.parse(member.read(), member.name), kind, harness, member.name)


def lines(source: Source) -> Iterator[tuple[int, Record]]:
    """Each record of a JSONL file, after the number of its line."""
    for records, numbers in json_lines.batches(source):
        yield from zip(numbers, records, strict=True)


def document_with(file: Source, word: bytes) -> Any:
    """Return the file's JSON, unless the file is large and the word is not near its start."""
    return file.document if word in file.head or file.size < 1 << 22 else None


def find_files(source: Source, mark: Callable[[Source], bool], *patterns: str) -> list[Source]:
    """The file itself or, of a folder, the files of the first pattern that leads to the mark."""
    if not source.path.is_dir():
        # FILE#KEY asks for one list of a document as a plain table.
        keyed = source.pick is not None and has(source.document, source.pick)
        return [source] if not keyed and mark(source) else []
    for pattern in patterns:
        paths = sorted(path for path in source.path.glob(pattern) if path.is_file())
        found = [Source(path, source.options) for path in paths if path.name[:2] != "._"]
        try:
            if found and mark(found[0]):
                return found
        except Refusal:  # Whichever reader takes the folder will meet this file again.
            continue
    return []


class SeveralRuns(Refusal):
    """The file holds more than one run. `runs` has the FILE#NAME of each."""

    def __init__(self, source: Source, key: str, picks: Collection[str], **params: Any) -> None:
        super().__init__("", "", source.name)
        self.finding = Finding(key, picks=picks, **params)
        self.runs = [f"{source.path}#{pick}" for pick in picks]


def choose(source: Source, choices: Mapping[str, Collection[str]], what: str) -> str:
    """The one choice that FILE#NAME means. Each is given by its full name, with its other names."""
    pick = source.pick
    if pick is not None and pick in choices:
        return pick
    found = [name for name, others in choices.items() if pick is None or pick in others]
    if len(found) == 1:
        return found[0]
    if pick is None:
        raise SeveralRuns(source, "several_runs.pick", found, what=what)
    if found:
        raise SeveralRuns(source, "several_runs.name", found, pick=pick, what=what)
    raise Refusal.of("no_such_run.log", source.name, pick=pick, what=what, choices=choices)


def spellings(first: str, second: str) -> set[str]:
    """The names of a run that two things identify: either of them, or both in any order."""
    orders = ((first, second), (second, first))
    return {first, second, *(mark.join(order) for mark in "/,:@ " for order in orders)}


def require_one(values: Iterable[str | None], what: str, source: Source) -> str | None:
    """What all parts of a run say, as far as they say it."""
    stated = sorted({value.strip() for value in values if value})
    if len(stated) > 1:
        raise Refusal.of("several_runs", source.name, what=what, stated=stated)
    return stated[0] if stated else None


def digest(value: object) -> str:
    """An id for a case that has only its content."""
    text = cells.text_of(value) or ""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def identifies(labels: Iterable[str | None], contents: Iterable[object]) -> bool:
    """Whether every row has a label, and rows with one label are the same case."""
    seen: dict[str, object] = {}
    return all(
        label and label.strip() and seen.setdefault(label.strip(), content) == content
        for label, content in zip(labels, contents, strict=True)
    )


def score_name(name: str, taken: Collection[str] = ()) -> str:
    """A user's name for a score, moved aside if it would be mistaken for a measurement of ours."""
    return f"named/{name}" if cells.normal_name(name) in (*options.USAGE, *taken) else name


def total(amounts: Iterable[float | None]) -> float | None:
    """Return the sum, or None: agents that count nothing write 0, which is no measurement."""
    return sum(amount or 0 for amount in amounts) or None


def seconds(start: datetime | None, end: datetime | None) -> float | None:
    if start is None or end is None or (start.tzinfo is None) != (end.tzinfo is None):
        return None
    return (end - start).total_seconds()


def means(scores: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Each score's mean over the rows that have it, which is how harnesses average."""
    values: dict[str, list[float]] = {}
    for row in scores:
        for name, value in row.items():
            if isinstance(value, int | float) and abs(value) < 1e100:
                values.setdefault(name, []).append(value)
    return {name: sum(found) / len(found) for name, found in values.items()}


def case_means(rows: Iterable[Record]) -> dict[str, float]:
    """Return each score's mean over the cases, whose trials are averaged first."""
    trials: dict[str, list[Record]] = {}
    for row in rows:
        trials.setdefault(row["id"], []).append(row["scores"])
    return means(map(means, trials.values()))


def build(
    source: Source,
    format: str,
    placed: Iterable[Placed],
    *,
    notes: Iterable[Finding] = (),
    partial: Finding | None = None,
    **facts: Any,
) -> Table:
    """Return the table of a log. Read as a suite, it keeps nothing about how the run went."""
    if source.options.role == "suite":
        kept = (*_OF_THE_CASE, source.options.id_field)
        placed = ((at, {key: row[key] for key in row if key in kept}) for at, row in placed)
        if source.options.id_field != POSITION:  # Failed or slow cases tend to come last.
            placed = sorted(placed, key=lambda pair: str(pair[1]["id"]))
        facts |= {"headline": {}}
    with refusing_malformed(format, source.name):
        table = TableBuilder(source.name, source.options).extend(placed).table(format, **facts)
    if not partial and (table.lost or set(table.planned).difference(table.rows["id"])):
        partial = Finding("partial.planned")
    unmarked = [c.name for c in table.rows if c.name.startswith(DOUBT) and not c.cast(bool).any()]
    table = replace(
        table, rows=table.rows.drop(unmarked), partial=partial.says if partial else None
    )
    if table.metrics is None:
        scores = [column for column in table.rows.columns if column.startswith("scores.")]
        table = replace(table, metrics={bare(column): column for column in scores})
    return with_notes(with_headline(table, table.headline), notes)


def with_headline(table: Table, figures: Mapping[str, Any]) -> Table:
    """Return the table with the harness's own figures, by metric and by that metric's column."""
    stated = means([figures])  # NaN is no figure.
    columns = (table.metrics or {}).items()
    by_column = {column: stated[name] for name, column in columns if name in stated}
    return replace(table, headline=stated | by_column)


def with_notes(table: Table, notes: Iterable[Finding]) -> Table:
    """Return the table with remarks that cannot overturn a pass, each a `part` of the catalogue."""
    found = (Finding(_NOTE, remark=note) for note in notes)
    return replace(table, findings=(*table.findings, *found))


def mark_stopped(table: Table, why: Finding | None) -> Table:
    """Return the table of a run that says it did not finish, if there is such a reason."""
    if why is None:
        return table
    return with_notes(replace(table, partial=why.says), [Finding("log.unfinished", why=why)])


def mark_short(table: Table, benchmark: str, size: int) -> Table:
    """Return the table of a run with fewer cases than its benchmark has.

    Such files record no plan, and a part may be run on purpose, so this is no refusal.
    """
    why = Finding("partial.benchmark", benchmark=benchmark, size=size)
    return with_notes(replace(table, partial=why.says), [Finding("log.part", why=why)])


# Settings that say how a grader is reached, not how it grades. Some are secrets.
_PLUMBING = re.compile(
    r".*(apikey|secret|password|credentials?|accesskey|baseurl|apihost|endpoint).*"
    r"|(auth|access|api|session|bearer|hf)?token|(extra|default)?headers|env|organization"
    r"|max(retries|connections|concurrency)|adaptiveconnections|cache|delay|verbose|batch|device"
)
_FOLDERS = re.compile(r"^(?:file://)?(?:(?:~?/|[A-Za-z]:[\\/])(?:[^\\/\n]+[\\/])+|\./)?")
_EMPTY: tuple[object, ...] = (None, "", [], {})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


def _cleaned(value: Any, parent: str = "") -> Any:
    if isinstance(value, Mapping):
        kept = {
            str(key): cleaned
            for key, inner in value.items()
            if not _PLUMBING.fullmatch(word := re.sub(r"[\W_]", "", str(key).lower()))
            # A client's timeout is plumbing. One that a scorer gives the answer's code is not.
            and not ("timeout" in word and parent == "config")
            and (cleaned := _cleaned(inner, word)) not in _EMPTY
        }
        if kept.keys() == {"model"}:
            return kept["model"]
        return dict(sorted(kept.items(), key=lambda item: (item[0] != "model", item[0])))
    if isinstance(value, list | tuple):
        return [_cleaned(inner) for inner in value]
    if isinstance(value, str):
        text = _ADDRESS.sub(">", value).replace("\r\n", "\n").strip()
        is_path = text.startswith("file://") or re.fullmatch(r"[^\n*?+^$|]+\.\w{1,6}", text)
        return _FOLDERS.sub("", text) if is_path else text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def describe(settings: Any) -> str:
    """Return a grader's settings as text that is equal for equal graders.

    The judge comes first. Key order, empty values, secrets and a machine's folders are left out.
    """
    cleaned = _cleaned(settings)
    if cleaned in _EMPTY:
        return "default settings"
    return cleaned if isinstance(cleaned, str) else json.dumps(cleaned, ensure_ascii=False)


def by_metric(graders: Mapping[str, str]) -> str | None:
    """Return a cell of `columns.GRADER` for a row whose metrics have graders of their own."""
    return "\0" + json.dumps(graders, sort_keys=True) if graders else None
