from heldout.cli import program

raise SystemExit(program())
