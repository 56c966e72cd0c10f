"""Make the folder c7179ac by running that release. Its files are never edited by hand.

With the Python of an environment that has commit c7179ac installed, in the folder tests:

    python -m release.record
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from release import commands, inputs

from heldout import _version

FOLDER = Path(__file__).parent / "c7179ac"


def record(name, lines):
    """Keeps what these commands add to the inputs, which the tests make again."""
    with tempfile.TemporaryDirectory() as state, tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = state
        with contextlib.chdir(folder):
            inputs.project(200)
            given = {path.name for path in Path().iterdir()}
            subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-C", "", "-fkey"])
            assert all(result["code"] != 2 for result in commands.play(lines)), name
            unkept = [*given, "key", "local", ".lock", *["key.pub"] * (name != "receipt")]
            shutil.copytree(
                ".",
                FOLDER / name,
                ignore=lambda at, names: unkept if at == "." else ["local", ".lock"],
            )


if __name__ == "__main__":
    if _version.EVALUATOR_REVISION != 2:
        sys.exit("This is not release c7179ac.")
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, lines in commands.STORED.items():
        record(name, lines)
