"""Results that do not exist yet: a user's command or function, started on batches of cases."""

from heldout.readers.launch.command import Command
from heldout.readers.launch.function import Caller
from heldout.readers.launch.joining import joined

__all__ = ["Caller", "Command", "joined"]
