"""Tables that belong to no harness, in the order in which they are tried."""

from heldout.readers.plain import delimited, frames, id_list, json_document, json_lines, xlsx

READERS = (
    frames.READER,
    xlsx.READER,
    json_lines.READER,
    json_document.READER,
    id_list.READER,
    delimited.READER,
)

# The formats whose tables can stand side by side in one folder.
TABULAR = frozenset({"Parquet", "xlsx", "JSONL", "JSON", "CSV", "TSV"})
