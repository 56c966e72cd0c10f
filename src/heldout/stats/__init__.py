"""Arrays to estimates. No files and no policy. docs/methods.md has the formulas."""
