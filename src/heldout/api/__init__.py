"""The work behind each command and its Python function. Nothing here prints or exits."""
