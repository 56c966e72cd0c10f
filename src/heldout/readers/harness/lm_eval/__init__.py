"""lm-evaluation-harness: a samples file, a results file, or the folder that holds them."""

from heldout.readers.harness.lm_eval.tasks import READER

__all__ = ["READER"]
