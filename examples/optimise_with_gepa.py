"""GEPA tunes a prompt on the open side, and a lasting hold-out says whether to ship it.

It needs `pip install gepa`; run it in an empty folder. The tickets are synthetic, and both models
are scripted, so that it needs no key. Replace `model` and `reflect` with calls to yours.
"""

import json
import random
import re
import sys
from collections.abc import Callable
from pathlib import Path

import gepa

import heldout
from heldout import Case, Cycle

START = "Route the ticket to a queue."
TOPICS = {"invoice": "billing", "refund": "billing", "parcel": "shipping", "login": "account"}


def model(messages: list[dict[str, str]]) -> str:
    """It follows the prompt's rules of the form WORD -> QUEUE."""
    prompt, ticket = (message["content"] for message in messages)
    rules = dict(re.findall(r"(\w+) -> (\w+)", prompt))
    return next((rules[word] for word in ticket.split() if word in rules), "account")


def reflect(request: str) -> str:
    """It reads GEPA's feedback, and adds a rule for each ticket that went wrong."""
    rules = re.findall(r"(\w+) -> (\w+)", request)
    rules += re.findall(r"my (\w+)\s(?:(?!## Inputs).)*?correct answer is '(\w+)'", request, re.S)
    return "\n".join(["```", START, *(f"{w} -> {q}" for w, q in dict(rules).items()), "```"])


def system(prompt: str) -> Callable[[Case], bool]:
    def is_right(case: Case) -> bool:
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": case.input}]
        return model(messages) == case.expected

    return is_right


def examples(cases: list[Case]) -> list[dict[str, object]]:
    return [{"input": c.input, "answer": c.expected, "additional_context": {}} for c in cases]


def main() -> int:
    if not Path("heldout.toml").exists():
        with open("tickets.jsonl", "x", encoding="utf-8") as file:
            for n, topic in enumerate(random.Random(1).choices(sorted(TOPICS), k=400)):
                case = {"id": n, "input": f"order {n}: my {topic}", "expected": TOPICS[topic]}
                print(json.dumps(case), file=file)
        plan = 'cycle = "routing"\ncases = "tickets.jsonl"\nlasting = true\n'
        Path("heldout.toml").write_text(plan, encoding="utf-8")
    cycle = Cycle()
    cycle.seal()
    found = gepa.optimize(
        seed_candidate={"system_prompt": START},
        trainset=examples(cycle.train),
        valset=examples(cycle.validation),
        task_lm=model,
        reflection_lm=reflect,
        max_metric_calls=400,
    )
    # Race GEPA's prompts on the whole open side, since the hold-out can afford a look at only one.
    prompts = {f"prompt {n}": each["system_prompt"] for n, each in enumerate(found.candidates)}
    systems = {name: system(prompt) for name, prompt in prompts.items()}
    raced = heldout.run(system(START), systems, cases="tickets.jsonl")
    # The leader's score there is the best of many, and flattered. The gate's verdict is not.
    prompt = prompts[raced.race.leader]
    report = cycle.gate(system(START), system(prompt))
    print(raced, prompt, report, sep="\n\n")
    return 0 if report.verdict == "pass" else 1


if __name__ == "__main__":
    sys.exit(main())
