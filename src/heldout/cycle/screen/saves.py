"""Telling `@NAME` from a file. No look takes a saved baseline."""

import os

from heldout.model.errors import Refusal
from heldout.readers import Data, is_path
from heldout.readers.files.source import locate


def is_saved(data: Data) -> bool:
    """A real file comes first."""
    return is_path(data) and os.fspath(data)[:1] == "@" and not os.path.lexists(locate(data)[0])


def refuse_saved(data: Data) -> None:
    if is_saved(data):
        raise Refusal(
            "there is no such file, and a saved baseline cannot stand for held-out results: a save "
            "under the seal has none, and an older one has shown them to whoever tunes",
            "Give that system's own result file, with the held-out cases. Or put both commands "
            "under [run] in the plan, seal it, and use `heldout gate --run`.",
            os.fspath(data),
        )
