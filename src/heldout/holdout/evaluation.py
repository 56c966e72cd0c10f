"""Running the engine on each side of a seal, with refusals that show no held-out value."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.options import HOLES, ROLES
from heldout.core.policy import Policy
from heldout.diagnostics import before_scoring
from heldout.engine import resampling
from heldout.engine.describe import Evaluation, evaluate
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope, select
from heldout.holdout import feasibility, masking, submission
from heldout.holdout.state import State
from heldout.holdout.submission import Submission
from heldout.readers import cells, columns
from heldout.schema import grades, judgments, names
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.schema.suite import HELD_OUT, Suite
from heldout.stats.clusters import MIN_CLUSTERS

_GROUP = "group in the seal"
_STRUCTURE = (
    "id",
    "trial",
    *HOLES,
    *names.CONTRACT,
    columns.PLACE,
    columns.GRADER,
    names.UNLABELLED,
)


def optimize_side(
    state: State, policy: Policy, suite: Suite, given: Submission
) -> Evaluation | None:
    """Evaluate the open cases that both runs have, or all of them if the lift ratio binds."""
    ids = suite.side(False).rows["id"]
    ids = ids if state.plan.generalization else given.covered(ids)
    if ids.is_empty():
        return None
    inputs = given.alone(suite, ids)
    return evaluate(inputs, replace(policy, split="optimize", require_slice=()))


@dataclass(frozen=True)
class HoldoutEvaluation:
    """One evaluation of held-out cases.

    Attributes:
        groups: Each judged case's group, if the split kept some together but the plan names no
            clusters. A pass must then also hold with each group as one cluster.
    """

    inputs: Inputs
    policy: Policy
    vaulted: bool
    groups: Mapping[str, int] | None = None

    @classmethod
    def of_look(
        cls,
        state: State,
        policy: Policy,
        suite: Suite,
        given: Submission,
        leaked: Collection[str] = (),
        findings: Iterable[Finding] = (),
    ) -> Self:
        """Return the evaluation of the judged cases. Any doubt among `findings` stops a pass."""
        spent = set(state.seal.ids(held_out=True)) - set(state.judged_ids)
        scope = Scope(
            excluded={"exposed": spent} if spent else {},
            trained_on=given.scope.trained_on,
            forfeited=leaked,
            own_split=True,
            sealed=True,
        )
        doubts = [each for each in findings if each.kind == "doubt"]
        groups = {case.id: case.group for case in state.judged}
        distinct = len(set(groups.values()))
        grouped = policy.cluster is None and distinct < state.independent
        if grouped and distinct < MIN_CLUSTERS:
            doubts.append(Finding("groups_unclustered.few", fewest=MIN_CLUSTERS))
        inputs = replace(given, suite=suite, scope=scope, findings=tuple(doubts))
        return cls(inputs, policy, state.seal.vault is not None, groups if grouped else None)

    @classmethod
    def of_peek(cls, state: State, suite: Suite, given: Submission, ids: list[str]) -> Self:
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
        """Evaluate the real cases. A refusal from here may quote held-out results and answers."""
        evaluation = evaluate(self.inputs, self.policy)
        if evaluation.decision.verdict != "pass" or self._passes_by_group():
            return evaluation
        findings = (*self.inputs.findings, Finding("groups_unclustered"))
        return evaluate(replace(self.inputs, findings=findings), self.policy)

    def run_unless_refused(self) -> Evaluation | None:
        try:
            return self.run()
        except Refusal:
            return None

    def rehearse(self) -> Evaluation:
        """Raise, with values hidden, every refusal that costs no look. Else return an evaluation.

        Under a vault that is one against stand-in answers: whatever is refused then is the files'
        own fault, and cannot confirm a guess. Without a vault it is the real one.
        """
        with self._masked():
            return evaluate(self._without_answers(), self.policy) if self.vaulted else self.run()

    def run_hiding_scores(self) -> Evaluation | None:
        """As `run_unless_refused`, but raise what is refused even when all results are equal."""
        if (evaluation := self.run_unless_refused()) is None:
            inputs = _with_runs(self.inputs, lambda run: _with_equal_results(run, self.policy))
            policy = replace(self.policy, guard=(), floor=(), ceiling=())
            replace(self, inputs=inputs, policy=policy).rehearse()
        return evaluation

    def run_for_look(self, state: State) -> Evaluation | None:
        """Raise the files' own faults. Return None for any other refusal, which costs the look."""
        if state.plan.budget.one_bit:
            return self.run_hiding_scores()
        rehearsed = self.rehearse()
        _require_decidable(state, rehearsed)
        return self.run_unless_refused() if self.vaulted else rehearsed

    def doubts_before_scoring(self) -> list[Finding]:
        """Return the doubts that would stop any pass, and that rest on no score or output.

        Raises:
            Refusal: From the diagnostics that read no score, with its values hidden.
        """
        inputs = self._without_answers() if self.vaulted else self.inputs
        with self._masked():
            runs = judgments.against_one_opponent([inputs.baseline, inputs.candidate])
            blind = (replace(run, rows=run.rows.drop(names.OUTPUTS, strict=False)) for run in runs)
            aligned = AlignedRuns.of(dict(zip(ROLES, blind, strict=True)), inputs.suite)
            selection = select(aligned, self.policy, replace(inputs.scope, may_be_disjoint=True))
            found = [*selection.findings, *before_scoring(selection.aligned, self.policy)]
        hidden = [masking.without_values(each) for each in found if isinstance(each, Finding)]
        return [each for each in (*inputs.findings, *hidden) if each.kind == "doubt"]

    def _masked(self) -> AbstractContextManager[None]:
        return masking.refusals("on the held-out side", with_place=not self.vaulted)

    def _without_answers(self) -> Inputs:
        inputs, suite = self.inputs, self.inputs.suite
        assert suite is not None
        if set(names.ANSWER_ROLES) & set(suite.rows.columns):
            inputs = _with_runs(
                inputs,
                lambda run: replace(run, rows=run.rows.drop(names.ANSWER_ROLES, strict=False)),
            )
        return replace(inputs, suite=_with_stand_ins(suite))

    def _passes_by_group(self) -> bool:
        if self.groups is None or (suite := self.inputs.suite) is None:
            return True
        groups = suite.rows["id"].replace_strict(self.groups, default=-1).alias(_GROUP)
        inputs = replace(self.inputs, suite=replace(suite, rows=suite.rows.with_columns(groups)))
        clustered = HoldoutEvaluation(inputs, replace(self.policy, cluster=_GROUP), self.vaulted)
        evaluation = clustered.run_unless_refused()
        return evaluation is not None and evaluation.decision.verdict == "pass"


def _with_runs(inputs: Inputs, change: Callable[[Run], Run]) -> Inputs:
    return replace(inputs, baseline=change(inputs.baseline), candidate=change(inputs.candidate))


def _require_decidable(state: State, rehearsed: Evaluation) -> None:
    """Refuse a look whose verdict would be settled by the files' shape, not by the candidate."""
    findings, fewest = rehearsed.report, state.plan.budget.fewest_cases()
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
            raise Refusal.of("no_held_out_scores", role=arm)


def _with_stand_ins(suite: Suite) -> Suite:
    """Return the suite with each held-out answer replaced by an open one of the same kind."""
    rows = suite.rows
    answers = [name for name in names.ANSWER_ROLES if name in rows.columns]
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


def _with_equal_results(run: Run, policy: Policy) -> Run:
    """Return the run with one value for every number and output. Blanks and junk stay."""
    kept = {*_STRUCTURE, *submission.grouping_columns(run, policy)}
    top = policy.bounds[1] if policy.bounds else 1.0
    level = []
    for column in run.rows:
        if column.name in kept:
            level.append(column)
        elif column.name not in names.OUTPUTS:
            numbers, junk = cells.as_numbers(grades.scored(column, run.table.reading))
            cell = (
                pl.when(junk).then(pl.lit("?")).when(numbers.is_not_null()).then(pl.lit(str(top)))
            )
            level.append(pl.select(cell.alias(column.name)).to_series())
        elif column.name in ("text", "items"):
            level.append(pl.Series(column.name, ["[]"] * len(column), dtype=pl.String))
    return replace(run, rows=pl.DataFrame(level))
