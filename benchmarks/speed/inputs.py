"""Synthetic, seeded inputs: python -m benchmarks.speed.inputs WRITER SIZE FOLDER."""

import json
import random
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.speed.copies import copies
from benchmarks.speed.corpora import labels, translations
from benchmarks.speed.features import forms, suites
from benchmarks.speed.saves import saves

PASS_RATES = {"baseline": 0.60, "candidate": 0.63}
_SEED = 7
_WORDS = "pod node quota probe image secret volume service timeout restart memory latency".split()
_DEPTH = 1000  # Documents ranked for each query.
_CORPUS = 8_000_000


def _passes(size: int) -> Iterator[tuple[str, np.ndarray]]:
    """Which cases each arm passes. Most cases are equally hard for both."""
    rng = np.random.default_rng(_SEED)
    hardness = rng.random(size)
    for arm, rate in PASS_RATES.items():
        yield arm, np.where(rng.random(size) < 0.7, hardness, rng.random(size)) < rate


def _write_lines(path: Path, rows: Iterable[object]) -> None:
    with path.open("w") as out:
        out.writelines(json.dumps(row) + "\n" for row in rows)


def scores(folder: Path, size: int, *, slices: int = 0) -> None:
    """A scored row for each case, in another order in each arm, 20 cases to a group."""
    case = pl.col("case")
    for number, (arm, passed) in enumerate(_passes(size)):
        order = np.random.default_rng([_SEED, number]).permutation(size)
        line = pl.format(
            '{{"id": "case-{}", "group": "g{}", {}"model": "{}", "score": {}}}',
            case.cast(pl.String).str.zfill(8),
            case // 20,
            pl.format('"topic": "t{}", ', case % slices) if slices else pl.lit(""),
            pl.lit(arm),
            pl.col("passed").cast(pl.Int8),
        )
        rows = pl.LazyFrame({"case": order, "passed": passed[order]}).select(line)
        rows.sink_csv(folder / f"{arm}.jsonl", include_header=False, quote_style="never")


def topics(folder: Path, size: int) -> None:
    """As `scores`, with one of 1,000 topics on each row."""
    scores(folder, size, slices=1000)


def runs(folder: Path, size: int) -> None:
    """So many runs of 500 cases, in no order of merit, that pass from half to 70% of them."""
    rng = np.random.default_rng(_SEED)
    hardness = rng.random(500)
    for number in range(size):
        passed = np.where(rng.random(500) < 0.7, hardness, rng.random(500)) < rng.uniform(0.5, 0.7)
        rows = ({"id": f"case-{n}", "score": int(passed[n])} for n in rng.permutation(500))
        _write_lines(folder / f"run-{number}.jsonl", rows)


def essays(folder: Path, size: int) -> None:
    """Scored rows that also carry 10 kB of output each, which nothing needs to read."""
    filler = " ".join(_WORDS * 125)
    for arm, passed in _passes(size):
        rows = ({"id": n, "score": int(passed[n]), "text": f"{n} {filler}"} for n in range(size))
        _write_lines(folder / f"{arm}.jsonl", rows)


def graded(folder: Path, size: int) -> None:
    """Raw outputs, and cases with an oracle each. One in ten has a regex of its own."""

    def oracle(case: int) -> dict[str, object]:
        if case % 10 == 0:
            return {"kind": "regex", "pattern": rf"\bcause-{case}\b"}
        if case % 2:
            return {"kind": "contains_all", "needles": [f"Cause-{case} ", "found"]}
        return {"kind": "exact", "expected": f"cause-{case}"}

    def output(case: int, passes: bool) -> str:
        answer = f"cause-{case}" if passes else "unknown"
        if oracle(case)["kind"] == "exact":
            return answer
        return " ".join([*rng.choices(_WORDS, k=40), answer, "found"])

    rng = random.Random(_SEED)
    ids = [f"case-{case:08d}" for case in range(size)]
    _write_lines(folder / "cases.jsonl", ({"id": ids[n], "oracle": oracle(n)} for n in range(size)))
    for arm, passed in _passes(size):
        rows = ({"id": ids[n], "text": output(n, passed[n])} for n in range(size))
        _write_lines(folder / f"{arm}.jsonl", rows)


def trec(folder: Path, size: int) -> None:
    """Two TREC runs of 1,000 documents a query, and qrels with one relevant document for each."""
    rng = np.random.default_rng(_SEED)
    relevant = rng.integers(_CORPUS, size=size)
    (folder / "qrels.txt").write_text("".join(f"{q} 0 D{d} 1\n" for q, d in enumerate(relevant)))
    for arm, rate in PASS_RATES.items():
        others = np.array([rng.choice(_CORPUS - 1, _DEPTH, replace=False) for _ in range(size)])
        documents = others + (others >= relevant[:, None])
        found = np.flatnonzero(rng.random(size) < rate + 0.25)
        places = np.minimum(rng.exponential(8 / rate, len(found)).astype(int), _DEPTH - 1)
        documents[found, places] = relevant[found]
        rank = pl.int_range(pl.len()) % _DEPTH + 1
        rows = pl.DataFrame({"document": documents.ravel()}).select(
            query=pl.int_range(pl.len()) // _DEPTH,
            q0=pl.lit("Q0"),
            document=pl.format("D{}", "document"),
            rank=rank,
            score=30 - rank * 0.02,
            tag=pl.lit(arm),
        )
        rows.write_csv(
            folder / f"{arm}.run", include_header=False, separator=" ", float_precision=4
        )


def inspect(folder: Path, size: int) -> None:
    """Two logs written by Inspect: one sample run against its mock model, then varied."""
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.log import write_eval_log
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match

    reply = ModelOutput.from_content("mockllm/model", " ".join(_WORDS * 4) + " ANSWER")
    reply.usage = ModelUsage(input_tokens=12, output_tokens=49, total_tokens=61)
    task = inspect_ai.Task(
        [Sample("What broke in incident NUMBER?", target="ANSWER")], scorer=match()
    )
    model = get_model("mockllm/model", custom_outputs=[reply])
    (log,) = inspect_ai.eval(task, model, log_dir=str(folder / "one"), display="none")
    (sample,) = log.samples
    template = sample.model_dump_json()
    log.eval.dataset.samples = log.results.total_samples = log.results.completed_samples = size
    log.eval.dataset.sample_ids = list(range(1, size + 1))
    (reduction,) = log.reductions
    (reduced,) = reduction.samples
    for arm, passed in _passes(size):
        log.samples, reduction.samples = [], []
        for case, passes in enumerate(passed, 1):
            answer = f"cause-{case}" if passes else "unknown"
            text = template.replace("NUMBER", str(case)).replace("ANSWER", answer)
            varied = type(sample).model_validate_json(text)
            varied.id, varied.target, varied.uuid = case, f"cause-{case}", f"{arm}-{case}"
            varied.scores["match"].value = "C" if passes else "I"
            log.samples.append(varied)
            stated = dict(varied.scores["match"]) | {"sample_id": case, "value": float(passes)}
            reduction.samples.append(reduced.model_copy(update=stated))
        log.results.scores[0].metrics["accuracy"].value = float(passed.mean())
        write_eval_log(log, str(folder / f"{arm}.eval"))


if __name__ == "__main__":
    tables = (scores, topics, runs, essays, graded, labels, translations, forms, suites)
    writers = {writer.__name__: writer for writer in (*tables, trec, inspect, copies, saves)}
    writers[sys.argv[1]](Path(sys.argv[3]), int(sys.argv[2]))
