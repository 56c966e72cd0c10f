"""Inspect logs, .eval and .json, and the folder of an eval set, read without Inspect."""
