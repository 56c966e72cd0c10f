"""What a saved baseline adds to a comparison: suite edits, flaky cases and the anchor."""

from heldout.engine.memory.comparison import measure
from heldout.engine.memory.reporting import recalled
from heldout.engine.memory.suite import on_shared_cases, worth_running

__all__ = ["measure", "on_shared_cases", "recalled", "worth_running"]
