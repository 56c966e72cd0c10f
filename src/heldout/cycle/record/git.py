"""Runs git with no prompt, no hook and a time limit, and keeps addresses out of its errors."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from heldout.model.errors import Refusal, quoted

SECONDS = 60.0

_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "safe.bareRepository=explicit",
    "gc.auto=0",
)
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_AUTHOR_NAME": "heldout",
    "GIT_AUTHOR_EMAIL": "heldout@invalid",
    "GIT_COMMITTER_NAME": "heldout",
    "GIT_COMMITTER_EMAIL": "heldout@invalid",
}


class GitFailed(Exception):
    """Its text is safe to show."""


def run(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    # A trace prints addresses and headers. An explicit GIT_ASKPASS is how some CI logs in.
    inherited = {k: v for k, v in os.environ.items() if not re.match("GIT_(TRACE|CURL_VERB)", k)}
    try:
        process = subprocess.Popen(
            ["git", "-C", str(folder), *settings, *arguments],
            env={"GIT_ASKPASS": ""} | inherited | _ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Without a terminal, ssh cannot ask anything.
        )
    except OSError:
        raise Refusal("a shared ledger needs git, which did not start", "Install git.") from None
    try:
        out, err = process.communicate(stdin, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git gave no answer in {SECONDS:g} seconds") from None
    finally:
        if process.returncode is None:
            _stop(process)
    if process.returncode:
        raise GitFailed(f"git said {_without_addresses(err)}")
    return out


def _stop(process: "subprocess.Popen[bytes]") -> None:
    # Asked to stop, git removes its lock files; killed, it would leave them.
    with suppress(OSError, subprocess.TimeoutExpired):
        if sys.platform == "win32":
            process.terminate()
        else:
            os.killpg(process.pid, signal.SIGTERM)
        process.communicate(timeout=5)
    process.kill()


def _without_addresses(said: bytes) -> str:
    lines = [line for line in said.decode(errors="replace").splitlines() if line[:5] != "hint:"]
    words = " ".join(lines).split()
    return quoted(" ".join("<address>" if re.search("://|@", w) else w for w in words), 300)
