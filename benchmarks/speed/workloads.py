"""What is run, and against which peer."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]

_BIN = Path(sys.executable).parent
_JSONL = "baseline.jsonl candidate.jsonl"


@dataclass(frozen=True)
class Command:
    """`figures` takes what it prints. In a race, they have the names of a report's `primary`."""

    name: str
    words: list[str]
    figures: Callable[[bytes], Figures] = json.loads


@dataclass(frozen=True)
class Race:
    """`writer` names a function of inputs.py."""

    writer: str
    size: int
    ours: Command
    peer: Command


def _ours(arguments: str, figures: Callable[[dict], Figures]) -> Command:
    words = [sys.executable, "-m", "heldout", *arguments.split(), "--format", "json"]
    return Command("heldout", words, lambda printed: figures(json.loads(printed)))


def _compare(arguments: str) -> Command:
    return _ours(f"compare {arguments}", lambda report: report["primary"])


def _script(name: str, arguments: str) -> Command:
    script = Path(__file__).resolve().parent / "peers" / f"with_{name}.py"
    return Command(name, [sys.executable, str(script), *arguments.split()])


def _errorbars_figures(printed: bytes) -> Figures:
    found = json.loads(printed)
    changed = found["mcnemar"]
    return {
        "n": found["n"],
        "baseline": found["mean_a"],
        "candidate": found["mean_b"],
        "wins": changed["n01"],
        "losses": changed["n10"],
    }


_ERRORBARS = Command(
    "errorbars",
    [
        str(_BIN / "errorbars"),
        *f"compare {_JSONL} --question-col id --cluster-col group".split(),
        "--json",
    ],
    _errorbars_figures,
)

RACES = {
    "million": Race(
        "scores",
        1_000_000,
        _compare(f"{_JSONL} --cluster group"),
        _script("pandas", f"{_JSONL} group"),
    ),
    "million-bare": Race(
        "scores", 1_000_000, _compare(f"{_JSONL} --cluster group"), _script("polars", _JSONL)
    ),
    "errorbars": Race("scores", 100_000, _compare(f"{_JSONL} --cluster group"), _ERRORBARS),
    "trec": Race(
        "trec",
        6980,
        _compare("baseline.run candidate.run --cases qrels.txt --metric nDCG@10"),
        _script("pytrec_eval", "baseline.run candidate.run qrels.txt"),
    ),
    "graded": Race(
        "graded",
        200_000,
        _compare(f"{_JSONL} --cases cases.jsonl"),
        _script("re", f"{_JSONL} cases.jsonl"),
    ),
    "small": Race("scores", 500, _compare(_JSONL), _script("pandas", _JSONL)),
    "small-bare": Race("scores", 500, _compare(_JSONL), _script("polars", _JSONL)),
    "inspect": Race(
        "inspect",
        10_000,
        _compare("baseline.eval candidate.eval"),
        _script("inspect", "baseline.eval candidate.eval"),
    ),
    "bleu": Race(
        "translations",
        3000,
        _compare(f"{_JSONL} --metric bleu"),
        _script("sacrebleu", _JSONL),
    ),
    "f1": Race(
        "labels",
        10_000,
        _compare(f"{_JSONL} --metric macro_f1"),
        _script("sklearn", _JSONL),
    ),
    "long-text": Race("essays", 50_000, _compare(_JSONL), _script("pandas", _JSONL)),
}

GROWTH_SIZES = (1_000_000, 10_000_000)
GROWTHS = {
    "grow-plain": _compare(_JSONL),
    "grow-clusters": _compare(f"{_JSONL} --cluster group"),
    "grow-slices": _compare(f"{_JSONL} --slice topic"),
}

FEATURE_CASES = 100_000
PLAIN = _compare(_JSONL)
FEATURES = {
    "p95": _compare(f"{_JSONL} --guard seconds@p95:10%"),
    "classes": _compare(f"{_JSONL} --metric macro_f1"),
    "balance": _compare(f"{_JSONL} --balance topic"),
    "junit": _compare("baseline.xml candidate.xml"),
    "xlsx": _compare("baseline.xlsx candidate.xlsx"),
}

SUITES = 20
CHECK = _ours("check", lambda report: {"suites": len(report["suites"])})

RANKED_RUNS = (10, 100)


def ranking(runs: int) -> Command:
    files = " ".join(f"run-{number}.jsonl" for number in range(runs))
    return _ours(f"rank {files}", lambda found: {"pairs": len(found["pairs"])})


LEAK_ROWS = (100_000, 1_000_000)
LEAKS = _ours(
    "leaks cases.jsonl --against train.jsonl",
    lambda found: {f"{leak['id']} {leak['source']}": leak["similarity"] for leak in found["leaks"]},
)


SAVES = 1000
HISTORY = _ours(
    "baseline history main",
    lambda found: {"began": [point["save"] for point in found["saves"]].index(found["drop_began"])},
)
