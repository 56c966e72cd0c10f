"""What these formats ask of a judge's labels, even for cases on which an arm has no output."""

from collections.abc import Iterable
from typing import Any

from heldout.commands.replay.bundle import Bundle
from heldout.commands.replay.files import canonical
from heldout.commands.replay.records import Case
from heldout.model.errors import Refusal, quoted


def judge_of(bundle: Bundle) -> dict[str, Any]:
    """The evaluator that stands for both arms' labels."""
    judges: list[dict[str, Any]] = [read.raw["evaluator"] for read in bundle.labels.values()]
    return min(judges, key=canonical)


def check_labels(bundle: Bundle, eligible: Iterable[Case]) -> None:
    """Refuse missing and conflicting labels among the cases, in id order, that nothing excludes."""
    first: dict[str, Case] = {}
    for case in eligible:
        leader = first.setdefault(case.input_ref, case)
        if leader.oracle.kind != "judge" or case.oracle.kind != "judge":
            continue
        for arm in bundle.outputs:
            read = bundle.labels.get(arm)
            labels = read.record.labels if read else {}
            if leader.id not in labels:
                raise Refusal(
                    f"the judge case {leader.id} has no {arm} label",
                    "Label every selected judge case in both arms, and give both with --labels.",
                    read.where if read else None,
                )
            if labels.get(case.id) != labels[leader.id]:
                raise Refusal(
                    f"conflicting clones: cases {leader.id} and {case.id} share the input_ref "
                    f"{quoted(case.input_ref)} but have different {arm} labels",
                    "Keep one of them, or correct the input_ref.",
                    read.where if read else None,
                )
    kinds = sorted({read.record.evaluator.kind for read in bundle.labels.values()})
    if len(kinds) > 1 and any(case.oracle.kind == "judge" for case in first.values()):
        raise Refusal(
            f"the arms were judged by different kinds of evaluator: {' and '.join(kinds)}",
            "Have both labelled by the same kind, or the judges would be compared too.",
        )
