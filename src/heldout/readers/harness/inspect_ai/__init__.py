"""Inspect logs, .eval and .json, and the folder of an eval set, read without Inspect."""

from heldout.readers.harness.inspect_ai.logs import READER

__all__ = ["READER"]
