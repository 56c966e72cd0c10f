"""Oracles turn an output into a score. Subclass `Oracle` and `register` it to add your own."""

from heldout.oracles.base import Oracle, Output
from heldout.oracles.registry import register

__all__ = ["Oracle", "Output", "register"]
