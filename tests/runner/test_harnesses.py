"""The recipes of examples/run, against the real harnesses. `make test-harnesses` installs them."""

import json
import os
import re
import shlex
import shutil
from importlib import resources
from pathlib import Path

import pytest

from support import ROOT

pytestmark = pytest.mark.skipif(
    "HELDOUT_HARNESSES" not in os.environ, reason="run by `make test-harnesses`"
)
OFFLINE = (
    "PROMPTFOO_DISABLE_TELEMETRY PROMPTFOO_DISABLE_UPDATE PROMPTFOO_DISABLE_SHARING "
    "PROMPTFOO_DISABLE_REMOTE_GENERATION HF_HUB_OFFLINE HF_HUB_DISABLE_TELEMETRY"
).split()
RACE = "inspect, as a race"


def share_shown(cases, length):
    return sum(case["expected"].lower() in case["input"][:length].lower() for case in cases) / len(
        cases
    )


@pytest.mark.parametrize("title", ["inspect", "promptfoo", "lm_eval", "pytest", RACE])
def test_recipe(title, cli, monkeypatch):
    harness = title.partition(",")[0]
    monkeypatch.setenv("PATH", os.environ["HELDOUT_HARNESSES"], prepend=os.pathsep)
    for name in OFFLINE:
        monkeypatch.setenv(name, "1")
    for name in ("PROMPTFOO_CONFIG_DIR", "HF_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, os.path.abspath(name))
    shutil.copytree(ROOT / "examples" / "run" / harness, ".", dirs_exist_ok=True)
    lines = (resources.files("heldout") / "demo_data" / "cases.jsonl").read_text().splitlines()
    Path("cases.jsonl").write_text("\n".join(lines[:100]))
    page = (ROOT / "examples" / "run" / "README.md").read_text(encoding="utf-8")
    recipe = re.search(rf"^# examples/run/{title}\nheldout ((?:.*\\\n)*.*)", page, re.MULTILINE)
    words = shlex.split(recipe[1].replace("\\\n", ""))
    done = cli(*words, "--work", "w", "--order-seed", "1", "--format", "json", "--out", "r.json")
    assert done.code != 2, done.err
    report = done.json
    assert report["primary"]["n"] == report["run"]["cases_run"]
    assert not any(count for arm in report["outcomes"].values() for count in arm.values())
    assert cli("verify", "r.json").code == 0
    if title == RACE:
        assert report["race"]["winner"] == "shown=400"
    if harness != "lm_eval":  # Its dummy model guesses. The others repeat a part of the note.
        asked = Path("w/baseline").glob("*/cases.jsonl")
        cases = {json.loads(line)["id"]: json.loads(line) for f in asked for line in f.open()}
        assert (report["verdict"], report["run"]["stopped"]) == ("pass", "decided")
        assert report["primary"]["baseline"] == pytest.approx(share_shown(cases.values(), 40))
