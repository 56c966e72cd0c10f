"""Estimates to a verdict and its reasons. Nothing else in the package decides."""

from heldout.gates.decision import Decision, decide

__all__ = ["Decision", "decide"]
