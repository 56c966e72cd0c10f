"""A registered cycle on a sealed hold-out: plan, seal, ledger and vault around the one engine."""
