"""From a run to its scores: recorded by the run, graded by oracles, or computed over all of it."""
