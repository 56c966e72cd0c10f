"""What a cycle stores: its plan, seal, ledger and vault, and the state that they give."""
