"""Every verdict is reached here, with the reasons for it."""

from heldout.gates.decision import Decision, decide

__all__ = ["Decision", "decide"]
