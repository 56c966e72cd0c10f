"""Rows that a log marks as cut off, cached or unclear. The logs are synthetic, of 40 cases."""

import pytest
from benchmark_files import aider, harbor, save, tau2, terminal_bench

from heldout import compare
from support import codes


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
    spec |= {"task": "quiz", "dataset": {}, "config": {}}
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
    (aider, {"num_exhausted_context_windows": 1}),
]


@pytest.mark.parametrize(("write", "cells"), CUT_OFF)
def test_no_pass_rests_on_outputs_that_were_cut_off(write, cells):
    candidate = write("b", 36)
    report = compare(write("a", 16, change=among(range(16, 40), cells)), candidate)
    assert (report.primary.baseline, codes(report.reasons)) == (0.4, ["output_cut_off"])
    assert compare(write("c", 16, change=among([20], cells)), candidate).verdict == "pass"


READ = {"event": "model", "model": "toy", "cache": "read"}


@pytest.mark.parametrize(
    ("write", "cells"),
    [(inspect, {"events": [READ]}), (promptfoo, {"response": {"cached": True}})],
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
