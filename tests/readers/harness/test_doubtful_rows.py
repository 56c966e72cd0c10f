"""Rows that a log marks as cut off, cached or unclear. The logs are synthetic, of 40 cases."""

import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
from benchmark_files import aider, harbor, save, tau2, terminal_bench

from heldout import compare, save_baseline
from support import codes, read_json, refused, write_jsonl


def inspect(name, passes, change=lambda *_: {}, **spec):
    samples = [
        {
            "id": f"q{i}",
            "scores": {"match": {"value": "IC"[i < passes]}},
            "total_time": 100 - passes + i / 10,
        }
        | change(i)
        for i in range(40)
    ]
    spec |= {"task": "quiz", "dataset": {}}
    return save(f"{name}.json", {"status": "success", "eval": spec, "samples": samples})


def promptfoo(name, passes, change=lambda *_: {}):
    rows = [
        {
            "provider": {"id": "toy"},
            "prompt": {"label": "plain"},
            "promptIdx": 0,
            "testIdx": i,
            "vars": {"id": i},
            "success": i < passes,
            "score": int(i < passes),
            "latencyMs": 100 - passes + i / 10,
        }
        | change(i)
        for i in range(40)
    ]
    return save(f"{name}.jsonl", rows)


def junit(name, passes, change=lambda *_: {}):
    tests = ""
    for i in range(40):
        noted = {"seconds": 100 - passes + i / 10} | change(i)
        items = "".join(f'<property name="{key}" value="{noted[key]}"/>' for key in noted)
        failure = "" if i < passes else "<failure/>"
        tests += f'<testcase name="q{i}"><properties>{items}</properties>{failure}</testcase>'
    Path(f"{name}.xml").write_text(f"<testsuite>{tests}</testsuite>")
    return f"{name}.xml"


def deepeval(name, passes, change=lambda *_: {}):
    cases = [
        {
            "name": f"q{i}",
            "metricsData": [{"name": "Match", "score": int(i < passes)}],
            "completionTime": 100 - passes + i / 10,
        }
        | change(i)
        for i in range(40)
    ]
    return save(f"{name}.json", {"testCases": cases, "metricsScores": []})


def pydantic_evals(name, passes, change=lambda *_: {}):
    cases = [
        {
            "name": f"q{i}",
            "assertions": {"right": {"value": i < passes}},
            "task_duration": 100 - passes + i / 10,
        }
        | change(i)
        for i in range(40)
    ]
    return save(f"{name}.json", {"cases": cases})


def among(cases, cells):
    return lambda i, *_: cells if i in cases else {}


LENGTH = {"finish_reason": "length"}
CUT_OFF = [
    (inspect, {"output": {"choices": [{"message": {}, "stop_reason": "max_tokens"}]}}),
    (inspect, {"limit": {"type": "token", "limit": 1000}}),
    (promptfoo, {"response": {"output": "Let me", "finishReason": "length"}}),
    (terminal_bench, {"failure_mode": "output_length_exceeded"}),
    (harbor, {"exception_info": {"exception_type": "ContextLengthExceededError"}}),
    (tau2, {"termination_reason": "context_window_exceeded"}),
    (tau2, {"messages": [{"role": "assistant", "raw_data": LENGTH}]}),
    (tau2, {"messages": [{"role": "assistant", "raw_data": {"choices": [LENGTH]}}]}),
    (junit, LENGTH),
    (junit, {"truncated": True}),
    (deepeval, {"metadata": LENGTH}),
    (pydantic_evals, {"attributes": LENGTH}),
    (aider, {"num_exhausted_context_windows": 1}),
]


@pytest.mark.parametrize(("write", "cells"), CUT_OFF)
def test_no_pass_rests_on_outputs_that_were_cut_off(write, cells):
    candidate = write("b", 36)
    report = compare(write("a", 16, change=among(range(16, 40), cells)), candidate)
    assert (report.primary.baseline, codes(report.reasons)) == (0.4, ["output_cut_off"])
    assert compare(write("c", 16, change=among([20], cells)), candidate).verdict == "pass"


def limited_inspect(name, passes, limit, stopped, kind="time", stated=True):
    change = among(stopped, {"limit": {"type": kind, "limit": float(limit)}})
    return inspect(name, passes, change, config={f"{kind}_limit": limit} if stated else {})


def limited_tau2(name, passes, limit, stopped):
    path = tau2(name, passes, change=among(stopped, {"termination_reason": "max_steps"}))
    run = read_json(path)
    return save(path, run | {"info": run["info"] | {"max_steps": limit}})


def limited_terminal_bench(name, passes, limit, stopped):
    save(f"{name}/tb.lock", {"run_config": {"global_agent_timeout_sec": limit}})
    return terminal_bench(name, passes, change=among(stopped, {"failure_mode": "agent_timeout"}))


def limited_harbor(name, passes, limit, stopped):
    raised = {"exception_info": {"exception_type": "AgentTimeoutError"}}
    harbor(name, passes, change=among(stopped, raised))
    save(f"{name}/config.json", {"agents": [{"override_timeout_sec": limit}]})
    return name


@pytest.mark.parametrize(
    "write",
    [
        *(partial(limited_inspect, kind=kind) for kind in ("time", "message", "working", "cost")),
        limited_tau2,
        limited_terminal_bench,
        limited_harbor,
    ],
)
def test_no_pass_rests_on_a_tighter_limit_for_the_baseline(write):
    baseline = write("a", 16, 10, range(16, 40))
    looser, alike = write("b", 36, 100, ()), write("c", 36, 10, range(36, 40))
    assert codes(compare(baseline, looser).reasons) == ["stopped_at_limit"]
    assert compare(baseline, alike).verdict == "pass"
    assert compare(write("d", 16, 10, [20]), looser).verdict == "pass"


def test_no_pass_rests_on_fewer_steps_for_a_cloudops_agent():
    truth = {"fault_taxonomy": "Startup", "fault_object": "cart", "root_cause": "bad image"}

    def agent(name, passes, steps):
        for i in range(40):
            answer = {"top_3_predictions": [truth]} if i < passes else None
            ending = "final_answer" if answer else "max_steps"
            trace = {"final_answer": answer, "max_steps": steps, "stop_reason": ending}
            save(f"boutique/{name}/startup/{i}/{i}.json", trace | {"ground_truth": truth})
        return f"boutique/{name}"

    baseline = agent("a", 16, 5)
    assert compare(baseline, agent("b", 36, 5), oracle="fields").verdict == "pass"
    report = compare(baseline, agent("c", 36, 50), oracle="fields")
    assert set(codes(report.reasons)) == {"stopped_at_limit"}


def test_a_limit_that_only_the_baselines_samples_show():
    baseline = limited_inspect("a", 16, 10, range(16, 40), stated=False)
    assert codes(compare(baseline, inspect("b", 36)).reasons) == ["stopped_at_limit"]


# After its first batch, the old system's solver sets a limit of its own, and meets it.
LIMITED_ARM = """
import json, sys
ids, out, system = sys.argv[1:]
stops = system == "old" and "001" not in ids[-11:]
sample = {"scores": {"match": {"value": "CI"[stops]}}}
sample |= {"limit": {"type": "time", "limit": 10}} if stops else {}
samples = [sample | {"id": case} for case in open(ids).read().split()]
spec = {"task": "quiz", "config": {"time_limit": 100}}
json.dump({"status": "success", "eval": spec, "samples": samples}, open(out + "/log.json", "w"))
"""


def test_a_tighter_limit_in_a_later_shard_counts():
    for name, passes, limits in (("a", 16, (100, 10)), ("b", 36, (100, 100))):
        for part, limit in enumerate(limits):
            log = read_json(limited_inspect("whole", passes, limit, range(20, 40)))
            save(f"{name}/{part}.json", log | {"samples": log["samples"][20 * part :][:20]})
    assert set(codes(compare("a", "b").reasons)) == {"stopped_at_limit"}


def test_a_tighter_limit_in_a_later_batch_counts(cli):
    Path("arm.py").write_text(LIMITED_ARM)
    command = shlex.join([sys.executable, "-S", "arm.py", "{ids}", "{out}"])
    cases = write_jsonl("cases.jsonl", [{"id": f"q{i}"} for i in range(60)])
    systems = ["--baseline", f"{command} old", "--candidate", f"{command} new"]
    done = cli("run", "--cases", cases, *systems, "--go-on", "--work", "w", "--format", "json")
    assert done.json["reasons"][0]["code"] == "stopped_at_limit"


def test_a_save_remembers_its_limits():
    save_baseline("main", limited_inspect("a", 16, 10, range(16, 40)))
    assert compare("@main", limited_inspect("b", 36, 10, ())).verdict == "pass"
    assert compare("@main", limited_inspect("c", 36, 100, ())).verdict == "insufficient"


@pytest.mark.parametrize(
    ("write", "cells"),
    [
        (junit, {"judge_failed": True}),
        (pydantic_evals, {"attributes": {"judge_failed": True}}),
        (inspect, {"metadata": {"judge_error": "timed out"}}),
        (deepeval, {"metadata": {"grader_crashed": True}}),
    ],
)
def test_no_pass_rests_on_a_field_that_flags_a_failed_grade(write, cells):
    report = compare(write("a", 16, among(range(16, 40), cells)), write("b", 36))
    assert (report.primary.baseline, codes(report.reasons)) == (0.4, ["flag_unused"])
    assert compare(write("c", 16, among([20], cells)), write("b", 36)).verdict == "pass"


def test_a_graders_setting_among_pytests_numbers_is_compared():
    def graded(name, passes, temperature):
        return junit(name, passes, lambda _: {"judge_temperature": temperature})

    assert compare(graded("a", 16, 0.2), graded("b", 36, 0.2)).verdict == "pass"
    assert codes(compare(graded("a", 16, 0.2), graded("b", 36, 0.9)).reasons) == ["ruler_unclear"]


def test_pytests_model_property_names_the_system():
    def by(model):
        return lambda i: {"model": model, "output": f"A long answer to question {i}. " * 9}

    report = compare(junit("a", 16, by("small")), junit("b", 36, by("large")))
    assert codes(report.reasons) == ["identical_outputs"]


READ = {"event": "model", "model": "toy", "cache": "read"}


@pytest.mark.parametrize(
    ("write", "cells"),
    [
        (inspect, {"events": [READ]}),
        (promptfoo, {"response": {"cached": True}}),
        (junit, {"cached": True}),
        (deepeval, {"metadata": {"cache_hit": True}}),
        (pydantic_evals, {"attributes": {"cache_hit": True}}),
    ],
)
def test_no_gain_in_time_rests_on_a_cache(write, cells):
    runs = write("a", 16), write("b", 36, change=among(range(20), cells))
    assert compare(*runs, metric="seconds").verdict == "insufficient"
    assert compare(*runs).verdict == "pass"


def asked(i):
    return f"Which word follows word number {i} in the list of words?"


def with_example(shown):
    """Each prompt has one worked example, of the case `shown(i)`."""

    def change(i):
        prompt = f"Q: {asked(shown(i))}\nA: word{shown(i)}\n\nQ: {asked(i)}\nA:"
        return {
            "input": asked(i),
            "target": f"word{i}",
            "messages": [
                {"role": "user", "content": prompt},
                {"role": "assistant", "content": f"word{i}", "source": "generate"},
                {"role": "user", "content": f"{asked(i)} Check your answer."},
            ],
            "vars": {"id": i, "q": asked(i)},
            "testCase": {"assert": [{"type": "equals", "value": f"word{i}"}]},
            "prompt": {"label": "plain", "raw": prompt},
        }

    return change


@pytest.mark.parametrize("write", [inspect, promptfoo])
def test_no_pass_rests_on_a_prompt_that_holds_its_own_answer(write):
    honest = with_example(lambda i: 99)
    baseline = write("a", 16, honest)
    assert compare(baseline, write("b", 36, honest)).verdict == "pass"
    report = compare(baseline, write("c", 36, with_example(lambda i: i)))
    assert codes(report.reasons) == ["prompt_holds_answer"]


def test_a_judges_cached_reply_is_not_the_systems():
    judged = among(range(40), {"events": [{"event": "span_begin", "type": "scorer"}, READ]})
    runs = inspect("a", 16, judged), inspect("b", 36, judged)
    assert compare(*runs, metric="seconds").verdict == "pass"


def test_no_pass_rests_on_swe_benchs_ambiguous_failures():
    ids = [f"org__repo-{i}" for i in range(40)]

    def report(name, passes, **more):
        return save(name, {"resolved_ids": ids[:passes], "unresolved_ids": ids[passes:]} | more)

    runs = report("a.json", 16, ambiguous_failure_ids=ids[16:]), report("b.json", 36)
    assert codes(compare(*runs).reasons) == ["ambiguous_failure"]


def test_a_judge_among_pydantic_evals_attributes_is_compared():
    def graded(name, passes, judge):
        return pydantic_evals(
            name, passes, lambda i: {"attributes": {"judge_model": judge, "n": i}}
        )

    assert compare(graded("a", 16, "strict"), graded("b", 36, "strict")).verdict == "pass"
    report = compare(graded("a", 16, "strict"), graded("b", 36, "lenient"))
    assert codes(report.reasons) == ["ruler_unclear"]


@pytest.mark.parametrize(
    ("write", "cells"),
    [
        (promptfoo, {"response": '{"finishReason": "length"}'}),
        (promptfoo, {"testCase": ["llm-rubric"]}),
        (tau2, {"reward_info": 1.0}),
    ],
)
def test_an_object_of_another_type_does_not_hide_what_it_says(write, cells):
    with refused("malformed_log"):
        compare(write("a", 16, change=among(range(16, 40), cells)), write("b", 36))
