"""Synthetic runs of benchmarks, laid out as each writes them.

Each function writes a run of 40 cases of which the first `passes` pass, and gives its path. `ran`
stops it after so many cases, and `change` edits each row, given the case's number.
"""

import json
from pathlib import Path

from support import write_jsonl

N = 40


def save(path, value):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(value, list):
        write_jsonl(path, value)
    else:
        path.write_text(value if isinstance(value, str) else json.dumps(value, indent=1))
    return str(path)


def same(*_):
    return {}


def terminal_bench(name, passes, ran=N, change=same, trials=1, **plan):
    rows = [
        {
            "id": f"{name}-{i}-{k}",
            "trial_name": f"task-{i}.{k}-of-{trials}.{name}",
            "task_id": f"task-{i}",
            "instruction": f"Do thing {i}.",
            "is_resolved": i < passes,
            "failure_mode": "unset",
            "total_input_tokens": 100 + i,
            "total_output_tokens": 10,
            "agent_started_at": "2026-01-01T00:00:00+00:00",
            "agent_ended_at": "2026-01-01T00:01:30+00:00",
        }
        | change(i, k)
        for i in range(ran)
        for k in range(1, trials + 1)
    ]
    solved = [row["task_id"] for row in rows if row["is_resolved"]]
    failed = [row["task_id"] for row in rows if not row["is_resolved"]]
    usual = {
        "model_name": "toy",
        "dataset_name": "core",
        "dataset_version": "1",
        "dataset_size": N,
        "task_ids": [f"task-{i}" for i in range(N)],
        "n_attempts": trials,
    }
    save(f"{name}/run_metadata.json", usual | plan)
    totals = {"n_resolved": len(solved), "n_unresolved": len(failed)}
    lists = {"resolved_ids": solved, "unresolved_ids": failed, "accuracy": len(solved) / len(rows)}
    save(f"{name}/results.json", {"id": name, "results": rows} | totals | lists)
    return name


def harbor(name, passes, ran=N, change=same, trials=1):
    evals, rewards = {}, []
    for i, k in ((i, k) for i in range(ran) for k in range(trials)):
        task = f"task-{i}" if i else "a-task-whose-name-is-longer-than-32-characters"
        trial = {
            "id": f"{name}-{i}-{k}",
            "task_name": task,
            "trial_name": f"{task[:32]}__{name}{k}",
            "task_id": {"path": task},
            "source": "core",
            "task_checksum": "abc",
            "agent_info": {"name": "agent", "version": "1", "model_info": {"name": "toy"}},
            "agent_result": {"n_input_tokens": 100, "n_output_tokens": 10, "cost_usd": 0.25},
            "verifier_result": {"rewards": {"reward": float(i < passes)}},
            "exception_info": None,
        } | change(i, k)
        save(f"{name}/{trial['trial_name']}/result.json", trial)
        key = f"{trial['agent_info']['name']}__toy__core"
        stats = evals.setdefault(key, {"reward_stats": {"reward": {}}, "exception_stats": {}})
        if trial["verifier_result"] and trial.get("reward_valid", True):
            rewards.append(trial["verifier_result"]["rewards"]["reward"])
            stats["reward_stats"]["reward"].setdefault(rewards[-1], []).append(trial["trial_name"])
        if raised := trial["exception_info"]:
            listed = stats["exception_stats"].setdefault(raised["exception_type"], [])
            listed.append(trial["trial_name"])
        stats["metrics"] = [{"mean": sum(rewards) / max(1, len(rewards))}]
    save(f"{name}/config.json", {"job_name": name, "n_attempts": trials})
    save(
        f"{name}/result.json", {"id": name, "n_total_trials": N * trials, "stats": {"evals": evals}}
    )
    return name


def tau2(name, passes, ran=N, change=same, trials=1, customer="toy-user", domain="airline"):
    info = {
        "num_trials": trials,
        "user_info": {"llm": customer},
        "agent_info": {"llm": "toy"},
        "environment_info": {"domain_name": domain},
    }
    tasks = [
        {
            "id": str(i),
            "evaluation_criteria": {"actions": [{"name": "book", "arguments": {"n": i}}]},
        }
        for i in range(N)
    ]
    rows = [
        {
            "id": f"{name}-{i}-{k}",
            "task_id": str(i),
            "trial": k,
            "reward_info": {"reward": float(i < passes)},
            "termination_reason": "user_stop",
            "agent_cost": 0.25,
            "user_cost": 9.0,
            "duration": 90.0,
        }
        | change(i, k)
        for k in range(trials)
        for i in range(ran)
    ]
    return save(f"{name}.json", {"info": info, "tasks": tasks, "simulations": rows})


def evalplus(name, passes, ran=N, change=same, trials=1, hash="0" * 32):
    def sample(i, k):
        status = "pass" if i < passes else "fail"
        return {"task_id": f"HumanEval/{i}", "base_status": status, "plus_status": status} | change(
            i, k
        )

    tasks = {f"HumanEval/{i}": [sample(i, k) for k in range(trials)] for i in range(ran)}
    return save(f"{name}.json", {"date": "2026-01-01 00:00", "hash": hash, "eval": tasks})


def bfcl(name, passes, ran=N, change=same, category="live_simple", failure=same):
    ids = [f"{category}_{i}{'-0-0' * category.startswith('live')}" for i in range(ran)]
    usage = {"input_token_count": [[60, 40]], "output_token_count": [[5], [5]], "latency": 1.5}
    results = [{"id": ids[i], "result": "[f()]"} | usage | change(i, 0) for i in range(ran)]
    save(f"result/{name}/live/BFCL_v4_{category}_result.json", results)
    wrong = {"model_name": "toy", "test_category": category, "valid": False, "error": ["Wrong."]}
    failures = [{"id": ids[i]} | wrong | failure(i, ids[i]) for i in range(passes, ran)]
    right = ran - len(failures)
    totals = {"accuracy": right / ran, "correct_count": right, "total_count": ran}
    return save(f"score/{name}/live/BFCL_v4_{category}_score.json", [totals, *failures])


def aider(name, passes, ran=N, change=same):
    for i in range(N):
        folder = Path(name, ("go", "rust")[i % 2], "exercises", "practice", f"bob-{i // 2}")
        folder.mkdir(parents=True)
        outcomes = [True] if i < 4 else [False, i < passes]
        result = {"testcase": folder.name, "model": "toy", "tests_outcomes": outcomes, "cost": 0.25}
        if i < ran:
            save(folder / ".aider.results.json", change(i, 0) or result)
    return name


def trec_eval(name, passes, ran=N, relevant=5):
    """As with -c before version 10, which counts a query with no answer but has no line for it."""
    lines = []
    for i in range(ran):
        lines += [("num_rel", 301 + i, relevant), ("map", 301 + i, f"{i < passes:.4f}")]
        lines += [("relstring", 301 + i, "'0100'")]
    lines += [("runid", "all", "toy"), ("num_q", "all", N), ("num_rel", "all", N * relevant)]
    lines += [("map", "all", f"{min(passes, ran) / N:.4f}"), ("gm_map", "all", "0.0100")]
    return save(f"{name}.txt", "".join(f"{m:<22}\t{query}\t{value}\n" for m, query, value in lines))


def mt_bench(name, passes, ran=N, change=same, turns=(1, 2), judge="toy-judge"):
    """A case that passes scores 9 and 7 in its turns, and another 4 and 2."""
    rows = [
        {
            "question_id": 81 + i,
            "model": name,
            "judge": [judge, "single-v1" + "-multi-turn" * (turn - 1)],
            "judgment": "Rating: ...",
            "score": 6 + 5 * (i < passes) - 2 * turn,
            "turn": turn,
            "tstamp": 1.0 + i,
        }
        | change(i, turn)
        for turn in turns
        for i in range(ran)
    ]
    return save(f"{name}.jsonl", rows)
