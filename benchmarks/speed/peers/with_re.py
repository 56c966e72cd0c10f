"""Grading in a plain loop: no isolation, no checks, no test and no report id."""

import json
import re
import sys


def rows(path):
    with open(path) as lines:
        yield from map(json.loads, lines)


def passes(oracle, text):
    if oracle["kind"] == "regex":
        return bool(patterns[oracle["pattern"]].search(text))
    if oracle["kind"] == "exact":
        return text.strip() == oracle["expected"].strip()
    folded = text.casefold()
    return all(needle.casefold() in folded for needle in oracle["needles"])


oracles = {case["id"]: case["oracle"] for case in rows(sys.argv[3])}
patterns = {o["pattern"]: re.compile(o["pattern"]) for o in oracles.values() if "pattern" in o}
old, new = (
    {row["id"]: passes(oracles[row["id"]], row["text"]) for row in rows(path)}
    for path in sys.argv[1:3]
)
figures = {
    "n": len(oracles),
    "baseline": sum(old.values()) / len(oracles),
    "candidate": sum(new.values()) / len(oracles),
    "wins": sum(new[case] > old[case] for case in oracles),
    "losses": sum(new[case] < old[case] for case in oracles),
}
print(json.dumps(figures))
