"""The salted split, and the cases that a draw and the training evidence rule out."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from heldout.core.findings import Refusal
from heldout.replay.bundle import Bundle
from heldout.replay.records import CaseRecord, instant
from heldout.replay.request import ReplayRequest

PUBLIC_SALT = "estate-experience/v1/split"
_HELD_OUT_BUCKETS = 20


def bucket(salt: str, key: str) -> int:
    salted = f"{salt}|{key}".encode(errors="surrogateescape")
    return int(hashlib.sha256(salted).hexdigest()[:8], 16) % 100


def time_of(option: str, text: str | None) -> datetime:
    try:
        return instant(text, option)
    except ValueError:
        raise Refusal.of("bad_option.time", option=option, text=text) from None


@dataclass(frozen=True)
class Draw:
    """A salt, and when it became known. The public salt has no such time."""

    salt: str = PUBLIC_SALT
    at: datetime | None = None

    @classmethod
    def of(cls, request: ReplayRequest, bundle: Bundle) -> Self:
        if request.salt_source is None and request.split == "dev":
            return cls()
        if not request.salt_source:
            raise Refusal.of("replay_salt_missing")
        if request.salt_at is None:
            raise Refusal.of("replay_salt_missing.time")
        at = time_of("salt_at", request.salt_at)
        for author in bundle.authors:
            if at <= author.instant:
                raise Refusal.of(
                    "replay_salt_too_early", salt_at=request.salt_at, record=author.id, at=author.at
                )
        return cls(request.salt_source, at)

    def holds_out(self, key: str) -> bool:
        return bucket(self.salt, key) < _HELD_OUT_BUCKETS

    def exclusions(self, bundle: Bundle) -> dict[str, list[str]]:
        """Return the ids that each counter applies to. The engine counts a case under its first."""
        training, keys = bundle.training, bundle.training_keys
        cases = [read.record for read in bundle.cases]
        return {
            "excluded_training": [case.id for case in cases if case.experience in training],
            "excluded_cluster": [case.id for case in cases if case.split_key in keys],
            "after_draw": [case.id for case in cases if self._too_late(case, bundle)],
        }

    def _too_late(self, case: CaseRecord, bundle: Bundle) -> bool:
        """Return whether the case could have been written by someone who knew the salt."""
        if self.at is None:
            return False
        return case.experience is None or bundle.ledger[case.experience].instant > self.at
