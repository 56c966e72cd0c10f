"""Moved to `picking`."""

from heldout.readers.harness.picking import SeveralRuns as SeveralRuns
