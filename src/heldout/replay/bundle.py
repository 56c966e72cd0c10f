"""All the records of one evaluation, checked against each other."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from heldout.core.findings import Refusal
from heldout.replay import records
from heldout.replay.records import CaseRecord, Experience, canonical, instant, read_all, read_one


class Bundle:
    """`cases` are by id and in its order, as is `ledger`. `outputs` and `labels` are by arm."""

    def __init__(self, flags: Namespace) -> None:
        cases = sorted(read_all(flags.cases, CaseRecord), key=lambda case: case.id)
        if not cases:
            raise Refusal.of("replay_no_cases", ", ".join(flags.cases))
        self.cases, self.suite = {case.id: case for case in cases}, cases[0].suite
        self.ledger = _latest_observations(read_all(flags.experiences, Experience))
        self.outputs = {
            "baseline": read_one(flags.baseline, records.Outputs),
            "candidate": read_one(flags.candidate_outputs, records.Outputs),
        }
        labels = read_all(flags.labels, records.LabelsRecord)
        self.labels: dict[str, records.LabelsRecord] = {each.variant: each for each in labels}
        self.candidate = read_one(flags.candidate, records.Candidate)
        self.genome = None if flags.genome is None else read_one(flags.genome, records.Genome)
        self.authors: list[records.Candidate | records.Genome] = [self.candidate]
        self.authors += [self.genome] if self.genome else []
        # The experiences that the candidate was built from.
        further = self.genome.training_evidence.experiences if self.genome else ()
        self.training = {*self.candidate.evidence, *further}
        self._check_arms(labels)
        self._check_genome()
        if unknown := sorted(self.training - self.ledger.keys()):
            raise Refusal.of("replay_training_unknown", unknown=unknown)
        self.training_keys = {self.ledger[experience].key for experience in self.training}
        self._check_cases(cases)

    @property
    def judge(self) -> dict[str, Any]:
        """The evaluator that stands for both arms' labels."""
        return dict(min((each.raw["evaluator"] for each in self.labels.values()), key=canonical))

    def _check_arms(self, labels: list[records.LabelsRecord]) -> None:
        for part in (*self.cases.values(), *self.outputs.values(), *labels):
            if (suite := part.raw["suite"]) != self.suite:
                raise Refusal.of("replay_other_suite", part.where, suite=suite, other=self.suite)
        for arm, own in self.outputs.items():
            if own.variant != arm:
                raise Refusal.of("replay_wrong_variant", own.where, role=arm, variant=own.variant)
        producers = {author.producer.session: author.id for author in self.authors}
        for each in labels:
            if (last := self.labels[each.variant]) is not each:
                raise Refusal.of("replay_duplicate_labels", last.where, other=each.where)
            if author := producers.get(each.evaluator.session):
                raise Refusal.of("replay_self_labelled", each.where, record=author)

    def _check_genome(self) -> None:
        candidate, genome, outputs = self.candidate, self.genome, self.outputs["candidate"]
        scheme, _, name = outputs.variant_ref.partition(":")
        named = sorted(filter(None, {candidate.genome, name if scheme == "gen" else None}))
        if len(named) > 1:
            raise Refusal.of("replay_two_genomes", outputs.where, named=named)
        if named and (genome is None or genome.id != named[0]):
            raise Refusal.of("replay_genome_missing", named=named[0])
        if genome and candidate.id not in genome.candidates:
            raise Refusal.of("replay_genome_lacks_candidate", genome.where, candidate=candidate.id)

    def _check_cases(self, cases: list[CaseRecord]) -> None:
        for first, case in pairwise(cases):
            if first.id == case.id:
                raise Refusal.of("replay_duplicate_case", case.where, id=case.id, other=first.where)
        for case in cases:
            anchor = self.ledger.get(case.experience or "")
            if case.experience and anchor is None:
                raise Refusal.of("replay_anchor_unknown", case.where, experience=case.experience)
            if anchor and case.split_key != anchor.key:
                raise Refusal.of("replay_split_key", case.where, own=case.split_key, key=anchor.key)

    def check_labels(self, eligible: Iterable[CaseRecord]) -> None:
        """Refuse missing and conflicting labels among the cases that nothing excludes."""
        selected: dict[str, CaseRecord] = {}
        kinds = sorted({each.evaluator.kind for each in self.labels.values()})
        for case in eligible:
            first = selected.setdefault(case.input_ref, case)
            if first.oracle.kind != "judge" or case.oracle.kind != "judge":
                continue
            for arm in self.outputs:
                given = self.labels[arm].labels if arm in self.labels else {}
                if first.id not in given:
                    raise Refusal.of("replay_label_missing", case=first.id, role=arm)
                if given.get(case.id) != given[first.id]:
                    raise Refusal.of("conflicting_clones.labels", ids=[first.id, case.id], role=arm)
            if len(kinds) > 1:
                raise Refusal.of("replay_other_evaluators", kinds=" and ".join(kinds))


def _latest_observations(observations: list[Experience]) -> dict[str, Experience]:
    """Return the last observation of each experience. Its source is constant, since its id is."""
    latest: dict[str, Experience] = {}
    for each in observations:
        if (seen := latest.setdefault(each.id, each)) is each:
            continue
        if (seen.key, seen.variant) != (each.key, each.variant):
            raise Refusal.of("replay_ledger_conflict", each.where, id=each.id, other=seen.where)
        latest[each.id] = max(seen, each, key=lambda e: (instant(e.observed_at), canonical(e.raw)))
    return latest
