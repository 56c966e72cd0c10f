"""Rankings and relevance judgements, in the order in which they are tried."""

from heldout.readers.retrieval import qrels, trec_eval, trec_run
from heldout.readers.table import Reader

READERS: tuple[Reader, ...] = (trec_eval.READER, trec_run.READER, qrels.TREC, qrels.BEIR)
