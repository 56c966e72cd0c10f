"""Agent and code benchmarks. They are recognised here; the module that reads one loads on use."""

from collections.abc import Callable
from importlib import import_module

from heldout.readers.files.source import Source
from heldout.readers.harness import parsing
from heldout.readers.harness.benchmarks import detection
from heldout.readers.tables.table import Reader, Table


def _reader(name: str, module: str, detect: Callable[[Source], object], **more: bool) -> Reader:
    def read(source: Source) -> Table:
        table: Table = import_module(f"{__name__}.{module}").read(source)
        return table

    def claims(source: Source) -> bool:
        """FILE#KEY asks for one list of a document as a plain table."""
        keyed = source.pick is not None and parsing.has(source.document, source.pick)
        return not keyed and bool(detect(source))

    return Reader(name, claims, read, **more)


READERS = (
    _reader("Terminal-Bench", "terminal_bench", detection.terminal_bench_runs),
    _reader("Harbor", "harbor", detection.is_harbor, picks=True),
    _reader("tau2-bench", "tau2", detection.tau2_results),
    _reader("EvalPlus", "evalplus", detection.is_evalplus),
    _reader("BFCL", "bfcl", detection.bfcl_scores),
    _reader("aider", "aider", detection.aider_results),
)
