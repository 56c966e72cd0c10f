"""The least that a comparison can do: parse both files, join them, and take two means."""

import json
import sys

import polars as pl

baseline, candidate = (pl.read_ndjson(path) for path in sys.argv[1:3])
both = baseline.join(candidate, on="id")
means = {"baseline": both["score"].mean(), "candidate": both["score_right"].mean()}
print(json.dumps({"n": both.height, **means}))
