"""nDCG@10 of two TREC runs by pytrec_eval. Only one run is in memory at a time."""

import json
import sys

import pytrec_eval

with open(sys.argv[3]) as lines:
    qrels = pytrec_eval.parse_qrel(lines)
evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"})


def scores(path):
    with open(path) as lines:
        found = evaluator.evaluate(pytrec_eval.parse_run(lines))
    return [found[query]["ndcg_cut_10"] for query in qrels]


old, new = map(scores, sys.argv[1:3])
figures = {
    "n": len(old),
    "baseline": sum(old) / len(old),
    "candidate": sum(new) / len(new),
    "wins": sum(map(float.__lt__, old, new)),
    "losses": sum(map(float.__gt__, old, new)),
}
print(json.dumps(figures))
