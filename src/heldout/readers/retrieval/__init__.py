"""Rankings and relevance judgements, in the order in which they are tried."""

from heldout.readers.table import Reader

READERS: tuple[Reader, ...] = ()
