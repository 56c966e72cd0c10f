"""Reasons to distrust a pass that the sign-test policy allows. They never change the verdict."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from heldout.commands.replay.bundle import Bundle
from heldout.commands.replay.draw import Draw
from heldout.commands.replay.graded import Graded
from heldout.commands.replay.request import Request
from heldout.model import phrases
from heldout.model.errors import listed, quoted
from heldout.model.findings import Note
from heldout.readers.tables import names
from heldout.stats.binary import sign_test

_MANY_CASES = 5


def doubts(
    request: Request, bundle: Bundle, draw: Draw, selected: Sequence[Graded], now: datetime
) -> Iterator[Note]:
    yield from _empty_baseline(selected)
    yield from _shared_experience(selected, request)
    yield from _shared_with_training(selected, bundle)
    yield from _loosened(request)
    if draw.at is not None and draw.at > now:
        yield Note(
            "future_draw",
            f"The draw time {request.salt_at} is in the future, so it does not show that the "
            "salt came after the candidate, or that the cases came before it.",
        )


def _is_blank(output: Mapping[str, Any]) -> bool:
    return "error" in output or all(output.get(name) in (None, "", []) for name in names.OUTPUTS)


def _empty_baseline(selected: Sequence[Graded]) -> Iterator[Note]:
    blank = sum(_is_blank(g.outputs["baseline"]) and not g.passed["baseline"] for g in selected)
    if 2 * blank >= len(selected):
        yield Note(
            "empty_baseline",
            f"The baseline is empty or has an error on {blank:,} of the {len(selected):,} selected "
            "cases, and each counts as its failure. Check that it really ran.",
        )


def _shared_experience(selected: Sequence[Graded], request: Request) -> Iterator[Note]:
    """One experience has many cases, or the pass would not stand with one vote for each."""
    sizes: Counter[str] = Counter()
    gains: Counter[str] = Counter()
    for each in selected:
        origin = each.case.experience or each.case.split_key
        sizes[origin] += 1
        gains[origin] += each.passed["candidate"] - each.passed["baseline"]
    p = sign_test(sum(g > 0 for g in gains.values()), sum(g < 0 for g in gains.values()))
    largest, size = sizes.most_common(1)[0]
    if size >= _MANY_CASES or len(sizes) < request.min_cases or p >= request.max_sign_p:
        yield Note(
            "shared_experience",
            f"The {len(selected):,} selected cases count as independent, but come from "
            f"{phrases.count(len(sizes), 'experience')}, {size:,} of them from {quoted(largest)}. "
            f"With one vote for each experience, the sign test gives {phrases.p_value(p)}.",
        )


def _shared_with_training(selected: Sequence[Graded], bundle: Bundle) -> Iterator[Note]:
    keys = bundle.training_keys
    trained = {read.record.input_ref for read in bundle.cases if read.record.split_key in keys}
    if shared := [each.case.id for each in selected if each.case.input_ref in trained]:
        yield Note(
            "input_shared_with_training",
            f"{phrases.count(len(shared), 'selected case has', 'selected cases have')} the "
            f"input_ref of a training case, which the candidate may have seen: {listed(shared)}.",
        )


def _loosened(request: Request) -> Iterator[Note]:
    looser = {
        f"--min-cases {request.min_cases}": request.min_cases < Request.min_cases,
        f"--min-delta {request.min_delta}": request.min_delta < Request.min_delta,
        f"--max-sign-p {request.max_sign_p}": request.max_sign_p > Request.max_sign_p,
    }
    if flags := [flag for flag, loose in looser.items() if loose]:
        yield Note(
            "loosened_policy",
            f"The policy is loosened by {' and '.join(flags)}. A promotion step that applies "
            "the defaults may reject this pass.",
        )
