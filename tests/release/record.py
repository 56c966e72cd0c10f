"""Make the folder d4516b4 by running that release. Its files are never edited by hand.

With the Python of an environment that has commit d4516b4 installed, in the folder tests:

    python -m release.record
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from release import commands, inputs
from release.commands import RECORDED, call, play

import heldout

PROGRAM = Path(__file__).with_name("program.py")
NAMES = "compare split show power rank leaks init seal status gate peek next unseal report verify"


@contextlib.contextmanager
def fresh():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_STATE_HOME"] = str(Path(folder, "state"))
        yield


def output(*arguments):
    wide = os.environ | {"COLUMNS": "400"}
    return subprocess.check_output([sys.executable, *arguments], text=True, env=wide)


def flags(command):
    """The flags that begin a line of a command's help."""
    text = output("-m", "heldout", command, "--help")
    return sorted(set(re.findall(r"(?m)^[^\w-]*(?:- )?(--[a-z][a-z-]*)", text)))


def start():
    inputs.project()
    Path("heldout.toml").write_text(commands.PLAN)


def save(name, results):
    inputs.write(RECORDED / f"{name}.jsonl", results)


def record():
    (RECORDED / "reports").mkdir(parents=True)
    with fresh():
        inputs.comparisons()
        codes = {}
        for name, line in commands.SAVING.items():
            codes[name] = call(f"{line} --out {name}.out.json")["code"]
            shutil.copy(f"{name}.out.json", RECORDED / "reports" / f"{name}.json")
        shutil.copytree(RECORDED / "reports", "stored")
        save("others", play(commands.OTHERS))
        (RECORDED / "program.json").write_text(output(PROGRAM))
    for name, lines in commands.CYCLES.items():
        with fresh():
            start()
            assert all(result["code"] != 2 for result in play(lines)), name
            generated = shutil.ignore_patterns("*.key", "state", "local")
            shutil.copytree(".", RECORDED / "cycles" / name, ignore=generated)
            for run in (RECORDED / "cycles" / name).glob("*.jsonl"):
                run.unlink()
            save(f"cycles/{name}", play(commands.going_on(name)))
    for name, lines in commands.STORIES.items():
        with fresh():
            start()
            save(f"story-{name}", play(lines))
    surface = {
        "codes": codes,
        "exports": heldout.__all__,
        "flags": {name: flags(name) for name in [*NAMES.split(), "replay"]},
    }
    (RECORDED / "surface.json").write_text(json.dumps(surface) + "\n")


if __name__ == "__main__":
    if not Path(heldout.__file__).with_name("cycle_api.py").exists():
        sys.exit("This is not release d4516b4.")
    shutil.rmtree(RECORDED, ignore_errors=True)
    record()
