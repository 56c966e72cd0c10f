"""The engine on each side of a seal, with refusals that give nothing away."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.engine import resampling
from heldout.engine.describe import Evaluation, evaluate
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.holdout import feasibility, masking, outcomes
from heldout.holdout.state import State, fewest_cases
from heldout.holdout.submission import Submission
from heldout.readers import cells, columns
from heldout.schema.suite import HELD_OUT, Suite
from heldout.stats.clusters import MIN_CLUSTERS

_ANSWERS = ("expected", "oracle")


def optimize_side(
    state: State, policy: Policy, suite: Suite, given: Submission
) -> Evaluation | None:
    """The open cases that both runs have, or all of them if the lift ratio binds."""
    ids = suite.side(False).rows["id"]
    ids = ids if state.plan.generalization else given.covered(ids)
    if ids.is_empty():
        return None
    inputs = given.alone(suite, ids)
    return evaluate(inputs, replace(policy, split="optimize", require_slice=()))


@dataclass(frozen=True)
class HoldoutEvaluation:
    """One evaluation of held-out cases."""

    inputs: Inputs
    policy: Policy
    vaulted: bool

    @classmethod
    def of_look(
        cls, state: State, policy: Policy, suite: Suite, given: Submission, leaked: Collection[str]
    ) -> "HoldoutEvaluation":
        spent = set(state.seal.ids(held_out=True)) - set(state.judged_ids)
        scope = Scope(
            excluded={"exposed": spent} if spent else {},
            trained_on=given.scope.trained_on,
            forfeited=leaked,
            own_split=True,
            sealed=True,
        )
        inputs = replace(given, suite=suite, scope=scope)
        return cls(inputs, policy, state.seal.vault is not None)

    @classmethod
    def of_peek(
        cls, state: State, suite: Suite, given: Submission, ids: list[str]
    ) -> "HoldoutEvaluation":
        others = set(state.seal.ids(held_out=True)) - set(ids)
        scope = Scope(excluded={"not_asked": others}, own_split=True)
        inputs = replace(given, suite=suite, scope=scope, trusted=None)
        policy = replace(
            state.policy(), guard=(), also=(), floor=(), ceiling=(), slice=(), require_slice=()
        )
        if policy.pooled:  # A few cases alone do not show which classes there are.
            policy = replace(policy, split="all")
        return cls(inputs, policy, state.seal.vault is not None)

    def run(self) -> Evaluation:
        """The real thing. Its refusals may quote held-out results and answers."""
        return evaluate(self.inputs, self.policy)

    def rehearse(self) -> Evaluation:
        """Raise every refusal that may be had for free, and otherwise give an evaluation.

        Under a vault that is one against stand-in answers: whatever is refused then is the files'
        own fault, and cannot confirm a guess. Without a vault it is the real one.
        """
        try:
            if not self.vaulted:
                return self.run()
            assert self.inputs.suite is not None
            first, second = (
                replace(run, rows=run.rows.drop(_ANSWERS, strict=False))
                if set(_ANSWERS) & set(self.inputs.suite.rows.columns)
                else run
                for run in (self.inputs.baseline, self.inputs.candidate)
            )
            suite = _with_stand_ins(self.inputs.suite)
            blind = replace(self.inputs, baseline=first, candidate=second, suite=suite)
            return evaluate(blind, self.policy)
        except Refusal as refusal:
            where = None if self.vaulted else refusal.where
            raise masking.refusal(refusal, "on the held-out side", where) from None

    def attempt(self) -> Evaluation | None:
        """None if the real thing is refused."""
        try:
            return self.run()
        except Refusal:
            return None

    def judged(self, state: State, *, free: bool) -> Evaluation | None:
        """A look's evaluation, or None for a refusal that costs the look.

        If `free`, the files' own faults are raised instead. For a lasting hold-out that is none
        that a score causes, since it would tell of the score.
        """
        if free and not state.plan.lasting:
            rehearsed = self.rehearse()
            _require_decidable(state, rehearsed)
            return self.attempt() if self.vaulted else rehearsed
        return self.discreetly() if free else self.attempt()

    def discreetly(self) -> Evaluation | None:
        """As `attempt`, but raise what is still refused when all scores and outputs are alike."""
        if (evaluation := self.attempt()) is None:
            self._levelled().rehearse()
        return evaluation

    def _levelled(self) -> "HoldoutEvaluation":
        runs = self.inputs.baseline, self.inputs.candidate
        first, second = (outcomes.levelled(run, self.policy) for run in runs)
        inputs = replace(self.inputs, baseline=first, candidate=second)
        return replace(
            self, inputs=inputs, policy=replace(self.policy, guard=(), floor=(), ceiling=())
        )


def unsealed_fields(state: State, suite: Suite, given: Submission) -> Iterator[Finding]:
    """The plan's fields whose values the runs supply, and so could have chosen.

    Clusters decide how much the evidence weighs, so those are refused.
    """
    policy = state.plan.policy
    grades = policy.oracle or policy.extract or policy.reads_outputs
    graded = grades and not set(_ANSWERS) & set(suite.rows.columns)
    named = [policy.cluster, *policy.slice_fields, *(_ANSWERS if graded else ())]
    for name in filter(None, dict.fromkeys(named)):
        if columns.lookup(suite.rows, name) is not None or all(
            columns.lookup(run.rows, name) is None for run in given.runs
        ):
            continue
        binding = state.plan.concentrated_gain == "hold" and name in policy.slice_fields
        if name == policy.cluster or binding:
            kind = "slice" if binding else "cluster"
            raise Refusal.of("unsealed_grouping", kind=kind, name=name, cases=state.plan.cases)
        yield Finding("unsealed_field", name=name)


def _require_decidable(state: State, rehearsed: Evaluation) -> None:
    """Refuse a look whose verdict would be settled by the files' shape, not by the candidate."""
    findings, fewest = rehearsed.report, fewest_cases(state.plan)
    clusters = findings.primary.clusters if findings.primary else None
    if findings.selection["evaluated"] < fewest or (clusters or MIN_CLUSTERS) < MIN_CLUSTERS:
        raise Refusal.of("too_few_held_out", fewest=fewest, min_clusters=MIN_CLUSTERS)
    evidence, policy = rehearsed.decision.evidence, rehearsed.decision.policy
    feasibility.require_size(
        policy, evidence, len(evidence.primary.gains), evidence.primary.clusters
    )
    if policy.rule.test == "interval" and any(map(resampling.has_rare_class, evidence.resampled)):
        raise Refusal.of("cannot_pass.rare_class", fewest_in_class=resampling.FEWEST_IN_CLASS)
    for arm in () if state.plan.policy.trust_holes else ROLES:
        if not (rehearsed.rows[f"{arm}_outcome"] == "scored").any():
            raise Refusal.of("no_held_out_scores", run=arm)


def _with_stand_ins(suite: Suite) -> Suite:
    """Every held-out answer replaced by an open one, for the same kind of oracle if possible."""
    rows = suite.rows
    answers = [name for name in _ANSWERS if name in rows.columns]
    kinds = pl.Series([""] * rows.height)
    if "oracle" in answers:
        stated = cells.as_text(rows["oracle"])
        kinds = stated.str.json_path_match("$.kind").fill_null(stated).fill_null("")
    opened = ~pl.col(HELD_OUT)
    stand_ins = (
        pl.when(opened)
        .then(pl.col(name))
        .when(opened.any().over("\0kind"))
        .then(pl.col(name).filter(opened).first().over("\0kind"))
        .otherwise(pl.col(name).filter(opened).first())
        for name in answers
    )
    rows = rows.with_columns(kinds.alias("\0kind")).with_columns(stand_ins)
    # A fingerprint is a digest of the case with its answer, which a run could match by guessing.
    return replace(suite, rows=rows.drop("\0kind", "fingerprint", strict=False))
