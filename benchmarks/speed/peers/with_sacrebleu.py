"""sacreBLEU's own paired bootstrap, with as many resamples as heldout takes."""

import json
import sys
from pathlib import Path

from sacrebleu import BLEU
from sacrebleu.significance import PairedTest

old, new = (list(map(json.loads, Path(path).read_text().splitlines())) for path in sys.argv[1:3])
systems = [(name, [row["text"] for row in rows]) for name, rows in (("old", old), ("new", new))]
metrics = {"BLEU": BLEU(references=[[row["expected"] for row in old]])}
_, results = PairedTest(systems, metrics, None, test_type="bs", n_samples=9999)()
baseline, candidate = (float(result.score) for result in results["BLEU"])
print(json.dumps({"n": len(old), "baseline": baseline, "candidate": candidate}))
