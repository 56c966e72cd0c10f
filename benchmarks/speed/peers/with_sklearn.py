"""Both arms' macro F1 by scikit-learn, with no interval."""

import json
import sys
from pathlib import Path

from sklearn.metrics import f1_score

arms = [list(map(json.loads, Path(path).read_text().splitlines())) for path in sys.argv[1:3]]
baseline, candidate = (
    f1_score([row["expected"] for row in rows], [row["text"] for row in rows], average="macro")
    for rows in arms
)
print(json.dumps({"n": len(arms[0]), "baseline": baseline, "candidate": candidate}))
