"""What a saved baseline adds to a comparison: suite edits, flaky cases and the anchor."""

from heldout.engine.memory.suite import on_shared_cases, worth_running

__all__ = ["on_shared_cases", "worth_running"]
