"""The table of formats, ours and other packages', and the choice among them by content."""

from functools import cache
from importlib.metadata import entry_points

from heldout.errors import Refusal, quoted
from heldout.readers import harness, plain, retrieval
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table


@cache
def readers() -> tuple[Reader, ...]:
    """Every reader, the most particular first."""
    added = []
    for point in entry_points(group="heldout.readers"):
        try:
            added.append(point.load())
        except Exception as error:
            raise Refusal(
                f"the reader plug-in {quoted(point.name)} does not load: {error!r}",
                "Repair or uninstall the package that provides it.",
            ) from error
    return (*added, *harness.READERS, *retrieval.READERS, *plain.READERS)


def read_table(source: Source) -> Table:
    try:
        if not source.head and not source.path.is_dir():
            raise Refusal("the file is empty", "Check that the run wrote its results.", source.name)
        for reader in readers():
            if reader.detect(source):
                if source.pick is not None and not reader.picks:
                    raise Refusal(
                        f"a {reader.name} file holds one run, so there is nothing to pick",
                        "Leave out the # and the name after it.",
                        source.name,
                    )
                return reader.read(source)
    except OSError as error:
        raise Refusal(
            f"it cannot be read ({error.strerror or error})", "Check the file.", source.name
        ) from None
    formats = ", ".join(dict.fromkeys(reader.name for reader in readers()))
    raise Refusal(
        "this is not a results file of any known format", f"Give one of: {formats}.", source.name
    )
