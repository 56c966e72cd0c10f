"""Cases against files, against other cases, and against each other."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import polars as pl

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.core.wording import CASE_DATA, Mask
from heldout.leaks import sources
from heldout.leaks.index import THRESHOLD, Index, Kind
from heldout.leaks.sources import LEAST_WORDS, File, Passage, Skipped

PLACES = 100  # The most that are listed for one case.

_BATCH = 2_000_000  # Characters.
_PASSAGE = pl.Schema(
    {"words": pl.String, "role": pl.String, "first": pl.Int64, "last": pl.Int64, "file": pl.Int64}
)
_OTHER_FORMS = ("leaks_unreadable", "unsupported_format")  # Such files are whole, but not read.
_ORDER: tuple[Kind, ...] = ("exact", "normalized", "near", "quoted")


class Leak(msgspec.Struct, frozen=True):
    """One place that holds a copy of one case."""

    id: str
    kind: Kind
    similarity: float
    source: str


class Scan(msgspec.Struct, frozen=True, kw_only=True):
    """What a search found, and what it could not look at. It holds no case's text.

    Attributes:
        cases: How many were looked for.
        short: How many of them are too short to be looked for inside longer text.
        templated: How many of them were compared without a template.
        files: How many were read.
        without_field: Tables that lack the named field, and were searched in full.
    """

    leaks: list[Leak]
    threshold: float
    cases: int
    short: int
    templated: int
    files: int = 0
    skipped: list[Skipped] = []
    without_field: list[str] = []

    @property
    def ids(self) -> list[str]:
        """The cases that leaked."""
        return list(dict.fromkeys(leak.id for leak in self.leaks))


def scan(
    cases: Mapping[str, str],
    paths: Sequence[str | os.PathLike[str]],
    *,
    threshold: float = THRESHOLD,
    field: str | None = None,
    ignore: Iterable[str | os.PathLike[str]] = (),
    others: Iterable[str] = (),
) -> Scan:
    """Look for cases, given as texts by id, in files and folders.

    Args:
        cases: The texts to look for.
        paths: Tables, text files and folders of them.
        threshold: The least similarity of a near copy.
        field: Search only this field, in the rows that have it.
        ignore: Files and folders to pass over, such as the cases' own.
        others: Texts of further cases, which help to tell what is template.

    Raises:
        Refusal: If one of `paths` itself cannot be read.
    """
    search = _Search(cases, threshold, others)
    named = [os.fspath(path) for path in paths]
    overlap = 8 * max(map(len, cases.values()), default=0)  # Escapes lengthen a quote.
    files: list[File] = []
    skipped: list[Skipped] = []
    failed = 0
    found = list(sources.walk(named, ignore, skipped))
    for number, name in enumerate(found):
        files.append(File(name))
        try:
            search.add(sources.read(files[-1], field, overlap), number)
        except Refusal as refusal:
            finding = refusal.finding.hiding(Mask(CASE_DATA))  # The file may hold sealed text.
            if name in named:
                raise Refusal.of(finding, name) from None
            skipped.append(Skipped(name, finding.says, finding.code not in _OTHER_FORMS))
            failed += 1
        progress.advance("Searching", number + 1, len(found))
    leaks = [
        Leak(case, kind, similarity, f"{files[file].name} {files[file].unit} {place}")
        for case, kind, similarity, file, place in search.found()
    ]
    return msgspec.structs.replace(
        search.summary(leaks),
        files=len(files) - failed,
        skipped=skipped,
        without_field=[file.name for file in files if field and file.has_field is False],
    )


def scan_cases(
    cases: Mapping[str, str], against: Mapping[str, str], *, threshold: float = THRESHOLD
) -> Scan:
    """Look for cases among other cases. A leak's source is `case ID`."""
    search = _Search(cases, threshold, against.values())
    search.add(((text, "cell", row, row) for row, text in enumerate(against.values())), 0)
    ids = list(against)
    found = search.found()
    return search.summary(
        [Leak(case, kind, s, f"case {ids[row]}") for case, kind, s, _, row in found]
    )


def groups(cases: Mapping[str, str], *, threshold: float = THRESHOLD) -> list[list[str]]:
    """Return the sets of two or more ids that copies of any kind connect, sorted.

    With each on one side of a split, `scan_cases` finds nothing between the sides.
    """
    ids = _ids_by_text(cases)
    texts = list(ids)
    index = Index(texts, threshold)
    parents = list(range(len(texts)))

    def root(at: int) -> int:
        while parents[at] != at:
            parents[at] = parents[parents[at]]
            at = parents[at]
        return at

    step = max(1, _BATCH * len(texts) // max(1, sum(map(len, texts))))
    for start in range(0, len(texts), step):
        for matches in index.search(texts[start : start + step]):
            for case, text in matches.select("case", "text").iter_rows():
                parents[root(case)] = root(start + text)
    members: dict[int, list[str]] = {}
    for at, text in enumerate(texts):
        members.setdefault(root(at), []).extend(ids[text])
    return sorted(sorted(group) for group in members.values() if len(group) > 1)


def _ids_by_text(cases: Mapping[str, str]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for case, text in cases.items():
        if text.strip():
            ids.setdefault(text, []).append(case)
    return ids


class _Search:
    """Takes passages as they come, and keeps only each case's best matches."""

    def __init__(self, cases: Mapping[str, str], threshold: float, others: Iterable[str]) -> None:
        self._cases = cases
        self._threshold = threshold
        self._ids = _ids_by_text(cases)
        self._index = Index(list(self._ids), threshold, list(others))
        self._waiting: list[tuple[str, str, int, int, int]] = []
        self._size = 0
        self._kept: list[pl.DataFrame] = []
        self._fresh = 0

    def add(self, passages: Iterable[Passage], file: int) -> None:
        for passage in passages:
            self._waiting.append((*passage, file))
            self._size += len(passage[0]) + 10
            if self._size > _BATCH:
                self._flush()

    def found(self) -> Iterator[tuple[str, Kind, float, int, int]]:
        """Yield each id, kind, similarity, file and place: cases in order, best match first."""
        self._flush()
        places: dict[int, list[tuple[Kind, float, int, int, int]]] = {}
        rows = _best(self._kept).drop("rank").iter_rows() if self._kept else ()
        for case, kind, similarity, file, first, last in rows:
            listed = places.setdefault(case, [])
            # A line and the paragraph around it are one copy.
            if len(listed) < PLACES and not any(
                file == other and first <= end and start <= last for *_, other, start, end in listed
            ):
                listed.append((kind, similarity, file, first, last))
        numbers = {text: number for number, text in enumerate(self._ids)}
        for name, text in self._cases.items():
            for kind, similarity, file, first, _ in places.get(numbers.get(text, -1), ()):
                yield name, kind, similarity, file, first

    def summary(self, leaks: list[Leak]) -> Scan:
        counts = pl.Series([len(ids) for ids in self._ids.values()], dtype=pl.Int64).to_numpy()
        return Scan(
            leaks=leaks,
            threshold=self._threshold,
            cases=int(counts.sum()),
            short=int(counts[~self._index.quotable].sum()),
            templated=int(counts[self._index.templated].sum()),
        )

    def _flush(self) -> None:
        passages = pl.DataFrame(self._waiting, schema=_PASSAGE, orient="row")
        self._waiting, self._size = [], 0
        passages = passages.filter(pl.int_range(pl.len()).over("words", "role") < PLACES)
        texts = passages.select(pl.col("words").unique()).with_columns(text=pl.int_range(pl.len()))
        passages = passages.join(texts, on="words").drop("words")
        for matches in self._index.search(texts["words"].to_list()):
            self._kept.append(self._place(matches.join(passages, on="text")))
            self._fresh += self._kept[-1].height
            if self._fresh > 1_000_000 or len(self._kept) > 1_000:
                self._kept, self._fresh = [_best(self._kept)], 0

    def _place(self, matches: pl.DataFrame) -> pl.DataFrame:
        """Return the matches that count in their passages' roles, with their places and ranks."""
        role, kind, first = pl.col("role"), pl.col("kind"), pl.col("first")
        quote, whole = kind == "quoted", role.is_in(["cell", "file"])
        long = pl.lit(pl.Series(self._index.sizes >= LEAST_WORDS)).gather("case")
        by_line = quote & (role != "cell")
        rank = kind.replace_strict(_ORDER, range(len(_ORDER)), return_dtype=pl.Int64)
        # Within a longer text, a whole quote says more than the likeness of its surroundings.
        behind = ~quote & (kind != "exact") & ~whole | (kind == "near") & (role == "file")
        counts = (
            whole
            | (role == "block") & quote
            | (role == "label") & (kind == "exact")
            | role.is_in(["line", "part"]) & ~quote & long
        )
        return matches.filter(counts).select(
            "case",
            "kind",
            "similarity",
            "file",
            first=pl.when(by_line).then(first + pl.col("from_line")).otherwise(first),
            last=pl.when(by_line).then(first + pl.col("to_line")).otherwise("last"),
            rank=pl.when(behind | (role == "part")).then(rank + len(_ORDER)).otherwise(rank),
        )


def _best(found: list[pl.DataFrame]) -> pl.DataFrame:
    order = (
        "case",
        "rank",
        -pl.col("similarity"),
        "file",
        pl.col("last") - pl.col("first"),
        "first",
    )
    return (
        pl.concat(found)
        .sort(order)
        .unique(("case", "file", "first"), keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over("case") < 2 * PLACES)
    )


def notes(scan: Scan) -> Iterator[Finding]:
    """Yield whatever limits what the scan could find. A damaged file is a doubt."""
    crowded = sum(n == PLACES for n in Counter(leak.id for leak in scan.leaks).values())
    counts = {"templated": scan.templated, "short": scan.short, "crowded": crowded}
    for kind, cases in counts.items():
        if cases:
            yield Finding(f"leak_scan.{kind}", cases=cases, places=PLACES)
    for path in scan.without_field:
        yield Finding("leak_scan.without_field", path=path)
    for each in scan.skipped:
        key = "unsearched_file" if each.damaged else "leak_scan.skipped"
        yield Finding(key, path=each.path, reason=each.reason)
