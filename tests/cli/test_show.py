from pathlib import Path

from pytest import approx

from support import LOGS, run_of, write_jsonl


def shown(cli, *arguments):
    result = cli("show", *arguments, "--format", "json")
    assert result.code == 0, result.err
    return result.json


def test_a_log(cli):
    found = shown(cli, LOGS / "inspect" / "baseline.eval")
    assert (found["format"], found["kind"], found["cases"], found["rows"]) == (
        "Inspect",
        "run",
        40,
        120,
    )
    assert found["repeats"] == {"fewest": 3, "most": 3, "aggregate": "mean"}
    assert found["holes"] == {"error": 4, "absent": 0, "unknown": 0}
    assert {"name": "topic", "distinct": 8} in found["fields"]
    match = next(metric for metric in found["metrics"] if metric["name"] == "match")
    assert (match["mean"], match["reported"]) == approx((0.575, 0.5982905982905984))


def test_every_run_of_a_file(cli):
    runs = shown(cli, LOGS / "promptfoo" / "matrix.csv", "--metric", "success")["runs"]
    assert [12 * run["metrics"][0]["mean"] for run in runs] == approx([4, 7, 3, 6])
    assert runs[2]["file"].endswith("#toy-large/baseline")
    assert len(shown(cli, LOGS / "lm-eval")["runs"]) == 4


def test_suites(cli):
    Path("ids.txt").write_text("a\nb\n")
    for file, size in ((LOGS / "cases.jsonl", 40), ("ids.txt", 2)):
        found = shown(cli, file)
        assert (found["kind"], found["cases"], found["metrics"]) == ("suite", size, [])


def test_cases_give_the_denominator(cli):
    Path("ids.txt").write_text("q000\nq001\nother\nyet another\n")
    found = shown(cli, write_jsonl("run.jsonl", run_of([1, 1, 1])), "--cases", "ids.txt")
    assert found["holes"] == {"error": 0, "absent": 2, "unknown": 1}
    assert found["metrics"][0]["mean"] == 0.5


def test_an_unreadable_score_is_named(cli):
    assert "'maybe'" in cli("show", write_jsonl("run.jsonl", run_of([1, "maybe"]))).out


def test_a_wrong_name_is_refused(cli):
    assert cli("show", f"{LOGS}/promptfoo/matrix.json#nobody").code == 2
    assert cli("show", LOGS / "pytest" / "baseline.xml", "--metric", "nothing").code == 2


def test_text_cannot_act_on_the_terminal(cli):
    out = cli("show", write_jsonl("run.jsonl", [{"id": "\x1b[2J", "score": 1, "\x1b[1m": "x"}])).out
    assert "\x1b" not in out
    assert "\\x1b[2J" in out


def test_a_seal_leaves_only_the_optimize_side(cli):
    write_jsonl("cases.jsonl", [{"id": row["id"], "input": row["id"]} for row in run_of([0] * 200)])
    held_out = cli("split", "cases.jsonl", "--format", "json").json["held_out"]
    Path("heldout.toml").write_text('cycle = "one"\ncases = "cases.jsonl"\n')
    assert cli("seal").code == 0
    outputs = []
    for secret in ({"score": 1}, {"score": None, "error": "crashed", "extra": 3}):
        rows = [row | secret if row["id"] in held_out else row for row in run_of([0, 1] * 100)]
        outputs.append(shown(cli, write_jsonl("run.jsonl", rows)))
    assert outputs[0] == outputs[1]
    assert (outputs[0]["split"], outputs[0]["cases"]) == ("optimize", 160)
