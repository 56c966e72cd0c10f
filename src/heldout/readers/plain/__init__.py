"""Tables that belong to no harness, in the order in which they are tried."""

from heldout.readers.plain import delimited, id_list, json_document, json_lines

READERS = (json_lines.READER, json_document.READER, id_list.READER, delimited.READER)
