"""Logs that evaluation harnesses write, in the order in which they are tried."""

from heldout.readers.harness import cloudops, inspect_ai, swebench

READERS = (inspect_ai.READER, *cloudops.READERS, swebench.READER)
