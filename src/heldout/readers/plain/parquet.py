"""Parquet files."""

import polars as pl

from heldout.errors import Refusal, quoted
from heldout.readers import limits
from heldout.readers.plain import frames
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table


def _read(source: Source) -> Table:
    try:
        with source.open() as stream:
            scan = pl.scan_parquet(stream if source.size > limits.DOCUMENT else stream.read())
            height = scan.select(pl.len()).collect().item()
            limits.require_shape(height, len(scan.collect_schema()), source.name)
            frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise Refusal(
            f"this Parquet file is cut off or damaged ({quoted(error)})",
            "Copy it again, or wait until the run that writes it has finished.",
            source.name,
        ) from None
    return frames.of_polars(frame, source.name, source.options).table("Parquet", unit="row")


READER = Reader(
    "Parquet", lambda source: source.head.startswith(b"PAR1") and not source.is_text, _read
)
