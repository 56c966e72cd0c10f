"""A sample of an Inspect log as a row."""

from typing import Any

from msgspec import Struct

from heldout.readers import columns
from heldout.readers.harness import support
from heldout.readers.source import ReadOptions
from heldout.readers.table import Record

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHMENT = "attachment://"


class _Score(Struct):
    value: Any = None
    answer: Any = None
    explanation: Any = None


class _Message(Struct):
    role: Any = None
    content: Any = None


class _Choice(Struct):
    message: _Message


class _Output(Struct):
    completion: str | None = None
    choices: list[_Choice] = []


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int | None = None
    total_cost: float | None = None


class _Error(Struct):
    message: str = ""


class _Event(Struct):
    event: Any = None
    type: Any = None
    name: Any = None
    model: Any = None


class Sample(Struct):
    id: str | int
    epoch: int = 1
    input: str | list[_Message] = ""
    target: str | list[str] = ""
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    score: _Score | None = None  # Logs of version 1.
    metadata: dict[str, Any] | None = None
    error: _Error | None = None
    model_usage: dict[str, _Usage] = {}
    total_time: float | None = None
    attachments: dict[str, str] = {}
    choices: Any = None
    events: list[_Event] | None = None
    invalidation: Any = None


def _content(content: Any, sample: Sample) -> str:
    """A message's text. Inspect may have moved it to the sample's attachments."""
    if isinstance(content, list):
        parts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(_content(part, sample) for part in parts if isinstance(part, str))
    text = str(content or "")
    if text.startswith(_ATTACHMENT):
        return sample.attachments.get(text.removeprefix(_ATTACHMENT), text)
    return text


def _value(value: Any) -> Any:
    """Inspect's letter grades as numbers. Other text is left to be parsed or refused later."""
    if isinstance(value, str):
        return _GRADES.get(value, value)
    return float(value) if isinstance(value, int) and abs(value) < 2**53 else value


def _scores(sample: Sample) -> Record:
    scores: Record = {}
    for scorer, score in (
        sample.scores or ({"score": sample.score} if sample.score else {})
    ).items():
        if isinstance(score.value, dict):
            scores |= {f"{scorer}/{key}": _value(value) for key, value in score.value.items()}
        else:
            # Older versions score a judge's reply that holds no grade as incorrect.
            ungraded = str(score.explanation).startswith("Grade not found in model output")
            scores[support.score_name(scorer)] = None if ungraded else _value(score.value)
    return dict.fromkeys(scores) if sample.invalidation else scores


def _judges(sample: Sample) -> dict[str, str]:
    """The models that each scorer called. A scorer's own code may choose them."""
    called: dict[str, set[str]] = {}
    scorer = None
    for event in sample.events or ():
        if event.event in ("span_begin", "step") and event.type == "scorer":
            scorer = support.score_name(str(event.name))
        elif event.event == "model" and scorer:
            called.setdefault(scorer, set()).add(str(event.model))
    return {scorer: ", ".join(sorted(models)) for scorer, models in called.items()}


def _answer(sample: Sample, metric: str | None) -> str | None:
    """What the metric's scorer took for the answer. Other scorers may have taken another."""
    scores = sample.scores or {}
    own = [scores[metric]] if metric in scores else scores.values()
    answers = {score.answer for score in own if isinstance(score.answer, str)}
    return answers.pop() if len(answers) == 1 else None


def _shown(sample: Sample, metric: str | None) -> Record:
    messages = [] if isinstance(sample.input, str) else sample.input
    shown = {
        "messages": [{"role": m.role, "content": _content(m.content, sample)} for m in messages],
        "choices": sample.choices,
        "answer": _answer(sample, metric),
    }
    return {key: value for key, value in shown.items() if value}


def record(sample: Sample, options: ReadOptions, *, score_on_error: bool) -> Record:
    output = sample.output or _Output()
    reply = output.completion
    if not reply and output.choices:
        reply = output.choices[0].message.content
    usage = sample.model_usage.values()
    costs = [used.total_cost for used in usage if used.total_cost is not None]
    tokens = [used.total_tokens or used.input_tokens + used.output_tokens for used in usage]
    given = [sample.input] if isinstance(sample.input, str) else [m.content for m in sample.input]
    scores = _scores(sample)
    # Full marks in spite of an error were earned. Any lower score may be the error's doing.
    survived = score_on_error and bool(scores) and all(score == 1 for score in scores.values())
    hidden = {
        columns.GRADER: support.by_metric(_judges(sample)),
        columns.SHOWN: options.keep_text and _shown(sample, options.metric),
    }
    return {name: cell for name, cell in hidden.items() if cell} | {
        "id": str(sample.id),
        "trial": sample.epoch,
        "input": "\n".join(_content(part, sample) for part in given),
        "expected": sample.target or None,
        "text": None if reply is None else _content(reply, sample),
        "error": f"error: {sample.error.message}" if sample.error and not survived else None,
        "tokens": sum(tokens) if tokens else None,
        "cost": sum(costs) if costs and len(costs) == len(tokens) else None,
        "seconds": sample.total_time,
        "scores": scores,
        "metadata": sample.metadata or {},
    }
