"""A paired comparison in pandas and SciPy. A third argument names the column of clusters."""

import json
import sys

import pandas as pd
from scipy import stats

baseline, candidate = (pd.read_json(path, lines=True) for path in sys.argv[1:3])
both = baseline.merge(candidate[["id", "score"]], on="id", suffixes=("_old", "_new"))
gain = both.score_new - both.score_old
wins, losses = int((gain > 0).sum()), int((gain < 0).sum())
figures = {
    "n": len(both),
    "baseline": both.score_old.mean(),
    "candidate": both.score_new.mean(),
    "wins": wins,
    "losses": losses,
}
if len(sys.argv) > 3:
    means = gain.groupby(both[sys.argv[3]]).mean()
    figures["clusters"] = len(means)
    figures["p_of_means"] = stats.ttest_1samp(means, 0, alternative="greater").pvalue
else:
    figures["p"] = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
print(json.dumps(figures))
