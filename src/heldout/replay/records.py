"""The six kinds of input record. A field that no result depends on, and whose inner form is the
producer's own business, is `Any`: it must be present or absent as stated, and may hold anything.
"""

import codecs
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from heldout.core import options
from heldout.core.findings import Refusal
from heldout.readers import jsontext
from heldout.readers.content import unreadable

_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?Z"
_FEWEST_WORDS = 4


def _whole(pattern: str) -> Meta:
    return Meta(pattern=rf"^{pattern}\Z")


def _length(least: int, most: int) -> Meta:
    return Meta(min_length=least, max_length=most)


Slug = Annotated[str, _whole("[a-z0-9][a-z0-9._-]{0,79}")]
Ref = Annotated[str, _whole(r"[a-z][a-z0-9-]{0,31}:\S{1,480}")]
CaseId = Annotated[str, _whole("case_[A-Za-z0-9_-]{6,64}")]
ExperienceId = Annotated[str, _whole("exp_[A-Za-z0-9_-]{6,64}")]
CandidateId = Annotated[str, _whole("lc_[A-Za-z0-9_-]{6,64}")]
GenomeId = Annotated[str, _whole("gen_[A-Za-z0-9_-]{6,64}")]
Key = Annotated[str, _length(1, 400)]
Keys = Annotated[list[Key], _length(1, 256)]
Model = Annotated[str, _length(0, 80)]
Session = Annotated[str, _length(1, 120)]
Share = Annotated[float, Meta(ge=0, le=1)]
# These formats count 2.0 as an integer.
Count = Annotated[float, Meta(ge=0, multiple_of=1)]
Positive = Annotated[float, Meta(ge=1, multiple_of=1)]
Runtime = Literal["claude", "codex", "muse", "grok", "local", "owner", "tool"]
Variant = Literal["baseline", "candidate"]

# Each kind of oracle, with the parameters that it needs: at least one from each group.
_NEEDS = {
    "exact": [["expected"]],
    "contains_all": [["needles"]],
    "contains_none": [["needles"]],
    "regex": [["pattern"]],
    "abstain": [["expected_abstain"]],
    "numeric": [["at_least", "at_most"]],
    "set_match": [["expected_items", "forbidden_items"]],
    "ranked_recall": [["expected_items"], ["k"]],
    "procedure": [],
    "judge": [],
}


def instant(text: object, name: str) -> datetime:
    """Return the moment that a time names. Raises ValueError, which msgspec gives a place."""
    try:
        if isinstance(text, str) and re.fullmatch(_TIME, text):
            return datetime.fromisoformat(text)
    except ValueError:
        pass
    raise ValueError(f"{name} is not a real time in the form 2026-03-15T09:30:00Z")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _require_distinct(values: list[str] | UnsetType, name: str) -> None:
    _require(values is UNSET or len(set(values)) == len(values), f"{name} repeats an entry")


class _Closed(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Record(_Closed, kw_only=True):
    SCHEMA: ClassVar[str]
    schema: str
    ext: dict[Slug, dict[str, Any]] | UnsetType = UNSET


class _Dated(Record, kw_only=True):
    at: str

    def __post_init__(self) -> None:
        _ = self.instant

    @property
    def instant(self) -> datetime:
        return instant(self.at, "at")


class Producer(_Closed, kw_only=True):
    lane: Slug
    runtime: Runtime
    model: Model | None
    session: Session


class EvaluatorRecord(_Closed, kw_only=True):
    """Who gave labels. The kinds `self` and `oracle` may not."""

    kind: Literal["owner", "independent_model", "llm_judge", "self", "oracle"]
    runtime: Runtime
    session: Session
    model: Model | None = None

    def __post_init__(self) -> None:
        _require(self.kind not in ("self", "oracle"), f"labels cannot be of kind {self.kind}")


class OracleRecord(_Closed, kw_only=True):
    """The form of an oracle, checked on every case. What it means is up to `heldout.oracles`."""

    kind: str
    expected: Annotated[str, _length(0, 2000)] | UnsetType = UNSET
    needles: Keys | UnsetType = UNSET
    pattern: Key | UnsetType = UNSET
    expected_abstain: bool | UnsetType = UNSET
    at_least: float | UnsetType = UNSET
    at_most: float | UnsetType = UNSET
    expected_items: Keys | UnsetType = UNSET
    forbidden_items: Keys | UnsetType = UNSET
    min_recall: Share | UnsetType = UNSET
    min_precision: Share | UnsetType = UNSET
    k: Positive | UnsetType = UNSET
    max_turns: Positive | UnsetType = UNSET
    require_recovery: bool | UnsetType = UNSET

    def __post_init__(self) -> None:
        _require(self.kind in _NEEDS, f"the kind is none of {', '.join(_NEEDS)}")
        for group in _NEEDS[self.kind]:
            given = any(getattr(self, name) is not UNSET for name in group)
            _require(given, f"the {self.kind} oracle needs {' or '.join(group)}")
        for name in ("needles", "expected_items", "forbidden_items"):
            _require_distinct(getattr(self, name), name)


class CaseRecord(Record, kw_only=True):
    SCHEMA = "eval-case/v1"
    id: CaseId
    suite: Slug
    experience: ExperienceId | None
    split_key: Key
    input_ref: Ref
    oracle: OracleRecord
    layer: Literal["extraction", "retrieval", "behavioural", "procedural", "system"]
    category: Literal[
        "static_state_recall",
        "dynamic_state_tracking",
        "workflow_knowledge",
        "environment_gotchas",
        "false_premise",
        "task",
    ]


class OutputRecord(_Closed, kw_only=True):
    text: Annotated[str, _length(0, 20_000)] | UnsetType = UNSET
    items: Annotated[list[Annotated[str, _length(0, 400)]], _length(0, 256)] | UnsetType = UNSET
    value: float | UnsetType = UNSET
    abstained: bool | UnsetType = UNSET
    completed: bool | UnsetType = UNSET
    recovered: bool | None = None
    turns: Count | UnsetType = UNSET
    tokens: Count | UnsetType = UNSET
    seconds: Annotated[float, Meta(ge=0)] | UnsetType = UNSET
    error: Annotated[str, _length(1, 280)] | UnsetType = UNSET


class Outputs(_Dated, kw_only=True):
    """Each of `outputs` is checked as an `Output` on its own, so that a refusal names its case."""

    SCHEMA = "eval-outputs/v1"
    producer: Producer
    suite: Slug
    variant: Variant
    variant_ref: Ref
    outputs: dict[CaseId, dict[str, Any]]


class LabelsRecord(_Dated, kw_only=True):
    SCHEMA = "eval-labels/v1"
    suite: Slug
    variant: Variant
    evaluator: EvaluatorRecord
    labels: dict[CaseId, Literal["pass", "fail"]]


class Candidate(_Dated, kw_only=True):
    SCHEMA = "learning-candidate/v1"
    id: CandidateId
    producer: Producer
    evidence: Annotated[list[ExperienceId], _length(1, 256)]
    genome: GenomeId | None = None
    kind: str
    trigger: Any
    claim: str
    future_decision: str
    scope: Any
    destination: Any
    promotion_class: Annotated[str, _whole("P[0-8]")]
    valid_from: str
    valid_until: str | None = None
    confidence: Any = None
    context: Any = None
    protected: Any = None
    consequential: Any = None
    supersedes: Any = None
    contradicts: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_distinct(self.evidence, "evidence")
        decision, claim = (
            re.findall(r"\w+", text.casefold()) for text in (self.future_decision, self.claim)
        )
        _require(len(decision) >= _FEWEST_WORDS, "future_decision has fewer than four words")
        _require(decision != claim, "future_decision only repeats the claim")
        _require(
            (self.destination is None) == (self.kind == "episodic"),
            "destination must be null if, and only if, the kind is episodic",
        )
        start = instant(self.valid_from, "valid_from")
        if self.valid_until is not None:
            end = instant(self.valid_until, "valid_until")
            _require(end > start, "valid_until is not after valid_from")
        for name in ("supersedes", "contradicts"):
            others = getattr(self, name)
            named = others if isinstance(others, list) else [others]
            _require(self.id not in named, f"the candidate {name} itself")


class TrainingEvidence(_Closed, kw_only=True):
    experiences: Annotated[list[ExperienceId], _length(1, 4096)]
    ledger: Any = None


class Genome(_Dated, kw_only=True):
    SCHEMA = "candidate-genome/v1"
    id: GenomeId
    producer: Producer
    candidates: Annotated[list[CandidateId], _length(1, 64)]
    training_evidence: TrainingEvidence
    parent: Any
    parent_genome: GenomeId | None
    changes: Any
    evaluation: Any = None
    objectives: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_distinct(self.candidates, "candidates")
        _require_distinct(self.training_evidence.experiences, "training_evidence.experiences")
        _require(self.parent_genome != self.id, "the genome is its own parent_genome")


class SourceRecord(_Closed, kw_only=True):
    kind: Slug
    key: Key
    account: Annotated[str, _length(1, 64)] | UnsetType = UNSET

    @property
    def name(self) -> str:
        return f"{self.kind}|{self.key}"


class OutcomeRecord(_Closed, kw_only=True):
    immediate: Any
    matured: Any
    regression: Any


class Experience(_Dated, kw_only=True):
    SCHEMA = "estate-experience/v1"
    id: ExperienceId
    observed_at: str
    source: SourceRecord
    split_key: Key | UnsetType = UNSET
    variant: Ref | UnsetType = UNSET
    producer: Producer
    repo: Any
    task_kind: Any
    outcome: OutcomeRecord
    started_at: str | None = None
    recipe: Any = None
    base_sha: Any = None
    result_sha: Any = None
    trajectory_ref: Any = None
    joins: Any = None
    feedback: Any = None
    failure_keys: Any = None
    memory_used: Any = None
    skills_used: Any = None
    cost: Any = None

    def __post_init__(self) -> None:
        derived = "exp_" + hashlib.sha256(self.source.name.encode()).hexdigest()[:16]
        _require(self.id == derived, f"the id does not follow from the source, as {derived} does")
        _require(self.instant <= self.observed, "at is after observed_at")
        if self.started_at is not None:
            _require(
                instant(self.started_at, "started_at") <= self.instant, "started_at is after at"
            )
        _require(
            self.outcome.matured is None or self.outcome.immediate == "merged",
            "only an outcome that was merged can have matured",
        )

    @property
    def observed(self) -> datetime:
        return instant(self.observed_at, "observed_at")

    @property
    def key(self) -> str:
        """What decides the side of every case built from this experience."""
        return self.source.name if self.split_key is UNSET else self.split_key


MOST_BYTES = 64 << 20

_SURROGATE = re.compile("[\ud800-\udfff]")

R = TypeVar("R", bound=Record)
T = TypeVar("T")


@dataclass(frozen=True)
class Read(Generic[R]):
    """A record. Ids and the clone rule use `raw`, in which 1 and 1.0 still differ."""

    record: R
    raw: dict[str, Any]
    where: str


def canonical(value: Any) -> str:
    """Return JSON text that does not depend on the order of keys."""
    return json.dumps(value, sort_keys=True)


def read_all(paths: Iterable[str], kind: type[R]) -> list[Read[R]]:
    return [_validate(value, kind, where) for path in paths for value, where in _values(path)]


def read_one(path: str, kind: type[R]) -> Read[R]:
    found = read_all([path], kind)
    if len(found) != 1:
        raise Refusal.of("replay_record_count", path, found=len(found), schema=kind.SCHEMA)
    return found[0]


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise unreadable(error, path) from None
    if len(content) > MOST_BYTES:
        raise Refusal.of("too_large.record", path)
    return content.removeprefix(codecs.BOM_UTF8)


def _values(path: str) -> Iterator[tuple[Any, str]]:
    content = _content(path)
    if path.endswith(".jsonl"):
        for number, line in enumerate(content.splitlines(), 1):
            if line.strip():
                yield jsontext.parse_finite(line, path, number), f"{path} line {number}"
    elif isinstance(document := jsontext.parse_finite(content, path), list):
        for number, value in enumerate(document, 1):
            yield value, f"{path} record {number}"
    else:
        yield document, path


def _validate(value: Any, kind: type[R], where: str) -> Read[R]:
    if _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        raise Refusal.of("bad_json.surrogate", where)
    schema = value.get("schema") if isinstance(value, dict) else None
    if schema != kind.SCHEMA:
        key = "replay_wrong_schema.none" if schema is None else "replay_wrong_schema"
        raise Refusal.of(key, where, schema=kind.SCHEMA, found=schema)
    record = _convert(value, kind, kind.SCHEMA, where)
    if isinstance(record, Outputs):
        for case, output in record.outputs.items():
            _convert(output, OutputRecord, f"output for {case}", where)
    return Read(record, value, where)


def _convert(value: Any, kind: type[T], name: str, where: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = options.explain(error)[:400]
        raise Refusal.of("replay_invalid_record", where, name=name, problem=problem) from None
