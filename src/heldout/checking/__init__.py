"""`heldout check`: the policy in heldout.toml, and one verdict over its suites."""
