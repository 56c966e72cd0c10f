"""The command as a process of its own, which leaves without taking its modules apart."""

import os
import subprocess
import sys

import pytest


def test_clean_ups_run_and_output_is_whole_before_the_process_leaves(tmp_path):
    script = (
        "import atexit, sys, tempfile\n"
        "from heldout import cli\n"
        "def main():\n"
        "    cli.kept = tempfile.TemporaryDirectory(dir='.')\n"
        "    atexit.register(sys.stdout.write, 'cleaned up')\n"
        "    return 3\n"
        "cli.main = main\n"
        "raise SystemExit(cli.program())"
    )
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=buffered
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, "cleaned up", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_stdout_is_no_bug_of_ours():
    command = [sys.executable, "-m", "heldout", "power", "--gain", "0.05"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "stdout: the result cannot be written (No space left on device)" in done.stderr
