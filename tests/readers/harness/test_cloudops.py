"""No real results are at hand, so every run here is synthetic, in the layout of its tool."""

import json
import random
import shutil
import tarfile
from pathlib import Path

import pytest
from mutations import ROUNDS, mutate_value
from pytest import approx

import heldout
from support import PUBLIC, ROOT, codes, needs_public, refused

WRONG = {"fault_taxonomy": "Runtime_Fault", "fault_object": "app/x", "root_cause": "oom"}


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
    return path


def truth(number):
    return {
        "fault_taxonomy": "Startup_Fault",
        "fault_object": f"app/{number}",
        "root_cause": "bad_image",
    }


def checkout(size=4):
    for number in range(1, size + 1):
        case = {"namespace": "boutique", "query": "It is down.", "result": truth(number)}
        write(f"bench/benchmark/boutique/startup/{number}/metadata.json", case)
    return "bench"


def details(folder, hits, name="evaluation_startup_details.json"):
    rows = [
        {
            "case_name": str(number),
            "ground_truth": truth(number),
            "top_3_predictions": [truth(number) if hit else WRONG],
            "metrics": {"a1": float(hit), "steps": 9 - 4 * hit},
        }
        for number, hit in enumerate(hits, 1)
    ]
    return write(f"{folder}/{name}", rows)


def opensre(folder, mode, llm, hits):
    """`hits` has each case's runs, by the case's id."""
    for case, runs in hits.items():
        for index, hit in enumerate(runs):
            cell = {
                "case": {"case_id": case, "benchmark_name": "cloudopsbench", "seen_shape": True},
                "run": {"mode": mode, "llm": llm, "ok": hit is not None, "latency_ms": 1500},
                "score": {"metrics": {} if hit is None else {"a1": float(hit)}},
            }
            write(f"{folder}/cases/{case.replace('/', '_')}__{mode}__{llm}__{index}.json", cell)
    return folder


@pytest.fixture
def real_checkout():
    with tarfile.open(PUBLIC / "cloudopsbench" / "checkout-metadata.tar.gz") as archive:
        archive.extractall("Cloud-OpsBench", filter="data")
    return "Cloud-OpsBench"


@needs_public
@pytest.mark.parametrize(("part", "name"), [("", "all"), ("/benchmark#boutique", "boutique")])
def test_the_real_checkout_splits_as_opensre_does(cli, real_checkout, part, name):
    held_out = cli("split", real_checkout + part, "--format", "json").json["held_out"]
    assert held_out == (PUBLIC / "cloudopsbench" / f"heldout-{name}.txt").read_text().split()


def test_a_checkout_is_a_suite_and_no_run(cli):
    case = cli("split", checkout(), "--side", "heldout", "--format", "jsonl").json
    assert (case["id"], case["expected"]) == ("boutique/startup/1", truth(1))
    assert (
        case["metadata"].items()
        >= (truth(1) | {"system": "boutique", "fault_category": "startup"}).items()
    )
    assert "holds cases, not results" in cli("compare", "bench", "bench").err
    assert "suite" in cli("show", "bench").out


def test_a_case_without_its_metadata_does_not_shrink_the_corpus(cli):
    Path(checkout(), "benchmark/boutique/startup/2/metadata.json").unlink()
    assert "no such file" in cli("split", "bench").err


def test_details_as_files_and_folders():
    files = details("out/boutique/old", [1, 0, 0]), details("out/boutique/new", [1, 1, 1, 0])
    for runs in (files, ("out/boutique/old", "out/boutique/new"), ("out#old", "out/boutique#new")):
        for flags in ({}, {"oracle": "fields"}):
            report = heldout.compare(*runs, cases=checkout(), **flags)
            assert (report.primary.baseline, report.primary.candidate) == (0.25, 0.75)
            assert report.outcomes.baseline.absent == 1
    assert heldout.compare(files[1], files[1], metric="steps").primary.lower_is_better


def test_a_details_file_out_of_place_needs_its_system():
    file = details("downloads", [1, 0, 0, 0], "scores.json")
    with refused("malformed_log"):
        heldout.compare(file, file)
    assert heldout.compare(*[f"{file}#boutique"] * 2, cases=checkout()).primary.baseline == 0.25


def test_raw_outputs_are_graded_by_the_fields_oracle():
    def answer(*predictions):
        return json.dumps({"top_3_predictions": predictions})

    shouted = {name: f" {value.upper()}" for name, value in truth(1).items()}
    traces = [
        {"final_answer": f"```\n{answer(WRONG)}\n``` or rather ```json\n{answer(shouted)}\n```"},
        {
            "final_answer": None,
            "steps": [{"raw_model_output": answer(p)} for p in (WRONG, truth(2))],
        },
        {"final_answer": answer(WRONG, WRONG, truth(3) | {"rank": 1})},
        {"final_answer": json.dumps(truth(4))},
    ]
    for number, trace in enumerate(traces, 1):
        write(f"boutique/model_react/startup/{number}/{number}.json", trace)
    runs = ["boutique/model_react"] * 2
    for oracle, mean in (("fields", 0.5), ("fields:k=3", 0.75)):
        assert heldout.compare(*runs, cases=checkout(), oracle=oracle).primary.baseline == mean


def test_opensre_modes_and_models_are_picked_by_name():
    one, two = "boutique/startup/1", "boutique/startup/2"
    opensre("run", "llm_alone", "small", {one: [1, 0, 0], two: [0, 0]})
    opensre("run", "opensre+llm", "small", {one: [1, 1, 1], two: [1, None, 0]})
    report = heldout.compare("run#llm_alone", "run#opensre+llm/small", slice=["seen_shape"])
    assert (report.primary.baseline, report.primary.candidate) == approx((1 / 6, 2 / 3))
    assert (report.outcomes.baseline.absent, report.outcomes.candidate.error) == (1, 1)
    with refused("several_runs", "'llm_alone/small', 'opensre\\+llm/small'"):
        heldout.compare("run#small", "run#small")
    write("run/report.json", {"aborted": True})
    with refused("both_runs_unfinished", "both runs are unfinished.*--cases"):
        heldout.compare("run#llm_alone", "run#opensre+llm")
    report = heldout.compare("run#llm_alone", "run#opensre+llm", cases=checkout())
    assert "aborted" in str(report.warnings)
    assert report.outcomes.candidate.absent == 6


@pytest.mark.parametrize("kind", ["checkout", "details", "opensre", "raw"])
def test_mutated_files_give_a_result_or_a_refusal(cli, kind):
    trace = {"final_answer": "{}", "ground_truth": truth(1), "steps": [{"model_latency": 1}]}
    folder = {
        "checkout": checkout,
        "details": lambda: Path(details("boutique/m", [1, 0])).parent,
        "opensre": lambda: opensre("run", "llm_alone", "m", {"boutique/startup/1": [1]}),
        "raw": lambda: Path(write("boutique/m/startup/1/1.json", trace)).parents[2],
    }[kind]()
    file = min(Path(folder).rglob("*.json"))
    rng, clean = random.Random(kind), file.read_text()
    for _ in range(ROUNDS):
        document = json.loads(clean)
        mutate_value(document, rng)
        file.write_text(json.dumps(document))
        result = cli("show", folder)
        assert result.code in (0, 2), result.err


@needs_public
@pytest.mark.parametrize(("general", "decision"), [(True, "ship"), (False, "rollback")])
def test_the_example_plan_seals_the_checkout(cli, real_checkout, general, decision):
    shutil.copy(ROOT / "examples" / "opensre" / "heldout.toml", ".")
    sides = cli("split", f"{real_checkout}#boutique", "--format", "json").json
    sealed = cli("seal")
    assert sealed.code == 0, sealed.err
    cases = [*sides["optimize"], *sides["held_out"]]
    open_cases = cli("split", f"{real_checkout}#boutique", "--side", "optimize", "--format", "ids")
    assert open_cases.out.split() == sides["optimize"]
    assert "optimize side only" in cli("show", f"{real_checkout}#boutique").out
    learnt = cases if general else sides["optimize"]
    opensre("old", "llm_alone", "m", {case: [0] for case in cases})
    opensre("new", "opensre+llm", "m", {case: [case in learnt] for case in cases})
    result = cli("gate", "old", "new", "--format", "json")
    assert (result.json["primary"]["n"], result.json["generalization"]["decision"]) == (
        90,
        decision,
    )


def test_no_pass_rests_on_predictions_without_a_taxonomy():
    old, new = (details(f"boutique/{name}", [1] * 30) for name in ("old", "new"))
    rows = json.loads(Path(old).read_text())
    for row in rows:
        del row["top_3_predictions"][0]["fault_taxonomy"]
    runs, suite = (write(old, rows), new), checkout(30)
    report = heldout.compare(*runs, cases=suite, oracle="fields")
    assert codes(report.reasons) == ["no_fault_taxonomy"]
    report = heldout.compare(*runs, cases=suite, oracle="fields:fields=fault_object,root_cause")
    assert (report.primary.ties, "no_fault_taxonomy" in codes(report.warnings)) == (30, False)


def second_version(folder, hits):
    """The last case has no result, and the one before it an answer that is no JSON."""
    rows = [
        {
            "case_name": str(number),
            "agent_path": f"{number}.json",
            "ground_truth": truth(number),
            "tool_call_count": 3,
            "metrics": {"JRA": hit, "MC": 0.5, "RAR": 0.1},
        }
        for number, hit in enumerate([*hits, 0, 0], 1)
    ]
    rows[-2]["error"], rows[-1]["error"] = "unparsed_final_answer", "missing_agent_case_json"
    summary = {"counts": {"run_cases": 3}, "metrics": {"JRA": round(sum(hits) / 3, 4), "MC": 0.5}}
    write(f"{folder}/evaluation_v2_startup_summary.json", summary)
    return write(f"{folder}/evaluation_v2_startup_details.json", rows)


def test_version_2_of_the_scorer():
    files = second_version("boutique/old", [1, 0]), second_version("boutique/new", [1, 1])
    details("boutique/new", [0, 0, 0, 0])
    for runs in (files, ("boutique/old", "boutique/new")):
        report = heldout.compare(*runs, cases=checkout())
        found = report.primary
        assert (found.metric, found.baseline, found.candidate) == ("JRA", 0.25, 0.5)
        assert (report.outcomes.baseline.error, report.outcomes.baseline.unknown) == (1, 0)
        assert "reports 33.3% for the baseline because it leaves out" in str(report.warnings)
    assert heldout.compare(*files, metric="MC").primary.baseline == 0.375
    assert heldout.compare(*files, metric="RAR").primary.lower_is_better


def test_json_inside_prose_fails_as_it_does_for_the_scorer():
    answers = [json.dumps({"top_3_predictions": [truth(number)]}) for number in range(1, 5)]
    traces = [
        {"final_answer": f"I conclude: {answers[0]}"},
        {"final_answer": f"{answers[1]} That is all."},
        {"final_answer": f"I conclude: ```json\n{answers[2]}\n``` That is all."},
        {"system_name": "boutique", "steps": [{"raw_model_output": answers[3]}]},
    ]
    for number, trace in enumerate(traces, 1):
        write(f"boutique/m/startup/{number}/{number}.json", trace)
    report = heldout.compare("boutique/m", "boutique/m", cases=checkout(), oracle="fields")
    assert report.primary.baseline == 0.25


@pytest.mark.parametrize("packed", ["trainticket", "boutique/runtime", "boutique/startup/5"])
def test_packed_cases_do_not_shrink_the_corpus(cli, packed):
    archive = Path(checkout(), "benchmark", f"{packed}.rar")
    archive.write_bytes(b"Rar!\x1a\x07")
    assert "Unpack each .rar" in cli("split", "bench").err
    case = "/".join([*packed.split("/"), *["startup", "5"][packed.count("/") :]])
    write(f"bench/benchmark/{case}/metadata.json", {"result": truth(5)})
    assert "Cases    5 " in cli("show", "bench").out
