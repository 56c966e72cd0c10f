"""What holds for the logs of every harness."""

import gzip
import json
import random
import subprocess
import sys

import pytest
from mutations import ROUNDS, mutate_bytes, mutate_value
from pytest import approx

import heldout
from support import LOGS, codes, read_json, run_of, write_jsonl

GEN = "samples_toy_gen_2026-12-25T05-26"
PAIRS = {
    "Inspect": ("inspect/baseline.eval", "inspect/candidate.eval", "match"),
    "promptfoo": ("promptfoo/baseline.json", "promptfoo/candidate.jsonl", "exact"),
    "lm-eval": (
        f"lm-eval/baseline/{GEN}-22.199498.jsonl",
        f"lm-eval/candidate/{GEN}-40.508004.jsonl",
        "exact_match,strict-match",
    ),
    "pydantic-evals": ("pydantic-evals/baseline.json", "pydantic-evals/candidate.json", "credit"),
    "DeepEval": (
        "deepeval/baseline/test_run_20261225_052915.json",
        "deepeval/candidate/test_run_20261225_052917.json",
        "Exact Match",
    ),
    "JUnit XML": ("pytest/baseline.xml", "pytest/candidate.xml", "outcome"),
}


def compare(harness, **flags):
    baseline, candidate, metric = PAIRS[harness]
    return heldout.compare(LOGS / baseline, LOGS / candidate, **{"metric": metric} | flags)


@pytest.mark.parametrize("harness", PAIRS)
def test_metadata_reaches_cluster_and_slice(harness):
    report = compare(harness, cluster="topic", slice=["topic"])
    assert report.primary.n == 40
    assert report.primary.clusters in ((8, 9) if harness == "JUnit XML" else (8,))
    assert len(report.slices) >= 8


@pytest.mark.parametrize("harness", PAIRS)
def test_a_log_is_a_suite_that_says_nothing_of_its_run(cli, harness):
    baseline, candidate = (
        cli("split", LOGS / file, "--side", "optimize", "--format", "jsonl").out
        for file in PAIRS[harness][:2]
    )
    assert baseline == candidate
    assert len(baseline.splitlines()) == 32
    assert compare(harness, cases=LOGS / PAIRS[harness][0], split="heldout").primary.n == 8


@pytest.mark.parametrize(
    ("harness", "theirs"),
    [
        ("Inspect", "59.8%"),
        ("promptfoo", "59.0%"),
        ("pydantic-evals", "0.6154"),
        ("DeepEval", "60.5%"),
    ],
)
def test_a_headline_that_dropped_errors_is_named(harness, theirs):
    notes = [note.message for note in compare(harness).warnings if note.code == "headline_differs"]
    assert theirs in notes[0]


def test_a_headline_that_counts_errors_is_not():
    assert "headline_differs" not in codes(compare("promptfoo", metric="success").warnings)


@pytest.mark.parametrize("harness", ["Inspect", "promptfoo", "pydantic-evals"])
def test_tokens_and_cost_are_metrics(harness):
    for metric in ("tokens", "cost"):
        primary = compare(harness, metric=metric).primary
        assert primary.candidate > 1.5 * primary.baseline > 0
    assert compare(harness, metric="seconds").primary.baseline > 0


@pytest.mark.parametrize("harness", list(PAIRS)[1:])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["gzip", "utf-16", "bom and crlf"],
)
def test_a_log_saved_another_way_is_the_same(tmp_path, harness, save):
    baseline, candidate, metric = PAIRS[harness]
    (tmp_path / "log").write_bytes(save((LOGS / baseline).read_text(encoding="utf-8")))
    primary = heldout.compare("log", LOGS / candidate, metric=metric).primary
    assert (primary.wins, primary.losses) == (11, 2)
    assert primary.candidate == approx(0.8)


def small(name):
    """A log cut down to a few cases, so that most mutations hit something that is read."""
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in (LOGS / name).read_bytes().splitlines()[:3]]
    log = read_json(LOGS / name)
    for holder in (log, log.get("results") or {}, log.get("config") or {}):
        for key in ("samples", "results", "cases", "testCases", "tests"):
            if isinstance(holder.get(key), list):
                holder[key] = holder[key][:3]
    for sample in log.get("samples", ()):
        del sample["events"], sample["messages"]
    return log


def assert_result_or_refusal(cli, path, metric):
    for command in (
        ["compare", path, path, "--metric", metric, "--trials", "mean"],
        ["show", path, "--format", "json"],
        ["split", path],
    ):
        result = cli(*command)
        assert result.code in (0, 1, 2, 3), result.err
        assert result.code != 0 or command[0] != "compare", "a run beat its own copy"


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("inspect/baseline.json", "match"),
        ("promptfoo/baseline.repeat3.json", "score"),
        ("promptfoo/baseline.jsonl", "exact"),
        ("pydantic-evals/baseline.repeat3.json", "credit"),
        PAIRS["lm-eval"][::2],
        PAIRS["DeepEval"][::2],
    ],
)
def test_mutated_values_give_a_result_or_a_refusal(cli, tmp_path, name, metric):
    rng, clean = random.Random(name), json.dumps(small(name))
    for _ in range(ROUNDS):
        log = json.loads(clean)
        for _ in range(2):
            mutate_value(log, rng)
        lines = log if name.endswith(".jsonl") else [log]
        (tmp_path / "log").write_text("\n".join(map(json.dumps, lines)))
        assert_result_or_refusal(cli, "log", metric)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("inspect/candidate.aborted.eval", "match"),
        ("promptfoo/baseline.csv", "score"),
        ("pytest/candidate.xml", "score"),
        PAIRS["DeepEval"][::2],
    ],
)
def test_mutated_bytes_give_a_result_or_a_refusal(cli, tmp_path, name, metric):
    rng = random.Random(name)
    for _ in range(ROUNDS):
        (tmp_path / "log").write_bytes(mutate_bytes((LOGS / name).read_bytes(), rng))
        assert_result_or_refusal(cli, "log", metric)


def test_a_plain_table_loads_no_harness_reader():
    write_jsonl("a.jsonl", run_of([1, 0]))
    code = (
        "import sys; from heldout.schema.loading import read_run; read_run('a.jsonl', ''); "
        "print(*(name for name in sys.modules if name.startswith('heldout.readers.harness.')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    shared = {"detection", "support"}
    assert {name.rpartition(".")[2] for name in loaded} == shared
