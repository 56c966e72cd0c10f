"""A checkout of Cloud-OpsBench: benchmark/SYSTEM/CATEGORY/N/metadata.json."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.readers.harness import support
from heldout.readers.harness.cloudops import cases
from heldout.readers.source import Source
from heldout.readers.table import Table, TableBuilder


class _Metadata(Struct):
    result: cases.Triple
    namespace: str | None = None
    query: str | None = None


def _benchmark(source: Source) -> Path:
    inner = source.path / "benchmark"
    return inner if inner.is_dir() else source.path


def _packed(root: Path) -> Iterator[Path]:
    """RAR archives of a system, a category or a case, beside which its cases are not unpacked."""
    for system in cases.SYSTEMS:
        for depth in ("", "/*", "/*/*"):
            for archive in sorted(root.glob(f"{system}{depth}.rar")):
                folder = archive.with_name(archive.name.partition(".")[0])
                if not any(folder.rglob("metadata.json")):
                    yield archive


def detect(source: Source) -> bool:
    if next(_packed(_benchmark(source)), None):
        return True
    first = next(_benchmark(source).glob("*/*/[0-9]*/metadata.json"), None)
    return first is not None and b'"fault_taxonomy"' in Source(first, source.options).head


def _rows(source: Source, root: Path, folders: list[Path]) -> Iterator[support.Placed]:
    for folder in folders:
        found = support.read_json(source, folder / "metadata.json", _Metadata, cases.NAME)
        row = cases.case(folder.relative_to(root).as_posix(), found.result)
        if row["expected"] is None or not all(row["expected"].values()):
            raise Refusal.of("malformed_log.cloudops_case", str(folder / "metadata.json"))
        # The query is a symptom that many faults share. The real input is the cluster's snapshot.
        row["metadata"] |= {"namespace": found.namespace, "query": found.query}
        yield f"case {row['id']}", row


def read(source: Source) -> Table:
    if source.options.role != "suite":
        raise Refusal.of("not_results.checkout", source.name, name=cases.NAME)
    root = _benchmark(source)
    for archive in _packed(root):
        if source.pick is None or archive.relative_to(root).parts[0].startswith(source.pick):
            raise Refusal.of("log_incomplete.packed", str(archive))
    folders = sorted(p for p in root.glob("*/*/[0-9]*") if p.name.isdigit() and p.is_dir())
    if source.pick is not None:
        system = support.choose(source, {folder.parts[-3]: () for folder in folders}, "systems")
        folders = [folder for folder in folders if folder.parts[-3] == system]
    builder = TableBuilder(source.name, source.options)
    return builder.extend(_rows(source, root, folders)).table(cases.NAME)
