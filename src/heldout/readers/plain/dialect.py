"""How a CSV or TSV file separates and quotes its cells."""

import importlib.util
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from heldout.readers import limits
from heldout.readers.plain.grid import SEARCHED, by_id, header_row
from heldout.readers.source import Source


def _own_csv() -> Any:
    """Load a copy of the csv module's core, whose limit on a cell is not the calling program's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.RECORD)
    return module


csv = _own_csv()
DECLARATION = re.compile(r'"?sep=([,;\t|])"?\s*$', re.IGNORECASE)  # A first line for Excel.

_STRAY_QUOTE = re.compile(rb'(?:^|\t)"(?!(?:[^"\t\n]|"")*+"(?:\t|\r?$))', re.MULTILINE)


@dataclass(frozen=True)
class Dialect:
    """`padded` files put a space after each delimiter. Some TSV files quote nothing."""

    delimiter: str = ","
    padded: bool = False
    quoting: bool = True


def of(source: Source) -> Dialect | None:
    """The dialect that the start of a file shows, or None if it has a single column."""
    text = source.head.decode(errors="ignore")
    declared = DECLARATION.match(text.partition("\n")[0])
    best: tuple[tuple[bool, int, int], Dialect] | None = None
    for delimiter in declared[1] if declared else ",\t;|":
        if delimiter not in text or not (rows := _sample(text, delimiter)):
            continue
        named = by_id(rows, source.options)
        first, *body = rows[header_row(rows, source.options) :]
        if len(first) < 2:
            continue
        fitting = Counter(map(len, body))[len(first)]
        if named is None and 2 * fitting < len(body) - 1:
            continue
        rank = (named is not None, fitting, len(first))
        if best is None or rank > best[0]:
            best = rank, Dialect(delimiter, all(cell.startswith(" ") for cell in first[1:]))
    if best and best[1].delimiter == "\t" and _quotes_nothing(source):
        return Dialect("\t", quoting=False)
    return best[1] if best else None


def _sample(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice((row for row in reader if "".join(row).strip()), SEARCHED))
    return [[cell.replace('"', "") for cell in row] for row in rows]


def _quotes_nothing(source: Source) -> bool:
    """Whether each line is a whole row, though some cell opens a quote that it does not close."""
    if not any(b'"' in block and _STRAY_QUOTE.search(block) for _, block in source.blocks()):
        return False
    widths: set[int] = set()
    for _, block in source.blocks():
        widths.update(line.count(b"\t") for line in block.split(b"\n") if line.strip())
        if len(widths) > 1 or not block.endswith(b"\n"):
            return False
    return True
