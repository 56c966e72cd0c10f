"""promptfoo's output as JSON, JSONL and CSV. All three give a case the same id."""
