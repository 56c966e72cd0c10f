"""An append-only, hash-chained record. It knows nothing of what its entries mean."""

from heldout.cycle.ledger.chain import Entry
from heldout.cycle.ledger.ledger import Ledger
from heldout.cycle.ledger.remote import Remote

__all__ = ["Entry", "Ledger", "Remote"]
