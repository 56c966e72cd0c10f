"""Parquet files."""

import polars as pl

from heldout.model.errors import Refusal, quoted
from heldout.readers.files import limits
from heldout.readers.files.source import Source
from heldout.readers.plain import frames
from heldout.readers.tables.table import Reader, Table


def _read(source: Source) -> Table:
    try:
        with source.open() as stream:
            scan = pl.scan_parquet(stream if source.size > limits.DOCUMENT else stream.read())
            height = scan.select(pl.len()).collect().item()
            width = len(scan.collect_schema())
            limits.require_shape(height, width, source.name)
            # A constant column is a few bytes in the file, however many cells it has.
            if height * width > (most := limits.unpacked(source.size)):
                raise limits.exceeded(
                    f"this Parquet file unpacks to more than {limits.size(most)}", source.name
                )
            frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise Refusal(
            f"this Parquet file is cut off or damaged ({quoted(error)})",
            "Copy it again, or wait until the run that writes it has finished.",
            source.name,
        ) from None
    return frames.of_polars(frame, source.name, source.options).table("Parquet", unit="row")


READER = Reader(
    "Parquet", lambda source: source.head.startswith(b"PAR1") and not source.is_text, _read
)
