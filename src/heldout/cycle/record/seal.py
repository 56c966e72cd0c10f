"""The stored split, heldout-seal/v1: each case's side and digests, and none of its content."""

import hashlib
import json
from typing import Final

import msgspec
import polars as pl
from msgspec import Struct

from heldout.cycle.record import vault
from heldout.model.errors import Refusal
from heldout.model.files import Reading
from heldout.readers.tables import cells, names

FORMAT: Final = "heldout-seal/v1"
_LENGTH = 32


class Sealed(Struct, frozen=True, omit_defaults=True, gc=False):
    """One case.

    Attributes:
        group: Cases with one number are related.
        content: A digest of every field but the id, if there is any.
        input: A digest of the input alone.
        clone: Another case stands for the same input_ref.
        exposed: Its results were seen, or its looks are spent.
        used: A look of a lasting hold-out has covered it, so the next generation cannot.
        leaked: It was found in the plan's paths, and scores worst for every candidate.
        retired: It has left the corpus, and is kept so that it cannot return as new.
    """

    id: str
    held_out: bool
    group: int
    content: str | None = None
    input: str | None = None
    clone: bool = False
    exposed: bool = False
    used: bool = False
    leaked: bool = False
    retired: bool = False


class Seal(Struct, frozen=True, kw_only=True):
    """With a `vault` (the SHA-256 of its file), every case's digests are keyed by its secret."""

    format: str = FORMAT
    vault: str | None = None
    recipients: tuple[str, ...] = ()
    cases: list[Sealed]

    @property
    def live(self) -> list[Sealed]:
        return [case for case in self.cases if not case.retired]

    def ids(self, held_out: bool) -> list[str]:
        return [case.id for case in self.live if case.held_out == held_out]


def decode(content: bytes, where: str) -> Seal:
    stored = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    if msgspec.json.decode(stored["format"]) != FORMAT:
        raise Refusal("a newer heldout wrote this seal", "Upgrade heldout.", where)
    return msgspec.json.decode(content, type=Seal)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def keyed(digest: str | None, secret: str | None) -> str | None:
    return vault.keyed_digest(secret, digest)[:_LENGTH] if digest and secret else digest


def input_digests(rows: pl.DataFrame) -> list[str | None]:
    if "input" not in rows.columns:
        return [None] * rows.height
    return [text and _digest(text) for text in cells.as_ids(rows["input"]).to_list()]


def content_digests(rows: pl.DataFrame, reading: Reading) -> list[str | None]:
    """Digests that no id, key order, row order or empty cell changes."""
    ids = {*names.ID, cells.normal_name(reading.id_field or "id")}
    fields = sorted(c for c in rows.columns if c[:1] != "\0" and cells.normal_name(c) not in ids)
    if not fields:
        return [None] * rows.height
    digests = []
    for values in pl.DataFrame([cells.as_text(rows[field]) for field in fields]).iter_rows():
        given = [pair for pair in zip(fields, values, strict=True) if pair[1]]
        digests.append(_digest(json.dumps(given)) if given else None)
    return digests
