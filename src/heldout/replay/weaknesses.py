"""Ways in which agent-harness's policy passes on weak evidence. They leave its verdict alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from heldout.core import phrases, wording
from heldout.core.findings import Finding
from heldout.replay.bundle import Bundle
from heldout.replay.draw import Draw
from heldout.replay.eval_run import GradedCase
from heldout.replay.request import ReplayRequest
from heldout.schema import names
from heldout.stats.binary import sign_test

_MANY_CASES = 5


def find_weaknesses(
    request: ReplayRequest, bundle: Bundle, draw: Draw, selected: Sequence[GradedCase], now: datetime
) -> Iterator[Finding]:
    yield from _empty_baseline(selected)
    yield from _shared_experience(selected, request)
    yield from _shared_with_training(selected, bundle)
    yield from _loosened(request)
    if draw.at is not None and draw.at > now:
        yield Finding("future_draw", salt_at=request.salt_at)


def _is_blank(output: Mapping[str, Any]) -> bool:
    return "error" in output or all(output.get(name) in (None, "", []) for name in names.OUTPUTS)


def _empty_baseline(selected: Sequence[GradedCase]) -> Iterator[Finding]:
    blank = sum(_is_blank(g.outputs["baseline"]) and not g.passed["baseline"] for g in selected)
    if 2 * blank >= len(selected):
        yield Finding("empty_baseline", blank=blank, selected=len(selected))


def _shared_experience(selected: Sequence[GradedCase], request: ReplayRequest) -> Iterator[Finding]:
    """Warn if one experience has many cases, or the pass would fall with one vote for each."""
    sizes: Counter[str] = Counter()
    gains: Counter[str] = Counter()
    for each in selected:
        origin = each.case.experience or each.case.split_key
        sizes[origin] += 1
        gains[origin] += each.passed["candidate"] - each.passed["baseline"]
    p = sign_test(sum(g > 0 for g in gains.values()), sum(g < 0 for g in gains.values()))
    largest, size = sizes.most_common(1)[0]
    if size >= _MANY_CASES or len(sizes) < request.min_cases or p >= request.max_sign_p:
        yield Finding(
            "shared_experience",
            selected=len(selected),
            experiences=len(sizes),
            size=size,
            largest=largest,
            p=phrases.p_value(p),
        )


def _shared_with_training(selected: Sequence[GradedCase], bundle: Bundle) -> Iterator[Finding]:
    keys = bundle.training_keys
    trained = {read.record.input_ref for read in bundle.cases if read.record.split_key in keys}
    if shared := [each.case.id for each in selected if each.case.input_ref in trained]:
        yield Finding("input_shared_with_training", cases=len(shared), shared=shared)


def _loosened(request: ReplayRequest) -> Iterator[Finding]:
    is_looser = {
        "min_cases": request.min_cases < ReplayRequest.min_cases,
        "min_delta": request.min_delta < ReplayRequest.min_delta,
        "max_sign_p": request.max_sign_p > ReplayRequest.max_sign_p,
    }
    spell = wording.current_spelling()
    if options := [spell(k, str(v)) for k, v in request.thresholds.items() if is_looser[k]]:
        yield Finding("loosened_policy", options=" and ".join(options))
