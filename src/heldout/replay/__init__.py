"""agent-harness's evaluation records, translated onto the engine and back."""
