"""heldout.toml, the pre-registration."""

import hashlib
import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from heldout.core import wording
from heldout.core.findings import Refusal
from heldout.core.options import USAGE, Files, Reading
from heldout.core.policy import Policy
from heldout.core.split import HELD_OUT_FRAC, HELD_OUT_SEED
from heldout.core.wording import quoted
from heldout.holdout import lasting
from heldout.holdout.generalization import ROLLBACK, SHIP
from heldout.holdout.roots import PLAN
from heldout.readers import cells, encoding

if TYPE_CHECKING:
    from heldout.runner.command import Command


_FILE_KEYS = frozenset(field.name for field in fields(Files))
_OF_THE_CANDIDATE = (
    "hypothesis",
    "expected_failures",
    "expected_lift",
    "conflict_of_interest",
    "run",
)
_Name = Annotated[str, Meta(min_length=1)]
_Names = _Name | tuple[_Name, ...]
_Similarity = Annotated[float, Meta(gt=0, le=1)]
_Ratio = Annotated[float, Meta(ge=0, le=100)]


def several(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else given


class _Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class SplitRule(_Table, frozen=True):
    fraction: Annotated[float, Meta(gt=0, lt=1)] = HELD_OUT_FRAC
    seed: Annotated[int, Meta(ge=0)] = HELD_OUT_SEED
    group: _Names = ()
    stratify: _Names = ()
    near_copies: bool | _Similarity = False


class LiftRule(_Table, frozen=True):
    ship: _Ratio = SHIP
    rollback: _Ratio = ROLLBACK


class LeakRule(_Table, frozen=True):
    against: _Names = ()
    field: _Name | None = None
    threshold: _Similarity | None = None


class Sharing(_Table, frozen=True):
    remote: str = "origin"
    branch: str = "heldout-ledger"


class Commands(_Table, frozen=True):
    baseline: _Name
    candidate: _Name
    timeout: Annotated[float, Meta(gt=0, lt=1e9)] | None = None

    def parsed(self) -> list["Command"]:
        from heldout.runner.command import Command

        return [Command.parse(getattr(self, role), role) for role in ("baseline", "candidate")]


class Plan(_Table, frozen=True):
    """What was decided before any held-out result was seen. Paths start at the plan's folder."""

    cycle: _Name
    cases: _Name
    looks: Annotated[int, Meta(ge=1, le=10**6)] = 1
    lasting: bool = False
    reuse_exposed: bool = False
    hypothesis: str | None = None
    expected_failures: str | tuple[str, ...] = ()
    expected_lift: Annotated[float, Meta(gt=-1e100, lt=1e100)] | None = None
    conflict_of_interest: _Name | None = None
    concentrated_gain: Literal["warn", "hold"] = "warn"
    input_fields: _Names = ()
    split: SplitRule = SplitRule()
    gate: dict[str, Any] = {}
    generalization: LiftRule | None = None
    leaks: LeakRule = LeakRule()
    ledger: Sharing | None = None
    run: Commands | None = None

    @property
    def policy(self) -> Policy:
        """The policy as written, with the alpha of the whole cycle."""
        options = {k: v for k, v in self.gate.items() if k not in _FILE_KEYS}
        return Policy.of({"gate" if k == "name" else k: v for k, v in options.items()})

    @property
    def most_looks(self) -> int:
        return lasting.most_looks(self.policy.alpha) if self.lasting else self.looks

    def look_policy(self, used: int = 0, *, closing: bool = False) -> Policy:
        """The policy of the look after `used` others."""
        policy = self.policy
        if self.lasting:
            return replace(lasting.policy_of(policy, used + 1, closing=closing), split="heldout")
        # A tripwire passes unless a drop is shown, so a smaller alpha would loosen it.
        shares = 1 if policy.rule.test == "tripwire" else self.looks
        return replace(policy, alpha=policy.alpha / shares, split="heldout")

    def may_become(self, other: "Plan") -> bool:
        """Between lasting looks the candidate changes, and so may what is said of it."""
        return self.lasting and all(
            getattr(self, key) == getattr(other, key)
            for key in self.__struct_fields__
            if key not in _OF_THE_CANDIDATE
        )

    @property
    def reading(self) -> Reading:
        return self.files(Path()).into(Reading)

    def files(self, root: Path) -> Files:
        named = Files.of({k: v for k, v in self.gate.items() if k in _FILE_KEYS})
        if "" in (named.id_field, *named.paths):
            raise Refusal.of("bad_plan.blank")
        return replace(
            named,
            cases=str(root / self.cases),
            labels=tuple(str(root / path) for path in named.labels),
            trusted=named.trusted and str(root / named.trusted),
            trained_on=named.trained_on and str(root / named.trained_on),
        )

    def stated(self) -> dict[str, Any]:
        """The plan as JSON, without comments, layout or defaults."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.stated(), sort_keys=True).encode()).hexdigest()


def read(path: Path) -> Plan:
    if not path.is_file():
        raise Refusal.of("no_plan.file", str(path))
    return parse(encoding.read_text(path), str(path))


def parse(text: str, where: str) -> Plan:
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal.of("bad_plan.toml", where, error=error) from None
    try:
        plan = msgspec.convert(content, Plan)
        _check(plan)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace("Object", "the plan", 1)
        problem = problem.replace("field `", "key `").replace("missing required", "lacks the")
        raise Refusal.of(
            "bad_plan", where, problem=problem, value=f"Correct it. {_keys(problem)}".strip()
        ) from None
    except Refusal as refusal:
        raise _with_keys(refusal.within("in_table", where, table="gate")) from None
    try:
        _ = plan.run and plan.run.parsed()
    except Refusal as refusal:
        raise refusal.within("in_table", where, table="run") from None
    return plan


def _keys(problem: str) -> str:
    if "unknown key" not in problem:
        return ""
    tables = {
        "split": SplitRule,
        "generalization": LiftRule,
        "leaks": LeakRule,
        "ledger": Sharing,
        "run": Commands,
    }
    table = next((kind for name, kind in tables.items() if problem.endswith(f"at `{name}`")), Plan)
    return f"The keys there are {', '.join(table.__struct_fields__)}."


def _check(plan: Plan) -> None:
    if misplaced := sorted({"gate", "cases"} & set(plan.gate)):
        raise Refusal.of("bad_plan.key", misplaced=misplaced)
    if plan.lasting:
        if plan.looks != 1:
            raise msgspec.ValidationError("lasting takes the place of looks, so give only one")
        lasting.require_valid(plan.policy, corrected=plan.files(Path()).trusted is not None)
    policy, _ = plan.policy, (plan.look_policy(), plan.reading)
    if plan.concentrated_gain == "hold" and not (policy.cluster or policy.slice_fields):
        raise Refusal.of("bad_plan.concentrated_gain")
    if policy.shared_cases:
        raise Refusal.of("bad_plan.shared_cases")
    if plan.lasting and not policy.range and cells.normal_name(policy.metric or "") in USAGE:
        raise Refusal.of("not_for_lasting.range", metric=policy.metric)
    if policy.split not in (None, "heldout"):
        raise Refusal.of("bad_plan.split")
    if rule := plan.generalization:
        if not policy.rule.shows_gain:
            raise Refusal.of("bad_plan.generalization", gate=policy.gate)
        if rule.rollback > rule.ship:
            raise msgspec.ValidationError("under [generalization], rollback is above ship")


@contextmanager
def flags_as_keys() -> Iterator[None]:
    """For commands whose only policy is the plan: say where a flag that a remedy names goes."""
    try:
        yield
    except Refusal as refusal:
        if _gate_keys().isdisjoint(option for option, _ in refusal.finding.fixes):
            raise
        raise _with_keys(refusal.within("in_plan", refusal.where, plan=PLAN)) from None


def _gate_keys() -> set[str]:
    return {*(field.name for field in fields(Policy)), *_FILE_KEYS} - {"cases"}


def _with_keys(refusal: Refusal) -> Refusal:
    """Return the refusal with each option of the policy written as a key under [gate]."""
    outside, keys = wording.current_spelling(), _gate_keys()

    def spell(option: str, value: wording.Value) -> str:
        if option not in keys:
            return outside(option, value)
        return wording.as_key("name" if option == "gate" else option, value)

    refusal.spelling = spell
    return refusal


def changes(old: Plan, new: Plan) -> list[str]:
    """Each key that differs, with both values."""
    before, after = dict(_flat(old.stated())), dict(_flat(new.stated()))
    return [
        f"{key} was {before.get(key, 'not set')} and is {after.get(key, 'not set')}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        elif value == {}:  # An empty [generalization] or [ledger] switches its rule on.
            if key != "split":
                yield f"[{prefix}{key}]", "there"
        else:
            yield prefix + key, quoted(value) if isinstance(value, str) else json.dumps(value)[:80]


def renamed(path: Path, name: str) -> str:
    """The plan's text with another cycle name, and its comments as they were."""
    import tomlkit

    read(path)  # A faulty plan is refused in our words.
    document = tomlkit.parse(encoding.read_text(path))
    document["cycle"] = name
    return document.as_string()
