"""The question (`policy`), the answer (`findings`), the split, and refusals."""
