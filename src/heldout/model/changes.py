"""The cases that a report lists."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["scored", "error", "absent", "ungraded"]
Direction = Literal["win", "loss", "tie"]


class Trial(Struct, frozen=True, omit_defaults=True):
    """One try at a case. `answer` is what was taken from the output to be graded; "" is nothing."""

    outcome: Outcome
    score: float | None = None
    trial: str | None = None
    output: str | None = None
    answer: str | None = None


class Message(Struct, frozen=True):
    role: str
    text: str


class Document(Struct, frozen=True):
    """A document's rank in each arm, from 1, and its grade. Null is not retrieved, or unjudged."""

    id: str
    baseline: int | None
    candidate: int | None
    grade: float | None


class Detail(Struct, frozen=True, omit_defaults=True):
    """What explains a case beyond its plain texts.

    `messages` is the input, if that is a conversation. `candidate_input` is there if the arms were
    given different inputs. An arm's trials come worst first. `documents` are those that moved
    within the first `depth` ranks. `left_out` counts what each list was too long to hold.
    """

    messages: tuple[Message, ...] = ()
    choices: tuple[str, ...] = ()
    candidate_input: str | None = None
    baseline: tuple[Trial, ...] = ()
    candidate: tuple[Trial, ...] = ()
    documents: tuple[Document, ...] | None = None
    depth: int | None = None
    left_out: dict[str, int] = {}


class Change(Struct, frozen=True, omit_defaults=True):
    """A listed case. The texts and `detail` are present only on request.

    In `changes` it is a win or a loss, and has both scores. `guards` has its baseline and candidate
    values on each guard that did not pass and on which it got worse.
    """

    id: str
    direction: Direction
    baseline: float | None
    candidate: float | None
    baseline_outcome: Outcome
    candidate_outcome: Outcome
    fields: dict[str, str] = {}
    input: str | None = None
    expected: str | None = None
    baseline_output: str | None = None
    candidate_output: str | None = None
    guards: dict[str, tuple[float, float]] = {}
    detail: Detail | None = None
