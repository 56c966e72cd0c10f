"""All the records of one evaluation, checked against each other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from heldout.core.findings import Refusal
from heldout.replay.records import (
    Candidate,
    CaseRecord,
    Experience,
    Genome,
    LabelsRecord,
    Outputs,
    Read,
    canonical,
    read_all,
    read_one,
)
from heldout.replay.request import ReplayRequest

_OPTIONS = {"baseline": "baseline", "candidate": "candidate_outputs"}


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """`cases` are in id order; `outputs` and `labels` are by arm, and `ledger` by id."""

    cases: Sequence[Read[CaseRecord]]
    ledger: Mapping[str, Experience]
    outputs: Mapping[str, Read[Outputs]]
    labels: Mapping[str, Read[LabelsRecord]]
    candidate: Read[Candidate]
    genome: Read[Genome] | None

    @classmethod
    def read(cls, request: ReplayRequest) -> Self:
        bundle = cls(
            cases=sorted(read_all(request.cases, CaseRecord), key=lambda case: case.record.id),
            ledger=_latest_observations(read_all(request.experiences, Experience)),
            outputs={
                "baseline": read_one(request.baseline, Outputs),
                "candidate": read_one(request.candidate_outputs, Outputs),
            },
            labels=_by_arm(read_all(request.labels, LabelsRecord)),
            candidate=read_one(request.candidate, Candidate),
            genome=None if request.genome is None else read_one(request.genome, Genome),
        )
        if not bundle.cases:
            raise Refusal.of("replay_no_cases", ", ".join(request.cases))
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
        parts: list[Read[CaseRecord] | Read[Outputs] | Read[LabelsRecord]]
        parts = [*self.cases, *self.outputs.values(), *self.labels.values()]
        for part in parts:
            if part.record.suite != self.suite:
                raise Refusal.of(
                    "replay_other_suite",
                    part.where,
                    suite=part.record.suite,
                    other=self.cases[0].where,
                    other_suite=self.suite,
                )

    def _check_arms(self) -> None:
        for arm, outputs in self.outputs.items():
            if outputs.record.variant != arm:
                raise Refusal.of(
                    "replay_wrong_variant",
                    outputs.where,
                    option=_OPTIONS[arm],
                    role=arm,
                    variant=outputs.record.variant,
                )

    def _check_genome(self) -> None:
        candidate, ref = self.candidate.record, self.outputs["candidate"].record.variant_ref
        names = (candidate.genome, ref.removeprefix("gen:") if ref.startswith("gen:") else None)
        named = sorted({name for name in names if name})
        if len(named) > 1:
            raise Refusal.of("replay_two_genomes", self.outputs["candidate"].where, named=named)
        if named and (self.genome is None or self.genome.record.id != named[0]):
            raise Refusal.of(
                "replay_genome_missing", self.genome.where if self.genome else None, named=named[0]
            )
        if self.genome and candidate.id not in self.genome.record.candidates:
            raise Refusal.of(
                "replay_genome_lacks_candidate", self.genome.where, candidate=candidate.id
            )

    def _check_training(self) -> None:
        if unknown := sorted(self.training - self.ledger.keys()):
            raise Refusal.of("replay_training_unknown", unknown=unknown)

    def _check_judges(self) -> None:
        for labels in self.labels.values():
            session = labels.record.evaluator.session
            for author in self.authors:
                if session == author.producer.session:
                    raise Refusal.of(
                        "replay_self_labelled", labels.where, session=session, record=author.id
                    )

    def _check_cases(self) -> None:
        for first, second in pairwise(self.cases):
            if first.record.id == second.record.id:
                raise Refusal.of(
                    "replay_duplicate_case", second.where, case=first.record.id, other=first.where
                )
        for read in self.cases:
            case = read.record
            if case.experience is None:
                continue
            if (anchor := self.ledger.get(case.experience)) is None:
                raise Refusal.of(
                    "replay_anchor_unknown", read.where, case=case.id, experience=case.experience
                )
            if case.split_key != anchor.key:
                raise Refusal.of(
                    "replay_split_key",
                    read.where,
                    case=case.id,
                    split_key=case.split_key,
                    key=anchor.key,
                )


def _latest_observations(observations: Sequence[Read[Experience]]) -> dict[str, Experience]:
    """Return the last observation of each experience. Its source is constant, since its id is."""
    latest: dict[str, Read[Experience]] = {}
    for read in observations:
        seen = latest.setdefault(read.record.id, read)
        if seen is read:
            continue
        for field, name in (("key", "split key"), ("variant", "variant")):
            if getattr(seen.record, field) != getattr(read.record, field):
                raise Refusal.of(
                    "replay_ledger_conflict",
                    read.where,
                    experience=read.record.id,
                    name=name,
                    other=seen.where,
                )
        latest[read.record.id] = max(
            seen, read, key=lambda r: (r.record.observed, canonical(r.raw))
        )
    return {name: read.record for name, read in latest.items()}


def _by_arm(records: Sequence[Read[LabelsRecord]]) -> dict[str, Read[LabelsRecord]]:
    found: dict[str, Read[LabelsRecord]] = {}
    for labels in records:
        arm = labels.record.variant
        if arm in found:
            raise Refusal.of(
                "replay_duplicate_labels", labels.where, role=arm, other=found[arm].where
            )
        found[arm] = labels
    return found


def judge_of(bundle: Bundle) -> dict[str, Any]:
    """Return the evaluator that stands for both arms' labels."""
    judges: list[dict[str, Any]] = [read.raw["evaluator"] for read in bundle.labels.values()]
    return min(judges, key=canonical)


def check_labels(bundle: Bundle, eligible: Iterable[CaseRecord]) -> None:
    """Refuse missing and conflicting labels among the cases, in id order, that nothing excludes."""
    first: dict[str, CaseRecord] = {}
    for case in eligible:
        leader = first.setdefault(case.input_ref, case)
        if leader.oracle.kind != "judge" or case.oracle.kind != "judge":
            continue
        for arm in bundle.outputs:
            read = bundle.labels.get(arm)
            labels = read.record.labels if read else {}
            if leader.id not in labels:
                raise Refusal.of(
                    "replay_label_missing", read.where if read else None, case=leader.id, role=arm
                )
            if labels.get(case.id) != labels[leader.id]:
                raise Refusal.of(
                    "conflicting_clones.labels",
                    read.where if read else None,
                    case=leader.id,
                    other_case=case.id,
                    input_ref=case.input_ref,
                    role=arm,
                )
    kinds = sorted({read.record.evaluator.kind for read in bundle.labels.values()})
    if len(kinds) > 1 and any(case.oracle.kind == "judge" for case in first.values()):
        raise Refusal.of("replay_other_evaluators", kinds=" and ".join(kinds))
