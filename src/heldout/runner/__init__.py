"""`run`: orders the cases, starts the arms, keeps their batches, and lets the engine look."""
