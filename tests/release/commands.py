"""The command lines that the releases were given."""

import contextlib
import io
import json
import shlex
from pathlib import Path

from release.inputs import KEY, RECIPIENT, project

from heldout.cli import main

PAIR = "old.jsonl new.jsonl --metric score"
SUITE = f"{PAIR} --cases cases.jsonl"
KEYED = "old-keyed.jsonl new-keyed.jsonl --cases keyed.jsonl --id-field ticket"
TEXTS = "old-texts.jsonl new-texts.jsonl"
TRIALS = "old-trials.jsonl new-trials.jsonl --metric score"


def logs(pattern, flags=""):
    return f"logs/{pattern.format('baseline')} logs/{pattern.format('candidate')} {flags}"


# These are given to compare, rank and power alike.
MEASUREMENTS = {
    "keyed": KEYED,
    "graded": "old.jsonl new.jsonl --metric stars --range 1:5 --method bounded --alpha 0.1",
    "lower": "new.jsonl old.jsonl --metric stars --lower-is-better --method t",
    "oracle": f"{TEXTS} --cases cases.jsonl --oracle number --extract 'A:(.*)' --regex-budget 60",
    "clusters": f"{SUITE} --cluster repo",
    "trials": f"{TRIALS} --trials pass^2",
    "optimize": f"{SUITE} --split optimize --min-cases 10",
    "trust-holes": "holes.jsonl new.jsonl --metric score --trust-holes",
}

COMPARISONS = MEASUREMENTS | {
    "better": SUITE,
    "min-delta": f"{PAIR} --gate better --min-delta 0.25",
    "worse": "new.jsonl old.jsonl --metric score",
    "no-worse": f"{PAIR} --gate no_worse --margin 0.05",
    "regression": "new.jsonl old.jsonl --metric score --gate regression --max-broken 2",
    "offline-eval": f"{PAIR} --gate offline_eval",
    "replay-gate": f"{PAIR} --gate replay",
    "retrieval-regression": "old-items.jsonl new-items.jsonl --cases ranked.jsonl "
    "--gate retrieval_regression",
    "guards": f"{PAIR} --guard cost:10% --guard stars:0.5:higher",
    "slices": f"{SUITE} --slice topic --require-slice topic=a",
    "heldout": f"{SUITE} --split heldout",
    "holes": "holes.jsonl new.jsonl --metric score",
    "mean-of-trials": f"{TRIALS} --trials mean",
    "trained-on": f"{SUITE} --trained-on tuned.jsonl",
    "labels": f"{TEXTS} --cases judged.jsonl --labels labels.jsonl",
    "trusted": f"{PAIR} --trusted trusted.jsonl",
    "retrieval": "old.run new.run --cases qrels.txt --metric nDCG@10",
    "include-text": f"{SUITE} --include-text",
    "deepeval": logs("deepeval/{}"),
    "inspect-eval": logs("inspect/{}.eval", "--metric match"),
    "inspect-deflate": logs("inspect/{}.deflate.eval", "--metric match"),
    "inspect-json": logs("inspect/{}.json", "--metric graded"),
    "lm-eval": logs("lm-eval/{}", "--metric exact_match,strict-match"),
    "lm-eval-choices": logs("lm-eval/{}#toy_mc", "--metric acc"),
    "pydantic-evals": logs("pydantic-evals/{}.json", "--metric EqualsExpected"),
    "pydantic-evals-repeats": logs(
        "pydantic-evals/{}.repeat3.json", "--metric EqualsExpected --trials mean"
    ),
    "pytest": logs("pytest/{}.xml"),
    "promptfoo-matrix": logs("promptfoo/matrix.json#toy/{}"),
    **{
        f"promptfoo-{suffix}": logs("promptfoo/{}." + suffix, flags)
        for kind in ("json", "jsonl", "csv")
        for suffix, flags in ((kind, ""), (f"repeat3.{kind}", "--trials mean"))
    },
}


def replay(folder, commit, flags):
    return (
        f"replay --cases {folder}/cases.jsonl --experiences {folder}/experiences.jsonl "
        f"--candidate {folder}/candidate.json --baseline {folder}/baseline-outputs.json "
        f"--candidate-outputs {folder}/candidate-outputs.json --salt-source beacon@{commit} "
        f"--salt-at 2026-03-15T00:00:00Z --at 2026-03-21T00:00:00Z {flags}"
    )


# Each saves a report or a ranking under its name.
SAVING = {name: f"compare {flags}" for name, flags in COMPARISONS.items()} | {
    "ranking": f"rank third.jsonl {SUITE} --trained-on tuned.jsonl",
    "replay": replay(
        "genome", "c12cb3ab914efb6c1f52779fa52f5963e08c2e0a", "--genome genome/genome.json"
    ),
}

OTHERS = [
    *(f"{name} {flags}" for name in ("rank", "power") for flags in MEASUREMENTS.values()),
    "power --gain 0.05 --discordant 0.3 --looks 2 --power 0.9 --min-delta 0.01",
    "power --sd 0.4 --n 900 --cluster-size 5 --icc 0.1 --margin 0.05",
    "split cases.jsonl",
    "split keyed.jsonl --id-field ticket --side optimize --where topic=a",
    "show holes.jsonl --cases cases.jsonl --metric score",
    "show old-keyed.jsonl --id-field ticket",
    "show logs/inspect/baseline.eval",
    "leaks cases.jsonl",
    "leaks essays.jsonl --id-field ticket --against train.jsonl --field body --threshold 0.7",
    "report stored/include-text.json --include-text --out again.html",
    "report stored/include-text.json",
    "verify stored/better.json old.jsonl new.jsonl --cases cases.jsonl",
    SAVING["replay"],
    replay(
        "judge",
        "d99a2b63024c6a7affc9ec392203b706e50dec10",
        "--labels judge/baseline-labels.json judge/candidate-labels.json",
    ),
    replay(
        "dev-split",
        "05562d3c51523260e8faf40c185d223c6729208e",
        "--split dev --gate replay --min-cases 5 --min-delta 0.1 --max-sign-p 0.01",
    ),
]

PLAN = """cycle = "one"
cases = "cases.jsonl"
looks = 2
hypothesis = "Doubling gets better."

[gate]
metric = "score"
min_cases = 10
guard = ["cost:50%"]
slice = ["topic"]
"""
WITH_KEY = f"--key-file {KEY}"
_OPEN = "gate old.jsonl same.jsonl --out open.json"
_CLOSED = "gate old.jsonl new.jsonl --out closed.json"

RUN = (
    "run --cases cases.jsonl --metric score --order-seed 1 --work work "
    "--baseline 'python3 answer.py old {ids} {out}' "
    "--candidate 'python3 answer.py fair {ids} {out}'"
)
_SAVE = "baseline save main {}.jsonl --cases cases.jsonl --metric score"
_FIRST_LOOK = "gate old.jsonl same.jsonl --no-screen --out open.json"

# What made each folder that c7179ac stored, on 200 cases.
STORED = {
    "saves": [
        *map(_SAVE.format, ("poor", "old", "same")),
        "baseline save graded texts.jsonl --cases cases.jsonl --oracle number",
        "baseline save repeats trials.jsonl --cases cases.jsonl --metric score --trials mean",
        "compare @main fair.jsonl --cases cases.jsonl --metric score --out report.json",
    ],
    "half-run": [f"{RUN} --max-cases 30 --out report.json"],
    "receipt": [f"compare {PAIR} --out report.json --sign key"],
    "reports": [
        f"compare {SUITE} --slice topic --floor score:0.5 --include-text --out yes-no.json",
        "compare old.jsonl fair.jsonl --metric stars --guard cost:10% --out graded.json",
        f"compare {SUITE} --cluster repo --out clusters.json",
        f"rank fair.jsonl {PAIR} --out ranking.json",
    ],
    "look-spent": ["PLAN looks = 2", "seal", _OPEN],
    "closed": ["PLAN looks = 2", "seal", _OPEN, _CLOSED],
    "vault": ["PLAN looks = 2", f"seal --recipient {RECIPIENT}", f"{_OPEN} {WITH_KEY}"],
    "lasting": ["PLAN lasting = true", "seal", _FIRST_LOOK],
    "lasting-passed": [
        "PLAN lasting = true",
        "seal",
        _FIRST_LOOK,
        "gate old.jsonl new.jsonl --out passed.json",
    ],
    # A metric whose name has no listed direction. The reports lie apart from the usual ones.
    "undirected": [
        "PLAN looks = 2",
        "RENAME",
        "compare old.jsonl new.jsonl --metric closeness --out kept/compare.json",
        f"{RUN.replace('score', 'closeness')} --max-cases 30",
        "seal",
        "gate old.jsonl same.jsonl --out kept/open.json",
    ],
}


# Each starts from a plan that is not sealed.
STORIES = {
    "init": ["NO PLAN", "init cases.jsonl --cycle first --id-field id", "seal --dry-run"],
    "preview": ["seal --dry-run --by topic,expected", "status"],
    "seen": ["seal --seen", "status"],
    "redraw": ["seal", "seal --redraw --reason 'a new start'", "status"],
    "peek-all": ["seal", "peek old.jsonl new.jsonl --all --reason 'a doubt'", "status"],
    "keys": [
        f"seal --recipient {RECIPIENT}",
        f"leaks cases.jsonl {WITH_KEY}",
        "GROW 140",
        f"seal {WITH_KEY}",
        f"{_OPEN} {WITH_KEY}",
        f"verify open.json old.jsonl same.jsonl {WITH_KEY}",
        f"peek old.jsonl new.jsonl --case q001 --reason 'a doubt' {WITH_KEY}",
        f"unseal --reason 'to audit' --out answers.json {WITH_KEY}",
    ],
}


def call(line):
    """A command's exit code, the JSON that it printed, and whether its --out files exist."""
    words = shlex.split(line)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        code = main([*words, "--format", "json"])
    saved = [Path(words[n + 1]).exists() for n, word in enumerate(words) if word == "--out"]
    return {"line": line, "code": code, "out": json.loads(out.getvalue() or "null"), "saved": saved}


def play(lines):
    """Run these in order. A line in capitals changes the files instead."""
    results = []
    for line in lines:
        if line == "NO PLAN":
            Path("heldout.toml").unlink()
        elif line.startswith("PLAN"):
            Path("heldout.toml").write_text(PLAN.replace("looks = 2", line.removeprefix("PLAN ")))
        elif line == "RENAME":
            for path in (*Path().glob("*.jsonl"), *Path().glob("heldout.toml")):
                path.write_text(path.read_text().replace('"score"', '"closeness"'))
            Path("kept").mkdir(exist_ok=True)
        elif line.startswith("GROW"):
            project(int(line.split()[1]))
        else:
            results.append(call(line))
    return results
