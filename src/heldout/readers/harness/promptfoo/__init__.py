"""promptfoo's output as JSON, JSONL and CSV. All three give a case the same id."""

from heldout.readers.harness.promptfoo import results, sheet

READERS = (results.READER, sheet.READER)
