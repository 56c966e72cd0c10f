"""Stands in for a harness, with recorded answers: answer.py PROMPT IDS_FILE OUT_FOLDER."""

import json
import sys
from pathlib import Path

prompt, ids, out = sys.argv[1:]
wanted = set(Path(ids).read_text("utf-8").splitlines())
recorded = Path(__file__).with_name(f"{prompt}.jsonl").read_text("utf-8").splitlines(keepends=True)
rows = (line for line in recorded if json.loads(line)["id"] in wanted)
Path(out, "results.jsonl").write_text("".join(rows), "utf-8")
