"""The synthetic files that the releases were run on. What they stored has digests of these."""

import json
import random
import shutil
from pathlib import Path

from support import FIXTURES, LOGS

KEY = "vault.key"
RECIPIENT = "age1dwkftueqmzdfuqckl405sx5wr7etrar6nr6c8jy67wf9vp8fkufsnmkfp7"
ANSWER = """import json, sys
wanted = open(sys.argv[2]).read().split()
rows = [row for row in open(sys.argv[1] + ".jsonl") if json.loads(row)["id"] in wanted]
open(sys.argv[3] + "/results.jsonl", "w").writelines(rows)
"""


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def cases(n):
    return [
        {"id": f"q{k:03d}", "input": f"What is {k} doubled?", "expected": str(2 * k)}
        | {"topic": "ab"[k % 2], "repo": f"r{k % 15}"}
        for k in range(n)
    ]


def run(n, skill, seed):
    draw = random.Random(seed).random
    rows = []
    for k in range(n):
        right = int(draw() < skill)
        rows.append(
            {"id": f"q{k:03d}", "score": right, "text": f"A: {2 * k + 1 - right}"}
            | {"stars": 1 + 3 * right + k % 2, "cost": round(1 + draw() / 20, 3)}
        )
    return rows


def comparisons():
    """Everything that the commands outside a cycle read, in the working folder."""
    shutil.copytree(LOGS, "logs")
    for name in ("genome", "judge", "dev-split"):
        shutil.copytree(FIXTURES / "replay" / name, name)
    old, new = run(30, 0.7, 1), run(30, 0.98, 3)
    write("cases.jsonl", cases(30))
    write("old.jsonl", old)
    write("new.jsonl", new)
    write("third.jsonl", run(30, 0.2, 4))
    write("holes.jsonl", [{"id": "q000", "error": "timeout"}, *old[2:]])
    write("tuned.jsonl", [{"id": "q003"}, {"id": "q004"}])
    words = [[f"w{k}x{n}" for n in range(12)] for k in range(5)]
    write("essays.jsonl", [{"ticket": k, "body": " ".join(each)} for k, each in enumerate(words)])
    write("train.jsonl", [{"body": " ".join([*words[1][:5], "odd", *words[1][6:11], "end"])}])
    write("judged.jsonl", [case | {"oracle": "judge"} for case in cases(30)])
    write("keyed.jsonl", [{"ticket": case.pop("id")} | case for case in cases(30)])
    labels = [
        {"id": a["id"], "baseline": a["score"], "candidate": b["score"]}
        for a, b in zip(old, new, strict=True)
    ]
    write("labels.jsonl", labels)
    write("trusted.jsonl", [labels[0] | {"candidate": 0}, *labels[1:24]])
    Path("qrels.txt").write_text("".join(f"{q} 0 good 1\n{q} 0 bad 0\n" for q in range(24)))
    ranked = {"oracle": {"kind": "ranked_recall", "expected_items": ["good"], "k": 1}}
    write("ranked.jsonl", [{"id": f"q{k:03d}"} | ranked for k in range(30)])
    for arm, rows, skill in (("old", old, 0.7), ("new", new, 0.9)):
        trials = [row | {"trial": t} for t in range(3) for row in run(30, skill, 10 + t)]
        write(f"{arm}-trials.jsonl", trials)
        write(f"{arm}-texts.jsonl", [{"id": row["id"], "text": row["text"]} for row in rows])
        write(f"{arm}-keyed.jsonl", [{"ticket": row["id"], "score": row["score"]} for row in rows])
        items = [["bad", "good"], ["good", "bad"]]
        write(f"{arm}-items.jsonl", [{"id": r["id"], "items": items[r["score"]]} for r in rows])
        lines = [
            f"{q} Q0 good 1 {2 * row['score']} {arm}\n{q} Q0 bad 2 1 {arm}\n"
            for q, row in enumerate(rows[:24])
        ]
        Path(f"{arm}.run").write_text("".join(lines))


def project(n=60):
    """A cycle's corpus, runs and key, in the working folder."""
    write("cases.jsonl", cases(n))
    skills = {"old": 0.2, "same": 0.2, "poor": 0.1, "new": 1, "fair": 0.45}
    for seed, (name, skill) in enumerate(skills.items()):
        write(f"{name}.jsonl", run(n, skill, seed))
    write("texts.jsonl", [{"id": row["id"], "text": row["text"]} for row in run(n, 0.5, 5)])
    write("trials.jsonl", [row | {"trial": t} for t in range(2) for row in run(n, 0.5, 6 + t)])
    Path("answer.py").write_text(ANSWER)
    shutil.copy(FIXTURES / "formats" / "vault-v1.key", KEY)
