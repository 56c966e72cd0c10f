"""What a saved baseline adds to a comparison: suite edits, flaky cases and the anchor."""
