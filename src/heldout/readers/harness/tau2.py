"""tau2-bench's results: one file, or a results.json beside a folder of simulations."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field, structs

from heldout.core.findings import Finding
from heldout.core.wording import quoted
from heldout.readers import cells
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

_NAME = "tau2-bench"
_REWARD = "reward_info.reward"
_LEFT_OUT = "infrastructure_error"
_NOT_THE_AGENT = (_LEFT_OUT, "user_error", "unexpected_error")


class _Party(Struct):
    llm: str | None = None


class _Environment(Struct):
    domain_name: str | None = None


class _Info(Struct):
    num_trials: support.Repeats | None = None
    agent_info: _Party = field(default_factory=_Party)
    user_info: _Party = field(default_factory=_Party)
    environment_info: _Environment = field(default_factory=_Environment)


class _Action(Struct):
    name: str | None = None
    arguments: Any = None
    compare_args: list[str] | None = None


class _Assertion(Struct):
    env_type: str | None = None
    func_name: str | None = None
    arguments: Any = None
    assert_value: bool = True


class _Criteria(Struct):
    actions: list[_Action] | None = None
    communicate_info: list[Any] | None = None
    nl_assertions: list[Any] | None = None
    env_assertions: list[_Assertion] | None = None
    reward_basis: list[str] = field(default_factory=lambda: ["DB", "COMMUNICATE"])


class _Scenario(Struct):
    instructions: Any = None


class _Task(Struct):
    id: str | int
    user_scenario: _Scenario | None = None
    evaluation_criteria: _Criteria | None = None


class _Reward(Struct):
    reward: float | None = None


class _Message(Struct):
    role: Any = None
    raw_data: Any = None


class _Simulation(Struct):
    task_id: str | int
    trial: int | None = None
    reward_info: _Reward | None = None
    reward: float | None = None  # In the index of a folder of simulations.
    termination_reason: str | None = None
    agent_cost: float | None = None
    duration: float | None = None
    messages: list[_Message] | None = None

    @property
    def has_cut_reply(self) -> bool:
        """A message keeps the provider's whole response or, in older versions, its one choice."""
        raw = (m.raw_data for m in self.messages or () if m.role == "assistant")
        choices = (support.first(r.get("choices")) or r for r in raw if isinstance(r, dict))
        return any(isinstance(c, dict) and c.get("finish_reason") == "length" for c in choices)

    @property
    def score(self) -> float | None:
        return self.reward_info.reward if self.reward_info else self.reward


class _Results(Struct):
    info: _Info
    tasks: list[_Task] = []
    simulations: list[_Simulation] = []
    simulation_index: list[_Simulation] | None = None


def _record(simulation: _Simulation, task: _Task | None) -> Record:
    reward, ending = simulation.score, simulation.termination_reason
    if ending == _LEFT_OUT or (ending in _NOT_THE_AGENT and not reward):
        reward = None
    scenario = task.user_scenario if task else None
    return {
        "id": str(simulation.task_id),
        "task_id": str(simulation.task_id),
        "trial": simulation.trial,
        "input": cells.text_of(scenario.instructions) if scenario else None,
        _REWARD: reward,
        "success": None if reward is None else abs(reward - 1) <= 1e-6,
        "cost": simulation.agent_cost,
        "seconds": simulation.duration,
        "agent_cost": simulation.agent_cost,
        "duration": simulation.duration,
        support.CUT_OFF: ending == "context_window_exceeded" or simulation.has_cut_reply,
    }


def _versions(name: str, criteria: _Criteria) -> Iterator[tuple[str, str]]:
    """Yield what a task demands, without the fields that come and go between releases."""
    actions, basis = criteria.actions or [], sorted(criteria.reward_basis)
    calls = [[action.name, action.arguments] for action in actions]
    compared = [action.compare_args for action in actions if "ACTION" in basis]
    assertions = [structs.astuple(each) for each in criteria.env_assertions or ()]
    for what, demands in (
        ("task", [calls, criteria.communicate_info or [], criteria.nl_assertions or []]),
        ("the reward of task", [basis, compared, assertions]),
    ):
        text = re.sub(r'"|\.0\b', "", cells.text_of(demands) or "")  # 1.0 is 1.
        yield f"{what} {name}", support.digest(text)


def _is_results(file: Source) -> bool:
    run = support.document_with(file, b'"info"')
    return support.has(run, "info") and (
        support.has(run["info"], "agent_info", "user_info")
        or support.has(support.first(run.get("simulations")), "task_id", "reward_info")
    )


def detect(source: Source) -> bool:
    return bool(support.find_files(source, _is_results, "results.json"))


def read(source: Source) -> Table:
    file = support.find_files(source, _is_results, "results.json")[0]
    run = support.convert(file.document, _Results, _NAME, file.name)
    simulations = run.simulations or run.simulation_index or []
    if not run.simulations and (paths := sorted(file.path.parent.glob("simulations/*.json"))):
        simulations = [support.read_json(source, path, _Simulation, _NAME) for path in paths]
    tasks = {str(task.id): task for task in run.tasks}
    rows = [_record(each, tasks.get(str(each.task_id))) for each in simulations]
    counted = [each for each in simulations if each.termination_reason != _LEFT_OUT]
    domain, customer = run.info.environment_info.domain_name, run.info.user_info.llm
    versions = {
        what: version
        for name, task in tasks.items()
        if task.evaluation_criteria
        for what, version in _versions(name, task.evaluation_criteria)
    }
    short = len(counted) < len(tasks) * (run.info.num_trials or 1)
    return support.build(
        source,
        _NAME,
        enumerate(rows, 1),
        unit="simulation",
        metrics={"reward": _REWARD, "success": "success"},
        default_metric="reward",
        headline=support.means({"reward": each.score} for each in counted),
        model=run.info.agent_info.llm,
        graders={"": f"the customer played by {quoted(customer, 200)}"} if customer else {},
        tasks=versions | ({"domain": domain} if domain else {}),
        planned=list(tasks),
        trials=run.info.num_trials,
        aggregate="mean",
        notes=[Finding("tau2.left_out")] if short else (),
    )
