"""lm-evaluation-harness: a samples file, a results file, or the folder that holds them."""
