"""An append-only, hash-chained record. It knows nothing of what its entries mean."""

from heldout.cycle.record.ledger.chain import Entry
from heldout.cycle.record.ledger.ledger import Ledger
from heldout.cycle.record.ledger.remote import Remote

__all__ = ["Entry", "Ledger", "Remote"]
