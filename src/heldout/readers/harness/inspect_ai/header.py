"""What an Inspect log says of its whole run: the plan, the graders and its own figures."""

import re
from collections import Counter
from typing import Any

from msgspec import Struct

from heldout.readers.harness import support

_WITHOUT_JUDGE = re.compile(r"(match|includes|exact|f1|pattern|answer|choice|math)\d*")
_JUDGING_ROLE = re.compile(r"grad|judg|scor|eval", re.IGNORECASE)
_DEFAULTS = {"partial_credit": False, "include_history": False}
_VITALS = "9140d8a2"  # The commit of Inspect that every log of R's vitals claims.


class _Dataset(Struct):
    samples: int | None = None
    sample_ids: list[str | int] | None = None


class _Config(Struct):
    epochs: int | None = None
    epochs_reducer: list[str] | None = None
    score_on_error: bool | None = None


class _Scorer(Struct):
    name: str
    options: Any = None


class _Eval(Struct):
    dataset: _Dataset
    config: _Config
    task: str = ""
    task_id: str = ""
    task_version: Any = None
    created: str = ""
    model: str | None = None
    model_roles: dict[str, Any] | None = None
    revision: dict[str, Any] | None = None
    packages: dict[str, Any] | None = None
    scorers: list[_Scorer] | None = None


class _Metric(Struct):
    value: Any = None


class _Result(Struct):
    name: str
    scorer: str = ""
    params: Any = None
    metrics: dict[str, _Metric] = {}


class _Stopping(Struct):
    early_stops: list[Any] = []


class _Results(Struct):
    scores: list[_Result] = []
    early_stopping: _Stopping | None = None


class Header(Struct):
    eval: _Eval
    status: str = "started"
    results: _Results | None = None

    @property
    def stopped_early(self) -> int:
        stopping = self.results and self.results.early_stopping
        return len(stopping.early_stops) if stopping else 0

    @property
    def is_vitals(self) -> bool:
        spec = self.eval
        return (spec.revision or {}).get("commit") == _VITALS or "vitals" in (spec.packages or {})

    @property
    def aggregate(self) -> str:
        named = " and ".join(self.eval.config.epochs_reducer or ["mean"])
        if match := re.fullmatch(r"pass_(at|k)_([1-9]\d{0,5})", named):
            return f"pass{'@' if match[1] == 'at' else '^'}{match[2]}"
        return {"max": "any", "at_least_1": "any"}.get(named, named)

    def headline(self) -> dict[str, float]:
        """By SCORER, and by KEY and SCORER/KEY for a scorer that gives dicts."""
        found = {}
        for result in self.results.scores if self.results else ():
            value = (
                result.metrics.get("accuracy") or result.metrics.get("mean") or _Metric()
            ).value
            if isinstance(value, int | float) and abs(value) < 1e100:
                scale = 100 if self.is_vitals and "accuracy" in result.metrics else 1
                for name in (support.score_name(result.name), f"{result.scorer}/{result.name}"):
                    found[name] = value / scale
        return found

    def graders(self) -> dict[str, str]:
        """Each scorer's options, with the judge that it would have asked for."""
        options, seen = {}, Counter[str]()
        for scorer in self.eval.scorers or ():
            name = scorer.name.rpartition("/")[2]
            options[f"{name}{seen[name] or ''}"] = scorer.options  # As Inspect numbers copies.
            seen[name] += 1
        for result in self.results.scores if self.results else ():
            if result.params is not None:  # These follow a later `inspect score`.
                options[result.scorer or result.name] = result.params
        return {
            support.score_name(name): support.described(self._settings(name, given))
            for name, given in options.items()
        }

    def _settings(self, scorer: str, given: Any) -> dict[str, Any]:
        options = dict(given) if isinstance(given, dict) else {}
        roles = self.eval.model_roles or {}
        if scorer.startswith("model_graded_") and not self.is_vitals:
            role = options.pop("model_role", "grader")
            role = role.get("name") if isinstance(role, dict) else role
            options["model"] = options.get("model") or roles.get(str(role)) or self.eval.model
            options = {k: v for k, v in options.items() if v is not _DEFAULTS.get(k)}
        elif not _WITHOUT_JUDGE.fullmatch(scorer):
            options |= {f"{r} role": _model(roles[r]) for r in roles if _JUDGING_ROLE.search(r)}
        return options | {"model": _model(options.get("model"))}


def _model(model: Any) -> Any:
    """One spelling for a model given by name, as an object or as a role."""
    if isinstance(model, list):
        return sorted(map(_model, model), key=support.described)
    if not isinstance(model, dict):
        return model
    return {"model": model.get("model"), "config": model.get("config")}
