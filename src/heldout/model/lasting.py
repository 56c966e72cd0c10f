"""What a report says of a lasting hold-out."""

from msgspec import Struct


class Lasting(Struct, frozen=True, kw_only=True):
    """A gate on a lasting hold-out.

    Attributes:
        screened_out: The optimize side settled it, so no held-out result was read.
        looks_spent: The looks of this generation, with this one if it was a look.
    """

    screened_out: bool
    looks_spent: int
