"""Whether the rows that share an id are really about the same case."""

import re
from collections.abc import Iterator

import polars as pl

from heldout.engine.evidence.pairing import Pairing
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Note
from heldout.model.options import pasted
from heldout.readers.tables import cells, names

# A change may rewrite these. It has no reason to touch the others.
_PROMPTS = ("input", "prompt", "instruction")
_QUESTIONS = ("question", "query", "problem", "user_input", "question_text", "problem_statement")
# A change may rewrite a query too.
_SUBJECTS = (*(name for name in _QUESTIONS if name != "query"), "task", "sentence", "claim")
_ORDER = re.compile(f"(?i){names.POSITION}|(row_)?(idx|index)|row(_(no|num|number))?")


def check(pairing: Pairing) -> list[Note]:
    """A new prompt may change every input. An input that moved to another id is a wrong pair."""
    if "fingerprint" in pairing.cases.columns:
        return []
    tables = [arm.run.table for arm in pairing.arms]
    positional = any(t.positional or _ORDER.fullmatch(t.reading.id_field or "") for t in tables)
    notes = []
    for name, inputs in _texts(pairing, positional):
        if all(arm.one_to_one(pairing.cases.height) for arm in pairing.arms) and inputs[0].equals(
            inputs[1]
        ):
            continue
        baseline, candidate = (
            arm.rows.select("id", input=given).drop_nulls().unique()
            for arm, given in zip(pairing.arms, inputs, strict=True)
        )
        agreed = baseline.join(candidate, on=["id", "input"])
        before, after = (
            arm.join(agreed, on="id", how="anti").join(other, on="id", how="semi")
            for arm, other in ((baseline, candidate), (candidate, baseline))
        )
        known = cells.normal_name(name) in (*_PROMPTS, *_QUESTIONS)
        moved = before.filter(pl.col("input").is_in(after["input"].implode())).sort("id")
        by_text = pasted("id_field", name)
        remedy = f"Give the cases stable ids, or pair them by their text with {by_text}."
        if moved.height and (known or 2 * moved.height > before.height):
            case, text = moved.row(0)
            other = after.filter(pl.col("input") == text)["id"].min()
            raise Refusal(
                f"the runs number their cases differently: the {name} of the baseline's "
                f"{quoted(case)} is that of the candidate's {quoted(other)}",
                remedy,
            )
        if before.is_empty() or not known:
            continue
        cases = phrases.count(before["id"].n_unique(), "case")
        if positional and cells.normal_name(name) in _QUESTIONS:
            raise Refusal(
                f"the rows are paired by their order, but the {name} of {cases} differs between "
                f"the runs, first that of {quoted(before['id'].min())}",
                remedy,
            )
        message = (
            f"The {name} of {cases} differs between the runs. "
            "Unless the change itself rewrote it, these are not the same cases."
        )
        notes.append(Note("inputs_differ", message))
    return notes[:1]


def other_questions(pairing: Pairing) -> str | None:
    """The column, if any, that gives most ids another question in each run."""
    for name, texts in _texts(pairing, positional=True, only=_SUBJECTS):
        baseline, candidate = (
            arm.rows.select("id", text=text).drop_nulls().unique()
            for arm, text in zip(pairing.arms, texts, strict=True)
        )
        agreed = baseline.join(candidate, on=["id", "text"])["id"].n_unique()
        if 2 * agreed < baseline.join(candidate, on="id", how="semi")["id"].n_unique():
            return name
    return None


def _texts(
    pairing: Pairing, positional: bool, only: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[pl.Series]]]:
    """Both arms' inputs and, where only their order pairs rows, any text that tells them apart."""
    first, second = (arm.rows for arm in pairing.arms)
    for column in first.columns:
        name = cells.normal_name(names.bare(column))
        if only and name not in only:
            continue
        known = name in (*_PROMPTS, *_QUESTIONS)
        may_tell = positional and name not in names.KNOWN and not column.startswith("\0")
        if not (known or may_tell) or (other := names.find(second.columns, column)) is None:
            continue
        both = [first[column], second[other]]
        if column != "input" and (
            cells.is_numeric(both[0]) or (not known and any(map(_repeats, both)))
        ):
            continue
        if any(map(cells.has_digests, both)):  # One arm may have been read with its text whole.
            both = list(map(cells.shortened, both))
        yield names.bare(column), list(map(cells.as_ids, both))


def _repeats(column: pl.Series) -> bool:
    return column.dtype != pl.String or column.n_unique() < 0.9 * len(column)
