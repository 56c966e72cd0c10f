import json
import shutil
import sys
from pathlib import Path

import pytest
from pytest import approx

import heldout
from support import LOGS, codes, read_json, refused, write_jsonl

BASELINE, CANDIDATE = (f"{LOGS}/lm-eval/{arm}" for arm in ("baseline", "candidate"))


def edited(samples=lambda rows: rows, results=None, task="toy_mc"):
    """A copy of the baseline's folder with one task's rows, and the results file, changed."""
    folder = Path(shutil.copytree(BASELINE, "edited"))
    (file,) = folder.glob(f"samples_{task}_*")
    write_jsonl(file, samples([json.loads(line) for line in file.read_text().splitlines()]))
    (file,) = folder.glob("results_*")
    file.write_text(json.dumps(read_json(file) | (results or {})))
    return "edited"


def without(*keys):
    return lambda rows: [{key: row[key] for key in row if key not in keys} for row in rows]


@pytest.mark.parametrize(
    ("name", "metric", "mean"),
    [
        ("#toy_gen,strict-match", None, 0.575),
        ("#flexible-extract", None, 0.625),
        ("#toy_gen", "exact_match,strict-match", 0.575),
        ("#toy_gen/maj@3", "exact_match", 0.625),
        ("", "acc", 0.625),
    ],
)
def test_tasks_and_filters_are_picked_by_name_or_metric(name, metric, mean):
    primary = heldout.compare(BASELINE + name, CANDIDATE + name, metric=metric).primary
    assert (primary.n, primary.baseline) == (40, approx(mean))


@pytest.mark.parametrize(
    ("name", "metric", "message"),
    [
        ("", None, "several tasks.*'toy_gen', 'toy_mc'"),
        ("#toy_gen", None, "several metrics.*'exact_match,maj@3'"),
        ("#gsm8k", None, "none of its tasks or filters"),
        ("#maj@3", "exact_match,strict-match", "no metric"),
    ],
)
def test_an_open_choice_is_refused(name, metric, message):
    with pytest.raises(heldout.Refusal, match=message):
        heldout.compare(BASELINE + name, CANDIDATE + name, metric=metric)


def test_a_folder_of_models():
    root = LOGS / "lm-eval"
    assert heldout.compare(f"{root}#baseline", f"{root}#candidate", metric="acc").primary.wins == 9
    with refused("several_runs", "several runs.*'baseline', 'candidate'"):
        heldout.compare(root, root, metric="acc")
    shutil.copytree(BASELINE, "out/org__model")
    assert heldout.compare("out", CANDIDATE, metric="acc").primary.wins == 9


def test_two_runs_in_one_folder_go_by_their_times():
    for arm in (BASELINE, CANDIDATE):
        shutil.copytree(arm, "out", dirs_exist_ok=True)
    with refused("several_runs", "2026-12-25T05-26-22.199498"):
        heldout.compare("out", "out", metric="acc")
    runs = ("out#2026-12-25T05-26-22", "out/results_2026-12-25T05-26-40.508004.json")
    assert heldout.compare(*runs, metric="acc").primary.wins == 9


def test_totals_alone_are_refused():
    results = shutil.copy(next(Path(BASELINE).glob("results_*")), ".")
    with refused("only_totals", "--log_samples"):
        heldout.compare(results, results)


@pytest.mark.parametrize("key", ["doc_hash", "target_hash"])
def test_both_arms_must_have_seen_the_same_documents(key):
    run = edited(lambda rows: [rows[0] | {key: "other"}, *rows[1:]])
    with refused("runs_disagree", "'q01' is a different document"):
        heldout.compare(run, CANDIDATE, metric="acc")


def test_a_group_pools_its_tasks():
    run = edited(results={"group_subtasks": {"all": ["inner"], "inner": ["toy_mc", "toy_more"]}})
    (file,) = Path(run).glob("samples_toy_mc_*")
    shutil.copy(file, str(file).replace("toy_mc", "toy_more"))
    for name in ("all", "toy_m*", "toy_mc,toy_more"):
        primary = heldout.compare(
            f"{run}#{name}", f"{run}#{name}", metric="acc", cluster="task"
        ).primary
        assert (primary.n, primary.clusters, primary.baseline) == (80, 2, approx(0.625))


def test_old_rows_take_their_filters_from_the_results_file():
    run = edited(without("filter", "metrics"), task="toy_gen")
    assert heldout.compare(run, CANDIDATE, metric="exact_match,strict-match").primary.wins == 11


def test_positions_without_hashes_are_pointed_out():
    run = edited(without("doc_hash", "target_hash"))
    (file,) = Path(run).glob("samples_toy_mc_*")
    file.write_text(file.read_text().replace('"id"', '"name"'))
    assert "positional_ids" in codes(heldout.compare(run, run, metric="acc").warnings)


def test_lost_samples_are_pointed_out(cli):
    run = edited(lambda rows: rows[:30])
    assert "30 of the 40" in str(heldout.compare(run, CANDIDATE, metric="acc").warnings)
    with refused("both_runs_unfinished"):
        heldout.compare(run, run, metric="acc")
    assert "cannot serve as the suite" in cli("split", f"{run}#toy_mc").err


def test_a_repeated_row_is_refused():
    with refused("log_inconsistent", "line 41: document 0 appears twice"):
        heldout.compare(edited(lambda rows: rows + rows[:1]), CANDIDATE, metric="acc")


def test_directions_and_corpus_metrics(cli):
    more = {"metrics": ["acc", "ter", "perplexity"], "ter": ["a", "b"], "perplexity": -2.5}
    directions = {"higher_is_better": {"toy_mc": {"acc": False, "perplexity": False}}}
    run = edited(lambda rows: [row | more for row in rows], directions) + "#toy_mc"
    shown = cli("show", run, "--format", "json").json["metrics"]
    assert {m["name"]: m["lower_is_better"] for m in shown} == {"acc": True, "loglikelihood": False}
    with refused("metric_not_per_case"):
        heldout.compare(run, run, metric="ter")


@pytest.mark.skipif(sys.platform == "win32", reason="no file name has a colon there")
@pytest.mark.parametrize("task", ["quiz::sums", "quiz:sums"])
def test_a_task_with_colons_in_its_name(task):
    (file,) = Path(edited()).glob("samples_toy_mc_*")
    file.rename(file.with_name(file.name.replace("toy_mc", task)))
    for pick in (task, f"{task},none"):
        assert heldout.compare(*[f"edited#{pick}"] * 2, metric="acc").primary.baseline == 0.625


def test_f1_comes_from_the_pairs_that_lm_eval_keeps():
    pairs = [[1, 1]] * 10 + [[0, 1]] * 5 + [[1, 0]] * 15 + [[0, 0]] * 10

    def with_pairs(rows):
        return [row | {"metrics": ["f1"], "f1": p} for row, p in zip(rows, pairs, strict=True)]

    run = edited(with_pairs)
    assert heldout.compare(run, run, metric="f1").primary.baseline == approx(20 / (20 + 5 + 15))


def group(stated, doc=None):
    """toy_mc passes 25 of 40, and its copy toy_few 4 of 4."""
    figures = {"all": stated, "toy_mc": 25 / 40, "toy_few": 1}
    results = {
        "group_subtasks": {"all": ["toy_mc", "toy_few"]},
        "results": {name: {"acc,none": figure} for name, figure in figures.items()},
    }
    (file,) = Path(edited(results=results)).glob("samples_toy_mc_*")
    rows = [json.loads(line) for line in file.read_text().splitlines()[:4]]
    rows = [row | {"acc": 1, "doc": row["doc"] | (doc or {})} for row in rows]
    write_jsonl(str(file).replace("toy_mc", "toy_few"), rows)
    return "edited#all"


@pytest.mark.parametrize("doc", [{}, {"task": "toy_mc"}], ids=["plain", "own field named task"])
@pytest.mark.parametrize("stated", [29 / 44, (25 / 40 + 1) / 2], ids=["by size", "equally"])
def test_a_group_weighs_its_tasks_as_its_own_figure_does(stated, doc):
    run = group(stated, doc)
    assert heldout.compare(run, run, metric="acc").primary.baseline == approx(stated)


def test_an_older_results_file_has_the_direction_in_its_configuration():
    config = {"metric_list": [{"metric": "acc", "higher_is_better": False}]}
    run = edited(results={"higher_is_better": {}, "configs": {"toy_mc": config}})
    assert heldout.compare(run, run, metric="acc").primary.lower_is_better


@pytest.mark.parametrize("own", [True, False])
def test_a_multiple_choice_question_that_is_its_own_example_is_in_doubt(own):
    def with_example(rows):
        for row, other in zip(rows, rows if own else rows[1:] + rows[:1], strict=True):
            right = other["arguments"][f"gen_args_{other['target']}"]
            row["example"] = f"{right['arg_0']}{right['arg_1']}\n\n"
        for row in rows:
            example = row.pop("example")
            for request in row["arguments"].values():
                request["arg_0"] = example + request["arg_0"]
        return rows

    report = heldout.compare(BASELINE, edited(with_example), metric="acc")
    assert ("prompt_holds_answer" in codes(report.warnings)) == own
