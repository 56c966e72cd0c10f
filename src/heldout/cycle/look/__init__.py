"""The recorded ways to learn something of the held-out cases."""
