"""Synthetic text with planted copies, for `heldout leaks`.

Words follow a Zipf law over a vocabulary of 50,000, and texts have 6 to 60 of them. One case in
fifty is planted, as each of the four kinds in turn.
"""

import json

import numpy as np

VOCABULARY = 50_000
KINDS = ("exact", "normalized", "near", "quoted")


def vocabulary(rng):
    """Made-up words, the most frequent being the shortest."""
    syllables = [c + v for c in "bcdfghklmnprstvw" for v in "aeiou"]
    words = {}
    while len(words) < VOCABULARY:
        picks = rng.integers(len(syllables), size=1 + len(str(len(words))) // 2)
        words["".join(syllables[pick] for pick in picks)] = None
    return np.array(list(words), dtype=object)


def texts(rng, words, count):
    weights = 1 / (np.arange(VOCABULARY) + 2.7) ** 1.07
    for start in range(0, count, 50_000):
        sizes = rng.lognormal(2.8, 0.45, min(50_000, count - start)).clip(6, 60).astype(int)
        drawn = words[rng.choice(VOCABULARY, sizes.sum(), p=weights / weights.sum())]
        for text in np.split(drawn, sizes.cumsum()[:-1]):
            yield " ".join(text).capitalize() + "?"


def copy_of(case, kind, around):
    if kind == "exact":
        return case
    if kind == "normalized":
        return case.upper().replace(" ", ",  ", 2).rstrip("?")
    if kind == "quoted":
        return f'{around} "{case}" {around}'
    # As many new words as a similarity of 0.8 allows, which is the hardest to find.
    first, *rest = case.split()
    added = [f"new{n}" for n in range(len(set(case.lower().rstrip("?").split())) // 4)]
    return " ".join([first, *added, *rest])


def copies(folder, row_count, case_count=100_000):
    """Cases, training rows, and a list of the planted pairs, each as an id and a source."""
    rng = np.random.default_rng(0)
    words = vocabulary(rng)
    cases = list(texts(rng, words, case_count))
    count = min(case_count // 50, row_count)
    rows = rng.choice(row_count, count, replace=False).tolist()
    planted = dict(zip(rows, rng.choice(case_count, count, replace=False).tolist(), strict=True))
    with open(folder / "cases.jsonl", "w") as file:
        file.writelines(json.dumps({"id": n, "input": text}) + "\n" for n, text in enumerate(cases))
    with open(folder / "train.jsonl", "w") as file:
        for row, text in enumerate(texts(rng, words, row_count)):
            if row in planted:
                text = copy_of(cases[planted[row]], KINDS[row % len(KINDS)], text)
            file.write(json.dumps({"input": text}) + "\n")
    pairs = (f"{case} train.jsonl line {row + 1}\n" for row, case in planted.items())
    (folder / "planted.txt").write_text("".join(pairs))
