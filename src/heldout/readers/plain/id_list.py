"""A suite given as one id a line."""

from heldout.errors import Refusal
from heldout.readers import cells, names
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table, TableBuilder


def _detect(source: Source) -> bool:
    first = source.head.partition(b"\n")[0]
    return (
        source.options.role == "suite"
        and b"\0" not in source.head
        and not any(mark in first for mark in (b",", b";", b"\t"))
        and cells.normal_name(first.decode(errors="replace"))
        not in (*names.ID, cells.normal_name(source.options.id_field or "id"))
    )


def _read(source: Source) -> Table:
    try:
        lines = source.read().decode().split("\n")
    except UnicodeDecodeError:
        raise Refusal("the text is not UTF-8", "Save the file as UTF-8.", source.name) from None
    rows = ((number, {"id": line.strip()}) for number, line in enumerate(lines, 1) if line.strip())
    return TableBuilder(source.name, source.options).extend(rows).table("id list")


READER = Reader("id list", _detect, _read)
