"""A prompt optimiser that cannot fool itself: it tunes on the open side, then looks once.

Run it in an empty folder. The tickets are synthetic, and `answer` is a toy that obeys rules of the
form "WORD -> QUEUE", so that the example needs no model. Replace `answer` and `propose` with calls
to yours; the loop stays as it is.
"""

import json
import random
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from heldout import Case, Cycle, Report

START = "Route the ticket to a queue."
QUEUES = {
    "billing": ("invoice", "refund", "receipt"),
    "shipping": ("parcel", "courier", "delivery"),
    "account": ("password", "login", "username"),
}


def answer(prompt: str, ticket: str) -> str:
    rules = (line.split(" -> ") for line in prompt.splitlines()[1:])
    return next((queue for word, queue in rules if word in ticket.split()), "account")


def propose(prompt: str, mistake: Case) -> list[str]:
    """Prompts that would mend one mistake. Some teach a rule; others only memorise the ticket."""
    return [f"{prompt}\n{word} -> {mistake.expected}" for word in mistake.input.split()]


def run(prompt: str, tickets: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"id": case, "text": answer(prompt, ticket)} for case, ticket in tickets]


def optimise(
    cycle: Cycle, propose: Callable[[str, Case], list[str]] = propose, rounds: int = 8
) -> str:
    """Learn from mistakes on the training cases, and choose among the ideas on validation."""
    train, validation = cycle.train, cycle.validation

    def score(prompt: str) -> int:
        return sum(answer(prompt, case.input) == case.expected for case in validation)

    best = START
    for _ in range(rounds):
        if mistakes := [case for case in train if answer(best, case.input) != case.expected]:
            best = max([*propose(best, mistakes[0]), best], key=score)
    return best


def decide(cycle: Cycle, prompt: str) -> Report:
    """Run both prompts on both sides. The held-out inputs come without their answers."""
    tickets = [(case.id, case.input) for case in cycle.train + cycle.validation]
    tickets += [(case["id"], case["input"]) for case in cycle.held_out_inputs()]
    return cycle.gate(run(START, tickets), run(prompt, tickets))


def write_project() -> None:
    """The cases and the plan, unless this folder has them."""
    if Path("heldout.toml").exists():
        return
    draw = random.Random(1)
    with open("tickets.jsonl", "x", encoding="utf-8") as file:
        for number in range(400):
            queue = draw.choice(sorted(QUEUES))
            text = f"order {draw.randrange(10**6)} question about my {draw.choice(QUEUES[queue])}"
            print(json.dumps({"id": f"t{number}", "input": text, "expected": queue}), file=file)
    plan = 'cycle = "routing-1"\ncases = "tickets.jsonl"\n\n[gate]\noracle = "exact"\n'
    Path("heldout.toml").write_text(plan, encoding="utf-8")


def main() -> int:
    write_project()
    cycle = Cycle()
    cycle.seal()
    prompt = optimise(cycle)
    report = decide(cycle, prompt)
    print(prompt, report, sep="\n\n")
    return 0 if report.verdict == "pass" else 1


if __name__ == "__main__":
    sys.exit(main())
