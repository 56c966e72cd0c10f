"""The folded inputs as the arrays that gates take."""

import numpy as np
import polars as pl

from heldout.engine.evidence.measures import Scoring
from heldout.engine.evidence.sample import Evidence, Grouping, Sample
from heldout.engine.evidence.selection import CLUSTER, NO_VALUE, Scope, among, slice_column
from heldout.engine.evidence.units import OUTCOMES, Units
from heldout.model.asked import Also, Guard, Limit
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Holes
from heldout.model.policy import Policy
from heldout.readers.labels import Labels
from heldout.readers.tables import cells
from heldout.readers.tables.names import ROLES
from heldout.stats.base import Bools

_NO_OUTPUT = (OUTCOMES.index("error"), OUTCOMES.index("absent"))


def gather(
    units: Units, scoring: Scoring, policy: Policy, scope: Scope, trusted: Labels | None
) -> Evidence:
    cases = units.pairing.cases
    clusters = None
    if policy.cluster is not None:
        alone = "\0" + units.column("id") if units.column(CLUSTER).has_nulls() else None
        values = units.column(CLUSTER)
        clusters = _grouping(values if alone is None else values.fill_null(alone))
    codes = clusters.codes if clusters else None
    forfeited = units.any(among(cases["id"], scope.forfeited))
    primary = units.sample(scoring.primary, codes, forfeited)
    retrieval = [units.sample(measure, None, forfeited) for measure in scoring.retrieval or ()]
    slices = {
        name: units.shared(cases[slice_column(name)].fill_null(NO_VALUE), f"values of {name}")
        for name in policy.slice_fields
    }
    holes = units.outcomes(scoring.primary, 0)[0] if primary.hopeful is not None else Holes()
    others: dict[type, list[Sample]] = {Guard: [], Also: [], Limit: []}
    for asked, measure in zip(policy.others, scoring.guards, strict=True):
        # "Any trial passes" would let one safe trial hide four unsafe ones from a guard.
        is_main = isinstance(asked, Also) or (
            isinstance(asked, Limit) and measure.metric == scoring.primary.metric
        )
        folding = units if is_main and measure.metric.rate else units.averaging()
        others[type(asked)].append(folding.sample(measure, codes, forfeited))
    counts_crashes = policy.rule.test == "tripwire" or any(
        each.metric.usage and not each.tallies for each in (primary, *others[Also])
    )
    return Evidence(
        primary=primary,
        guards=others[Guard],
        also=others[Also],
        limits=others[Limit],
        slices={name: _grouping(values) for name, values in slices.items()},
        cluster_names=clusters.values if clusters else (),
        must_pass=units.any(must_pass(cases)) if "must_pass" in cases.columns else None,
        retrieval=(retrieval[0], retrieval[1]) if retrieval else None,
        trusted=_trusted(units, scoring, primary, trusted.rows, forfeited) if trusted else None,
        unrun=_unrun(units) if holes.absent and scoring.primary.applies is None else None,
        only_crashes=not holes.absent + holes.ungraded,
        crashed=_crashed(units, scoring) if counts_crashes else (0, 0),
        graded=scoring.grader.kind == "oracle" and not primary.tallies,
    )


def _crashed(units: Units, scoring: Scoring) -> tuple[int, int]:
    """Cases that the baseline never ran must not offset the candidate's crashes."""
    outcomes = [units.outcomes(scoring.primary, arm)[1] for arm in (0, 1)]
    before, after = (np.isin(each, _NO_OUTPUT) for each in outcomes)
    errors = outcomes[0] == OUTCOMES.index("error")
    return int((errors & ~after).sum()), int((after & ~before).sum())


def _unrun(units: Units) -> Bools | None:
    pairing = units.pairing
    if pairing.suite is not None:
        return None
    planned = units.any(among(pairing.cases["id"], pairing.arms[0].run.table.planned))
    unrun = (np.bincount(units.arms[0].unit, minlength=len(units)) == 0) & ~planned
    return unrun if unrun.any() else None


def _grouping(values: pl.Series) -> Grouping:
    # Related cases tend to have neighbouring ids, so each run of one value is looked up once.
    lengths, values = values.rle().struct.unnest()
    names = values.unique().sort()
    codes = values.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    return Grouping(names.to_list(), np.repeat(codes, lengths.to_numpy()))


def must_pass(cases: pl.DataFrame) -> Bools:
    marks, bad = cells.as_numbers(cases["must_pass"])
    for case in (bad | ~marks.is_in([0.0, 1.0]).fill_null(True)).arg_true().head(1):
        raise Refusal(
            f"must_pass of case {quoted(cases['id'][case])} is {quoted(cases['must_pass'][case])}",
            "Write true or false.",
        )
    return (marks == 1).fill_null(False).to_numpy()


def _trusted(
    units: Units, scoring: Scoring, judged: Sample, labels: pl.DataFrame, forfeited: Bools
) -> Sample:
    """Trusted labels (`id`, `baseline`, `candidate`) by input. A crash stays a hole under them."""
    metric = judged.metric
    if judged.tallies is not None:
        raise Refusal(
            f"--trusted corrects a mean of scores, which {metric.name} is not", "Leave it out."
        )
    if metric.bounds != (0, 1) or judged.clusters is not None:
        raise Refusal(
            "--trusted corrects independent scores between 0 and 1",
            "Leave out --cluster, and use a metric in that range.",
        )
    aligned = units.pairing.cases.select("id").join(labels, "id", "left", maintain_order="left")
    baseline, candidate = (
        units.shared(aligned[role].cast(pl.Float64), "trusted labels").to_numpy().copy()
        for role in ROLES
    )
    known = ~np.isnan(baseline + candidate)
    if not known.any():
        raise Refusal(
            "no selected case has a trusted label for both arms",
            "Label a random subset of the selected cases, with the ids that the runs use.",
        )
    holes = [known & np.isin(units.outcomes(scoring.primary, arm)[1], _NO_OUTPUT) for arm in (0, 1)]
    candidate[holes[1] | (known & forfeited)] = metric.worst
    hopeful = np.where(holes[0], metric.best, baseline)
    return Sample(metric, baseline, candidate, hopeful if holes[0].any() else None)
