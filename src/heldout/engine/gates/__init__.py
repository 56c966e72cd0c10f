"""Every verdict is reached here, with the reasons for it."""

from heldout.engine.gates.decision import Decision, decide

__all__ = ["Decision", "decide"]
