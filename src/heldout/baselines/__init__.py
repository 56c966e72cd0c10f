"""Baselines with a memory: saves in a folder, `@NAME`, and their history."""
