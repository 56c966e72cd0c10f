"""The stored report, heldout-report/v1. Gates fill it in; renderers only display it.

Every figure is in the metric's own units, and `delta` is always candidate minus baseline.
A figure that does not exist (no cases, no bound) is null, never NaN.
"""

from typing import Any, Final, Literal

from msgspec import Struct

from heldout.model.baselines import Drift, Noise, Saved, SuiteEdits
from heldout.model.changes import Change
from heldout.model.lasting import Lasting
from heldout.model.metrics import ClassChange, LimitResult, OtherMetric, Preference, Resampling
from heldout.model.provenance import Provenance
from heldout.model.runs import RunInfo

SCHEMA: Final = "heldout-report/v1"

Verdict = Literal["pass", "fail", "insufficient"]


class Note(Struct, frozen=True):
    """A reason or a warning: a stable code for programs and a sentence for people."""

    code: str
    message: str


class Estimate(Struct, frozen=True, kw_only=True):
    """One paired comparison.

    `[lower, upper]` has level 1 - 2 alpha. `p` is one-sided, against `threshold`, and comes from
    `method`. Wins are improvements, so they are decreases where `lower_is_better`. `left_out`
    counts cases with no measurement, for metrics that have no worst score to give them. `rate`
    says that the scores are shares of passes, which read best as percentages. `assumed_range` has
    the scores that the test allowed for, where the metric has no range of its own.
    """

    metric: str
    n: int
    baseline: float | None
    candidate: float | None
    delta: float | None
    lower: float | None
    upper: float | None
    p: float
    wins: int
    losses: int
    ties: int
    clusters: int | None
    method: str
    df: float | None = None
    alpha: float = 0.05
    threshold: float = 0.0
    lower_is_better: bool = False
    rate: bool = False
    left_out: int = 0
    assumed_range: tuple[float, float] | None = None


class GuardResult(Estimate, frozen=True, kw_only=True):
    """A metric that had to be no worse. `guard` is the METRIC:MARGIN that asked for it."""

    guard: str
    verdict: Verdict


class SliceResult(Estimate, frozen=True, kw_only=True):
    """The cases with one value of one field. Unless `required`, only `fail` affects the gate."""

    field: str
    value: str
    verdict: Verdict
    required: bool = False


class Holes(Struct, frozen=True):
    """One arm's trials that have no score, and its rows for ids outside the suite."""

    error: int = 0
    absent: int = 0
    ungraded: int = 0
    unknown: int = 0

    @property
    def total(self) -> int:
        return self.error + self.absent + self.ungraded


class Outcomes(Struct, frozen=True):
    baseline: Holes
    candidate: Holes


class Strata(Struct, frozen=True):
    optimize: Estimate | None
    held_out: Estimate | None


class RetrievalMeans(Struct, frozen=True):
    recall_at_k: float
    mrr: float


class Retrieval(Struct, frozen=True):
    """Means over the selected ranked_recall cases. This `n` is a count, not statistical power."""

    n: int
    baseline: RetrievalMeans
    candidate: RetrievalMeans


class Judged(Struct, frozen=True):
    """Each arm's share of retrieved documents that have a relevance judgement."""

    baseline: float
    candidate: float
    depth: int | None


class Grader(Struct, frozen=True):
    """Where the scores came from: the runs themselves, our oracles, or a judge's labels."""

    kind: Literal["recorded", "oracle", "judge"]
    name: str


class Agreement(Struct, frozen=True):
    """How often a judge agrees with trusted labels on one arm."""

    agreement: float
    lower: float
    upper: float
    kappa: float | None


class Judge(Struct, frozen=True):
    """A judge checked on `n` trusted cases. `uncorrected_delta` is what the judge alone says."""

    n: int
    baseline: Agreement
    candidate: Agreement
    uncorrected_delta: float


class Generalization(Struct, frozen=True):
    optimize_lift: float | None
    held_out_lift: float | None
    ratio: float | None
    decision: Literal["ship", "hold", "rollback"]


class CycleInfo(Struct, frozen=True, kw_only=True):
    """The registered cycle that a gate report belongs to. `looks` is 0 if the hold-out lasts."""

    name: str
    look: int
    looks: int
    closed: bool
    earlier_looks: int = 0
    leaked: int = 0
    hypothesis: str | None = None
    expected_failures: tuple[str, ...] = ()
    expected_lift: float | None = None
    conflict_of_interest: str | None = None
    plan_digest: str | None = None
    seal_digest: str | None = None


class Evaluator(Struct, frozen=True):
    name: str
    revision: int


class Findings(Struct, frozen=True, kw_only=True):
    """A verdict with everything needed to redraw it.

    `selection` counts the cases from `total`, through each reason for leaving some out, down to
    `evaluated`. `inputs` names the files as they were given and is not part of `id`. `changes`
    lists a limited number of changed cases, regressions first, and never a sealed one;
    `guard_cases` the worst others of a guard that did not pass; and `more_changes`, with text only,
    the further ones that the page searches. A look that leaves its cycle open has no figures.
    """

    schema: Literal["heldout-report/v1"] = SCHEMA
    id: str
    verdict: Literal["pass", "fail", "insufficient", "not_passed"]
    split: Literal["all", "optimize", "heldout"]
    reasons: tuple[Note, ...]
    warnings: tuple[Note, ...] = ()
    primary: Estimate | None = None
    outcomes: Outcomes | None = None
    strata: Strata | None = None
    guards: tuple[GuardResult, ...] = ()
    slices: tuple[SliceResult, ...] = ()
    also: tuple[GuardResult, ...] = ()
    limits: tuple[LimitResult, ...] = ()
    classes: tuple[ClassChange, ...] = ()
    resampling: Resampling | None = None
    preference: Preference | None = None
    other_metrics: tuple[OtherMetric, ...] = ()
    retrieval: Retrieval | None = None
    judged: Judged | None = None
    grader: Grader | None = None
    judge: Judge | None = None
    trials: str | None = None
    selection: dict[str, int] = {}
    holdout_digest: str | None = None
    exposed: bool | None = None
    generalization: Generalization | None = None
    cycle: CycleInfo | None = None
    saves: dict[str, Saved] = {}
    suite_edits: SuiteEdits | None = None
    drift: Drift | None = None
    noise: Noise | None = None
    flaky: tuple[str, ...] | None = None
    broken: tuple[str, ...] | None = None
    run: RunInfo | None = None
    lasting: Lasting | None = None
    policy: dict[str, Any]
    evaluator: Evaluator
    inputs: dict[str, Any] = {}
    provenance: Provenance | None = None
    changes: tuple[Change, ...] = ()
    guard_cases: tuple[Change, ...] = ()
    more_changes: tuple[Change, ...] = ()


class Standing(Struct, frozen=True, kw_only=True):
    """One run in a ranking. `[lower, upper]` bounds its own mean, at level 1 - 2 alpha.

    `top` is true for the best run and for every run that cannot be told from it.
    """

    name: str
    rank: int
    mean: float
    lower: float | None
    upper: float | None
    top: bool
    holes: Holes


class RankedPair(Estimate, frozen=True, kw_only=True):
    """Two runs of a ranking: `ahead` is the candidate and `behind` the baseline.

    The interval and `p` are those of a single comparison. `p_holm` is two-sided, corrected for
    the number of pairs, and does not rest on holes; `distinct` says that it is under alpha.
    """

    ahead: str
    behind: str
    p_holm: float
    distinct: bool


class Ranking(Struct, frozen=True, kw_only=True):
    """Many runs on the same cases, best first: heldout-ranking/v1."""

    schema: Literal["heldout-ranking/v1"] = "heldout-ranking/v1"
    id: str
    split: Literal["all", "optimize", "heldout"]
    reasons: tuple[Note, ...]
    warnings: tuple[Note, ...] = ()
    metric: str
    rate: bool
    lower_is_better: bool
    n: int
    clusters: int | None
    alpha: float
    runs: tuple[Standing, ...]
    pairs: tuple[RankedPair, ...]
    resampling: Resampling | None = None
    grader: Grader | None = None
    selection: dict[str, int] = {}
    holdout_digest: str | None = None
    policy: dict[str, Any]
    evaluator: Evaluator
