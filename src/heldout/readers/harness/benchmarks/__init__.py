"""Agent and code benchmarks."""
