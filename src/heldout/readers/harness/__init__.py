"""Logs that evaluation harnesses write, in the order in which they are tried."""

from heldout.readers.harness import inspect_ai, swebench

READERS = (inspect_ai.READER, swebench.READER)
