"""The scores of two Inspect logs, by Inspect's own reader."""

import json
import sys

from inspect_ai.log import read_eval_log

old, new = (
    {sample.id: sample.scores["match"].value == "C" for sample in read_eval_log(path).samples}
    for path in sys.argv[1:3]
)
figures = {
    "n": len(old),
    "baseline": sum(old.values()) / len(old),
    "candidate": sum(new.values()) / len(new),
    "wins": sum(new[case] > old[case] for case in old),
    "losses": sum(new[case] < old[case] for case in old),
}
print(json.dumps(figures))
