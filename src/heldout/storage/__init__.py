"""Stored files: written whole or not at all, read by their format version, and kept in git."""
