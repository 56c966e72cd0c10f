"""tau2-bench's results: one file, or a results.json beside a folder of simulations."""

import re
from typing import Any

from msgspec import Struct, field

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


class _Criteria(Struct):
    actions: list[_Action] | None = None
    communicate_info: list[Any] | None = None
    nl_assertions: list[Any] | None = None


class _Scenario(Struct):
    instructions: Any = None


class _Task(Struct):
    id: str | int
    user_scenario: _Scenario | None = None
    evaluation_criteria: _Criteria | None = None


class _Reward(Struct):
    reward: float | None = None


class _Simulation(Struct):
    task_id: str | int
    trial: int | None = None
    reward_info: _Reward | None = None
    reward: float | None = None  # In the index of a folder of simulations.
    termination_reason: str | None = None
    agent_cost: float | None = None
    duration: float | None = None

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
    }


def _version(criteria: _Criteria) -> str:
    """What a task demands, without the fields that come and go between releases."""
    actions = [[action.name, action.arguments] for action in criteria.actions or ()]
    demands = [actions, criteria.communicate_info or [], criteria.nl_assertions or []]
    return support.digest(re.sub(r'"|\.0\b', "", cells.text_of(demands) or ""))  # 1.0 is 1.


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
    run = support.typed(file.document, _Results, _NAME, file.name)
    simulations = run.simulations or run.simulation_index or []
    if not run.simulations and (paths := sorted(file.path.parent.glob("simulations/*.json"))):
        simulations = [support.read_json(source, path, _Simulation, _NAME) for path in paths]
    tasks = {str(task.id): task for task in run.tasks}
    rows = [_record(each, tasks.get(str(each.task_id))) for each in simulations]
    counted = [each for each in simulations if each.termination_reason != _LEFT_OUT]
    domain, customer = run.info.environment_info.domain_name, run.info.user_info.llm
    versions = {
        f"task {name}": _version(task.evaluation_criteria)
        for name, task in tasks.items()
        if task.evaluation_criteria
    }
    short = len(counted) < len(tasks) * (run.info.num_trials or 1)
    note = (
        f"some trials are missing or ended in {_LEFT_OUT}. {_NAME} leaves them out of its mean "
        "reward and pass^k; here they count as failures."
    )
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
        notes=(note,) if short else (),
    )
