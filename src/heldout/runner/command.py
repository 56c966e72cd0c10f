"""Starting a user's command on a batch of cases. No shell is involved."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
_SHELL = re.compile(r"((ba|da|z|k|fi|c|tc|a)?sh|pwsh|powershell|cmd|ssh)(\.exe)?")
_HARMLESS = re.compile(r"[\w.:/@+=-]+")
_TAIL_BYTES, _TAIL_LINES = 1_200, 8
_GRACE = 2.0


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
    """An arm's command, split as a shell would split it.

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
        try:
            words = shlex.split(text.replace("\\\n", ""))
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
        shell = any(_SHELL.fullmatch(Path(word).name) for word in self.words)
        in_script = shell and any("{id_list}" in w and " " in w for w in self.words)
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

    def run(
        self, batch: Batch, folder: Path, timeout: float | None = None, stop: Event | None = None
    ) -> Ended:
        """Run it once, with its files in a new folder. A timeout ends all that it started.

        Setting `stop` ends it from another thread, and raises KeyboardInterrupt in this one.
        """
        folder, ids = folder.absolute(), list(batch)
        self.check(ids)
        (folder / OUT).mkdir(parents=True)
        if self._has("cases"):
            lines = (json.dumps({"id": case, **batch[case]}, default=str) + "\n" for case in ids)
            (folder / "cases.jsonl").write_text("".join(lines), "utf-8")
        if self._has("ids"):
            (folder / "ids.txt").write_text("".join(f"{case}\n" for case in ids), "utf-8")
        with (folder / "stdout.txt").open("wb") as out, (folder / "stderr.txt").open("wb") as err:
            try:
                process = subprocess.Popen(
                    self.filled(ids, folder),
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    cwd=self.cwd,
                    env=self.env,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                said = {"program": self.words[0], "error": getattr(error, "strerror", error)}
                raise Refusal.of("command_cannot_start", role=self.role, **said) from None
        code = None
        try:
            code = _wait(process, timeout, stop or Event())
        finally:
            if code is None or code < 0:
                _end(process)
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
