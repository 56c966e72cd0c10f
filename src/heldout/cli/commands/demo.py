from importlib import resources

from heldout.cli import output

_INTRODUCTION = """\
google/flan-t5-base answered 600 questions about synthetic customer notes, under three prompts. \
The answers are real, and so are the verdicts.
"""
_STEPS = (
    ("Do instructions beat a terse prompt?", "terse", "instructed"),
    ("Does adding please and thank you help?", "instructed", "polite"),
)


def demo() -> int:
    """Tell the whole story on bundled results, offline.

    Example: `heldout demo`
    """
    from heldout.api import compare

    output.prose(_INTRODUCTION)
    with resources.as_file(resources.files("heldout") / "demo_data" / "cases.jsonl") as cases:
        for question, *prompts in _STEPS:
            baseline, candidate = (cases.with_name(f"{prompt}.jsonl") for prompt in prompts)
            command = f"heldout compare {baseline.name} {candidate.name} --cases {cases.name}"
            output.prose(f"\n# {question}\n$ {command}\n\n")
            output.prose(str(compare(baseline, candidate, cases=cases)))
    return 0
