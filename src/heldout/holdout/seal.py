"""The stored split, heldout-seal/v1: each case's side and digests, and none of its content."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain
from json.encoder import encode_basestring_ascii as as_json
from typing import Final

import msgspec
import polars as pl
from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.core.options import Reading
from heldout.holdout import vault
from heldout.readers import cells
from heldout.schema import names

FORMAT: Final = "heldout-seal/v1"
_LENGTH = 32
_PART = 1 << 21  # Bytes.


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
        return [case.id for case in self.cases if case.held_out == held_out and not case.retired]


def decode(content: bytes, where: str) -> Seal:
    stored = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    if msgspec.json.decode(stored["format"]) != FORMAT:
        raise Refusal.of("newer_format.seal", where)
    return msgspec.json.decode(content, type=Seal)


def _digests(texts: Iterable[str | None]) -> list[str | None]:
    return [sha256(text.encode()).hexdigest()[:_LENGTH] if text else None for text in texts]


def keyed(digests: Sequence[str | None], secret: str | None) -> Sequence[str | None]:
    if not secret:
        return digests
    found = vault.keyed_digests(secret, filter(None, digests))
    return [digest and next(found)[:_LENGTH] for digest in digests]


def _parts(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Few enough rows that copies of their text do not matter."""
    return rows.iter_slices(1 + _PART * rows.height // int(1 + rows.estimated_size()))


def input_digests(rows: pl.DataFrame) -> list[str | None]:
    if "input" not in rows.columns:
        return [None] * rows.height
    # How numbers are spelt depends on the whole column.
    parts = _parts(rows.select("input")) if rows["input"].dtype == pl.String else [rows]
    return _digests(chain.from_iterable(cells.as_ids(part["input"]).to_list() for part in parts))


def content_digests(rows: pl.DataFrame, reading: Reading) -> list[str | None]:
    """Digests that no id, key order, row order or empty cell changes.

    Each is of the JSON of a row's [field, text] pairs, written a column at a time for speed.
    """
    ids = {*names.ID, cells.normal_name(reading.id_field or "id")}
    fields = sorted(c for c in rows.columns if c[:1] != "\0" and cells.normal_name(c) not in ids)
    if not fields:
        return [None] * rows.height
    digests: list[str | None] = []
    for part in _parts(pl.DataFrame([cells.as_text(rows[field]) for field in fields])):
        pairs = [
            [text and f"[{name}, {as_json(text)}]" for text in column.to_list()]
            for name, column in zip(map(as_json, fields), part, strict=True)
        ]
        given = [", ".join(filter(None, row)) for row in zip(*pairs, strict=True)]
        digests += _digests([text and f"[{text}]" for text in given])
    return digests
