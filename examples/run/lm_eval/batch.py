"""The batch that --metadata names, as a dataset. Each document keeps its `id`."""

import json
from pathlib import Path

from datasets import Dataset


def load(cases, **_):
    lines = Path(cases).read_text(encoding="utf-8").splitlines()
    return {"test": Dataset.from_list([json.loads(line) for line in lines])}
