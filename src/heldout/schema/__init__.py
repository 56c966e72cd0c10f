"""Rows as columns: what cells and column names mean, and runs and suites made of them."""
