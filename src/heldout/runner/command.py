"""Starting a user's command on a batch of cases. No shell is involved."""

import codecs
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import Any, Self, TypeVar

from heldout.core.findings import Finding, Refusal

# The cases of a batch, by id, as the suite has them.
Batch = Mapping[str, Mapping[str, Any]]
_Read = TypeVar("_Read")

OUT = "out"
_PLACEHOLDER = re.compile(r"\{(cases|ids|id_list|out)\}")
_OPERATOR = re.compile(r"\|\|?|&&|<|[12&]?>>?(&[12]|\{out\}.*)?")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
# These join their arguments into one line for a shell.
_JOINS_WORDS = re.compile(r"(ssh|pwsh|powershell|cmd|wsl)(\.exe)?|.*\.(cmd|bat)", re.IGNORECASE)
_HARMLESS = re.compile(r"[\w.:/@+=-]+")
_TAIL_BYTES, _TAIL_LINES = 1_200, 8
_GRACE = 2.0
_WINDOWS = sys.platform == "win32"


@dataclass(frozen=True)
class Ended:
    """How a command ended. `cut` says that a timeout or a signal did it."""

    folder: Path
    code: int
    cut: bool
    how: Finding

    @property
    def out(self) -> Path:
        return self.folder / OUT

    def tail(self) -> Finding:
        """Return the end of its stderr or, if that is empty, of its stdout."""
        for stream in ("stderr", "stdout"):
            with suppress(OSError), (self.folder / f"{stream}.txt").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", file.read().decode(errors="replace"))
                if lines := [line.strip() for line in text.splitlines() if re.search(r"\w", line)]:
                    return Finding("printed", stream=stream, text=" | ".join(lines[-_TAIL_LINES:]))
        return Finding("printed.nothing")


@dataclass(frozen=True)
class Command:
    """An arm's command, split as a shell would split it. On Windows a backslash is no escape.

    Attributes:
        cwd: Where it runs, if not here; `env` likewise.
        private: Keep what it prints and writes out of every message.
    """

    role: str
    words: tuple[str, ...]
    cwd: Path | None = None
    env: Mapping[str, str] | None = None
    private: bool = False

    @classmethod
    def parse(cls, text: str, role: str) -> Self:
        splitter = shlex.shlex(text.replace("\\\n", ""), posix=True)
        splitter.whitespace_split, splitter.commenters = True, ""
        splitter.escape = "" if _WINDOWS else "\\"
        try:
            words = list(splitter)
        except ValueError as error:
            raise Refusal.of("bad_command.quoting", role=role, error=str(error).lower()) from None
        for word in filter(_OPERATOR.fullmatch, words):
            raise Refusal.of("bad_command.shell", role=role, word=word)
        command = cls(role, tuple(words))
        if not command._has("out"):
            raise Refusal.of("bad_command.no_out", role=role)
        return command

    def _has(self, name: str) -> bool:
        return any(f"{{{name}}}" in word for word in self.words)

    def check(self, ids: Sequence[str]) -> None:
        """Refuse ids that would not reach the command whole, or not as mere text."""
        words = self._launched(self.words)[0]
        joined = any(_JOINS_WORDS.fullmatch(Path(word).name) for word in words)
        in_script = any("{id_list}" in word and (joined or " " in word) for word in words)
        listing, lines = self._has("id_list"), self._has("ids")
        for case in ids if listing or lines else ():
            if listing and ("," in case or "\0" in case):
                key = "bad_command.id_has_comma"
            elif in_script and not _HARMLESS.fullmatch(case):
                key = "bad_command.id_reaches_shell"
            elif "{id_list}" in self.words and re.match(r"-\D", case):
                key = "bad_command.id_like_option"
            elif lines and len(f"{case}.".splitlines()) > 1:
                key = "bad_command.id_has_line_break"
            else:
                continue
            which = Finding("which_id.hidden") if self.private else Finding("which_id", case=case)
            raise Refusal.of(key, which=which)

    def filled(self, ids: Sequence[str], folder: Path) -> list[str]:
        values = {
            "cases": str(folder / "cases.jsonl"),
            "ids": str(folder / "ids.txt"),
            "id_list": ",".join(ids),
            "out": str(folder / OUT),
        }
        return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self.words]

    def _launched(self, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """Return the arguments to start, and the environment with any leading NAME=VALUE."""
        variables = list(takewhile(_VARIABLE.match, words[:-1]))
        env = dict(os.environ if self.env is None else self.env)
        env.update(word.partition("=")[::2] for word in variables)
        program, *rest = words[len(variables) :]
        if _WINDOWS:  # It would find no .cmd, and would not look in `cwd`.
            wanted = str(Path(self.cwd or "", program).absolute()), program
            found = (shutil.which(each, path=env.get("PATH")) for each in wanted)
            program = next(filter(None, found), program)
        return [program, *rest], env

    def run(
        self, batch: Batch, folder: Path, timeout: float | None = None, stop: Event | None = None
    ) -> Ended:
        """Run it once, with its files in a new folder. Nothing that it started outlives it.

        Setting `stop` ends it from another thread, and raises KeyboardInterrupt in this one.
        """
        folder, ids = folder.absolute(), list(batch)
        self.check(ids)
        if stop and stop.is_set():
            raise KeyboardInterrupt
        words, env = self._launched(self.filled(ids, folder))
        (folder / OUT).mkdir(parents=True)
        if self._has("cases"):
            lines = (json.dumps({"id": case, **batch[case]}, default=str) + "\n" for case in ids)
            (folder / "cases.jsonl").write_text("".join(lines), "utf-8")
        if self._has("ids"):
            (folder / "ids.txt").write_text("".join(f"{case}\n" for case in ids), "utf-8")
        with (folder / "stdout.txt").open("wb") as out, (folder / "stderr.txt").open("wb") as err:
            try:
                process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    cwd=self.cwd,
                    env=env,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                said = {"program": words[0], "error": getattr(error, "strerror", error)}
                raise Refusal.of("command_cannot_start", role=self.role, **said) from None
        try:
            code = _wait(process, timeout, stop or Event())
        finally:
            _end(process)
        # A shell gives 128 and the signal's number, and Windows an NTSTATUS.
        if code is None or code < 0 or 128 < code < 160 or code >= 0xC0000000:
            _drop_torn_lines(folder / OUT)
        if code is None:
            return Ended(folder, -1, True, Finding("ended.timeout", seconds=timeout))
        how = Finding("ended.signal" if code < 0 else "ended.exit", number=abs(code))
        return Ended(folder, code, code < 0, how)

    def results(
        self,
        batch: Batch,
        folder: Path,
        read: Callable[[Path], _Read],
        timeout: float | None = None,
    ) -> _Read:
        """Return what `read` makes of {out}, whatever the exit code. A failure is tried again."""
        for attempt in ("1", "2"):
            ended, why = self.run(batch, folder / attempt, timeout), None
            try:
                if not ended.cut:
                    return read(ended.out)
            except Refusal as refusal:
                why = refusal
        raise self.failure(ended, why)

    def failure(self, ended: Ended, why: Refusal | None) -> Refusal:
        """Return the refusal for a second failure. `why` is what reading the results raised."""
        how = Finding("ended.unusable", how=ended.how) if why else ended.how
        said = {"role": self.role, "how": how}
        if self.private:
            return Refusal.of("command_failed.private", **said)
        if why is None:
            return Refusal.of("command_failed", tail=ended.tail(), **said)
        return Refusal.of(
            "command_failed.why", why.where, why=why.finding, tail=ended.tail(), **said
        )


def _drop_torn_lines(out: Path) -> None:
    """Remove each unfinished last line. JSON, XML and binary files show a cut by themselves."""
    for path in (path for path in out.rglob("*") if path.is_file() and not path.is_symlink()):
        with path.open("rb") as file:
            start = file.read(_TAIL_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
        if not start.startswith((b"{", b"[", b"<")) and b"\0" not in start:
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def _wait(process: "subprocess.Popen[bytes]", timeout: float | None, stop: Event) -> int | None:
    began = time.monotonic()
    while timeout is None or time.monotonic() - began < timeout:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(0.05)
        if stop.is_set():
            raise KeyboardInterrupt
    return None


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Ask the whole group to end, then make it."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        return
    for request in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, request)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
