"""All the records of one evaluation, checked against each other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from heldout.core.findings import Refusal, listed, quoted
from heldout.replay.records import (
    Candidate,
    Case,
    Experience,
    Genome,
    Labels,
    Outputs,
    Read,
    canonical,
    read_all,
    read_one,
)
from heldout.replay.request import Request

_ARM_FLAGS = {"baseline": "--baseline", "candidate": "--candidate-outputs"}


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """`cases` are in id order; `outputs` and `labels` are by arm, and `ledger` by id."""

    cases: Sequence[Read[Case]]
    ledger: Mapping[str, Experience]
    outputs: Mapping[str, Read[Outputs]]
    labels: Mapping[str, Read[Labels]]
    candidate: Read[Candidate]
    genome: Read[Genome] | None

    @classmethod
    def read(cls, request: Request) -> Self:
        bundle = cls(
            cases=sorted(read_all(request.cases, Case), key=lambda case: case.record.id),
            ledger=fold(read_all(request.experiences, Experience)),
            outputs={
                "baseline": read_one(request.baseline, Outputs),
                "candidate": read_one(request.candidate_outputs, Outputs),
            },
            labels=_by_arm(read_all(request.labels, Labels)),
            candidate=read_one(request.candidate, Candidate),
            genome=None if request.genome is None else read_one(request.genome, Genome),
        )
        if not bundle.cases:
            raise Refusal("there are no cases", "Check --cases.", ", ".join(request.cases))
        bundle._check_suite()
        bundle._check_arms()
        bundle._check_genome()
        bundle._check_training()
        bundle._check_judges()
        bundle._check_cases()
        return bundle

    @property
    def suite(self) -> str:
        return self.cases[0].record.suite

    @property
    def authors(self) -> list[Candidate | Genome]:
        """The records that say who made the change, and when."""
        return [self.candidate.record, *([self.genome.record] if self.genome else [])]

    @property
    def training(self) -> set[str]:
        """The experiences that the candidate was built from."""
        further = self.genome.record.training_evidence.experiences if self.genome else ()
        return {*self.candidate.record.evidence, *further}

    @property
    def training_keys(self) -> set[str]:
        return {self.ledger[experience].key for experience in self.training}

    def _check_suite(self) -> None:
        parts: list[Read[Case] | Read[Outputs] | Read[Labels]]
        parts = [*self.cases, *self.outputs.values(), *self.labels.values()]
        for part in parts:
            if part.record.suite != self.suite:
                raise Refusal(
                    f"this record is of the suite {quoted(part.record.suite)}, but "
                    f"{self.cases[0].where} is of {quoted(self.suite)}",
                    "Evaluate one suite at a time, with its own outputs and labels.",
                    part.where,
                )

    def _check_arms(self) -> None:
        for arm, outputs in self.outputs.items():
            if outputs.record.variant != arm:
                raise Refusal(
                    f"{_ARM_FLAGS[arm]} takes the {arm} variant, but these outputs are of the "
                    f"{outputs.record.variant} variant",
                    "Check that the two arms are not swapped.",
                    outputs.where,
                )

    def _check_genome(self) -> None:
        candidate, ref = self.candidate.record, self.outputs["candidate"].record.variant_ref
        names = (candidate.genome, ref.removeprefix("gen:") if ref.startswith("gen:") else None)
        named = sorted({name for name in names if name})
        if len(named) > 1:
            raise Refusal(
                f"the candidate and its outputs name two different genomes: {listed(named)}",
                "Give the outputs that this candidate's genome produced.",
                self.outputs["candidate"].where,
            )
        if named and (self.genome is None or self.genome.record.id != named[0]):
            raise Refusal(
                f"the genome {quoted(named[0])} is named but not supplied, so its training "
                "evidence cannot be excluded",
                "Give that genome with --genome.",
                self.genome.where if self.genome else None,
            )
        if self.genome and candidate.id not in self.genome.record.candidates:
            raise Refusal(
                f"this genome's candidates lack {candidate.id}",
                "Give the genome that the candidate belongs to.",
                self.genome.where,
            )

    def _check_training(self) -> None:
        if unknown := sorted(self.training - self.ledger.keys()):
            raise Refusal(
                f"the training evidence {listed(unknown)} is not in the ledger, so cases related "
                "to it cannot be excluded",
                "Give the whole ledger with --experiences.",
            )

    def _check_judges(self) -> None:
        for labels in self.labels.values():
            session = labels.record.evaluator.session
            for author in self.authors:
                if session == author.producer.session:
                    raise Refusal(
                        f"these labels come from the session {quoted(session)}, which is also "
                        f"the producer of {author.id}",
                        "Have the outputs labelled by an independent judge.",
                        labels.where,
                    )

    def _check_cases(self) -> None:
        for first, second in pairwise(self.cases):
            if first.record.id == second.record.id:
                raise Refusal(
                    f"duplicate case id: {first.record.id} is also in {first.where}",
                    "Give each case once, under its own id.",
                    second.where,
                )
        for read in self.cases:
            case = read.record
            if case.experience is None:
                continue
            if (anchor := self.ledger.get(case.experience)) is None:
                raise Refusal(
                    f"the anchor of {case.id}, {case.experience}, is not in the ledger",
                    "Give the whole ledger with --experiences.",
                    read.where,
                )
            if case.split_key != anchor.key:
                raise Refusal(
                    f"the split_key of {case.id} is {quoted(case.split_key)}, but that of its "
                    f"anchor is {quoted(anchor.key)}",
                    "Use the anchor's key: another could move the case across the split.",
                    read.where,
                )


def fold(observations: Sequence[Read[Experience]]) -> dict[str, Experience]:
    """The last observation of each experience. Its source is constant, since its id is."""
    latest: dict[str, Read[Experience]] = {}
    for read in observations:
        seen = latest.setdefault(read.record.id, read)
        if seen is read:
            continue
        for field, name in (("key", "split key"), ("variant", "variant")):
            if getattr(seen.record, field) != getattr(read.record, field):
                raise Refusal(
                    f"the ledger conflicts: {read.record.id} has another {name} in {seen.where}",
                    f"Give every observation of one experience the same {name}.",
                    read.where,
                )
        latest[read.record.id] = max(
            seen, read, key=lambda r: (r.record.observed, canonical(r.raw))
        )
    return {name: read.record for name, read in latest.items()}


def _by_arm(records: Sequence[Read[Labels]]) -> dict[str, Read[Labels]]:
    found: dict[str, Read[Labels]] = {}
    for labels in records:
        arm = labels.record.variant
        if arm in found:
            raise Refusal(
                f"there are two label records for the {arm}; the other is {found[arm].where}",
                "Give one record for each arm.",
                labels.where,
            )
        found[arm] = labels
    return found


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
