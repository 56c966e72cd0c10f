"""Which cases count, and how many were left out for each reason."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from heldout.core.findings import Refusal, quoted
from heldout.core.policy import Policy
from heldout.core.report import Note
from heldout.diagnostics import comparability
from heldout.schema.cases import Pairing
from heldout.schema.suite import HELD_OUT
from heldout.stats.base import Bools

CLUSTER = "\0cluster"
NO_VALUE = "(none)"


def slice_column(name: str) -> str:
    return f"\0slice {name}"


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a caller knows about the cases beyond the suite and the policy.

    Attributes:
        excluded: Ids to leave out, under the counter that says why. The first reason counts.
        trained_on: Ids or input_refs that the candidate was tuned on.
        forfeited: Ids that stay in n and score worst for the candidate, as leaked cases do.
        own_split: The caller drew the sides, so inputs on both of them are its concern.
        may_be_disjoint: Runs with no case in common are evidence, not a wrong file.
        sealed: A look at a sealed hold-out: cautious methods, and no pass on holes in any gate.
    """

    excluded: Mapping[str, Collection[str]] = field(default_factory=dict)
    trained_on: Collection[str] | None = None
    forfeited: Collection[str] = ()
    own_split: bool = False
    may_be_disjoint: bool = False
    sealed: bool = False


@dataclass(frozen=True)
class Selection:
    pairing: Pairing
    counts: dict[str, int]
    warnings: list[Note]

    def only(self, kept: Bools, counter: str) -> "Selection":
        """The selection with the other cases left out under this counter."""
        counts = self.counts | {counter: int((~kept).sum())}
        return Selection(self.pairing.keep(kept), counts, self.warnings)


def among(values: pl.Series, others: Collection[str] | pl.Series) -> Bools:
    if not len(others):
        return np.zeros(len(values), dtype=bool)
    wanted = others if isinstance(others, pl.Series) else pl.Series(list(others), dtype=pl.String)
    return values.is_in(wanted.drop_nulls().implode()).fill_null(False).to_numpy()


def select(pairing: Pairing, policy: Policy, scope: Scope) -> Selection:
    grouping = {slice_column(name): (name, "--slice") for name in policy.slice_fields}
    if policy.cluster is not None:
        grouping[CLUSTER] = (policy.cluster, "--cluster")
    cases = pairing.cases.with_columns(
        pairing.required_field(*named).alias(column) for column, named in grouping.items()
    )
    reasons = _other_side(cases, policy, scope)
    warnings = []
    if scope.trained_on is not None:
        trained = _training(cases, scope.trained_on)
        forfeited = among(cases["id"], scope.forfeited)  # Dropping these would reward a leak.
        reasons |= {counter: dropped & ~forfeited for counter, dropped in trained.items()}
        if not trained["excluded_training"].any():
            message = "No id in --trained-on names a case, so nothing was left out."
            warnings.append(Note("trained_on_unmatched", message))
    reasons |= {counter: among(cases["id"], ids) for counter, ids in scope.excluded.items()}
    counts = {"total": cases.height}
    kept = np.ones(cases.height, dtype=bool)
    for counter, dropped in reasons.items():
        counts[counter] = int((kept & dropped).sum())
        kept &= ~dropped
    selected = replace(pairing, cases=cases).keep(kept)
    if kept.any() and not scope.may_be_disjoint:
        _require_shared_case(selected)
    warnings += comparability.check(selected)
    if policy.cluster is not None:
        _require_clusters(selected, policy.cluster)
    return Selection(selected, counts, warnings)


def _other_side(cases: pl.DataFrame, policy: Policy, scope: Scope) -> dict[str, Bools]:
    if policy.split in (None, "all"):
        return {}
    if HELD_OUT not in cases.columns:
        raise Refusal(
            f"--split {policy.split} needs the full corpus, which results alone may not cover",
            "Give every case with --cases.",
        )
    held_out = cases[HELD_OUT].to_numpy()
    if policy.split == "optimize":
        return {"other_split": held_out}
    if scope.own_split or "input_ref" not in cases.columns:
        return {"other_split": ~held_out}
    inputs = cases["input_ref"].fill_null(cases["id"])
    return {
        "other_split": ~held_out,
        "shared_with_optimize": among(inputs, inputs.filter(~held_out)),
    }


def _training(cases: pl.DataFrame, trained_on: Collection[str]) -> dict[str, Bools]:
    trained = among(cases["id"], trained_on)
    if "input_ref" in cases.columns:
        inputs = cases["input_ref"].fill_null(cases["id"])
        trained = trained | among(inputs, trained_on)
        trained = trained | among(inputs, inputs.filter(trained))
    if CLUSTER not in cases.columns:
        return {"excluded_training": trained}
    related = among(cases[CLUSTER], cases[CLUSTER].filter(trained))
    return {"excluded_training": trained, "excluded_cluster": related}


def _require_shared_case(pairing: Pairing) -> None:
    baseline, candidate = pairing.arms
    present = np.zeros(pairing.cases.height, dtype=bool)
    present[baseline.case] = True
    if present[candidate.case].any():
        return
    has = [
        f"{arm.run.name} has {quoted(arm.rows['id'][0]) if arm.rows.height else 'none of them'}"
        for arm in pairing.arms
    ]
    raise Refusal(
        f"the runs share no case: of the {pairing.cases.height:,} selected, such as "
        f"{quoted(pairing.cases['id'][0])}, {' and '.join(has)}",
        "Check that both were made on these cases, or name the id with --id-field.",
    )


def _require_clusters(pairing: Pairing, name: str) -> None:
    """Only a case that neither arm completed may lack a cluster. It then stands alone."""
    blank = pairing.cases[CLUSTER].is_null().to_numpy()
    for arm in pairing.arms if blank.any() else ():
        for row in np.flatnonzero(blank[arm.case] & ~arm.failed)[:1].tolist():
            raise Refusal(
                f"case {quoted(arm.rows['id'][row])} has no {name}, so its cluster is unknown",
                "Give every case a value; one that stands alone can use its id.",
                pairing.suite.name if pairing.suite else arm.where(row),
            )
