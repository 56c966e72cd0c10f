"""Keeps one comment on a pull request up to date, through the API that the runner names."""

import hashlib
import json
import re
import shlex
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from heldout.core.findings import Refusal

SECONDS = 30
_PAGE = 100
_PAGES = 100

T = TypeVar("T")


class NotPosted(Exception):
    """Its text is safe to show."""

    def __init__(self, problem: str, status: int | None = None) -> None:
        super().__init__(problem)
        self.status = status


class _User(msgspec.Struct):
    login: str
    type: str = "User"


class _Comment(msgspec.Struct):
    id: int
    body: str | None = None
    user: _User | None = None


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the token to wherever it points."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class _Api:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._address = environment.get("GITHUB_API_URL", "").rstrip("/")
        self._token = given(environment, "token")
        repository = environment.get("GITHUB_REPOSITORY", "")
        self.issues = f"/repos/{repository}/issues"
        if not re.match("https?://", self._address):
            raise NotPosted("GITHUB_API_URL does not name an API")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository, re.ASCII):
            raise NotPosted("GITHUB_REPOSITORY does not name a repository")
        if not re.fullmatch("[!-~]+", self._token):
            raise NotPosted("the input `token` holds no token")

    def call(self, method: str, path: str, answer: type[T], body: str | None = None) -> T:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "heldout",
        }
        content = None if body is None else json.dumps({"body": body}).encode()
        try:
            request = urllib.request.Request(self._address + path, content, headers, method=method)
            with urllib.request.build_opener(_NoRedirect).open(request, timeout=SECONDS) as reply:
                return msgspec.json.decode(reply.read(), type=answer)
        except urllib.error.HTTPError as error:
            error.close()
            problem = f"the API answered {error.code}"
            if error.code in (401, 403, 404):
                problem += "; the job needs `pull-requests: write`, which a fork's run never gets"
            raise NotPosted(problem, error.code) from None
        except (OSError, ValueError, HTTPException, msgspec.DecodeError) as error:
            raise NotPosted(f"the API gave no usable answer ({type(error).__name__})") from None


def _login(api: _Api) -> str | None:
    """Return whose token this is. A workflow's or an app's may not ask, and writes as a bot."""
    try:
        return api.call("GET", "/user", _User).login
    except NotPosted as error:
        if error.status != 403:
            raise
        return None


def _find_own_comment(api: _Api, number: int, marker: str) -> int | None:
    """Anyone can paste the marker into a comment, so the author must match too."""
    login = _login(api)
    for page in range(1, _PAGES + 1):
        path = f"{api.issues}/{number}/comments?per_page={_PAGE}&page={page}"
        comments = api.call("GET", path, list[_Comment])
        for comment in comments:
            author = comment.user
            mine = author and (author.login == login if login else author.type == "Bot")
            if mine and (comment.body or "").startswith(marker):
                return comment.id
        if len(comments) < _PAGE:
            return None
    raise NotPosted("the pull request has too many comments to search")


PREFIX = "HELDOUT_ACTION_"


def given(environment: Mapping[str, str], name: str) -> str:
    return environment.get(PREFIX + name.upper().replace("-", "_"), "").strip()


def _matching(environment: Mapping[str, str], name: str, pattern: str, wanted: str) -> str:
    value = given(environment, name)
    if not re.fullmatch(pattern, value):
        raise Refusal.of("action_input", name=name, value=value, wanted=wanted)
    return value


def command_line(
    environment: Mapping[str, str], reports: list[Path], key: Path | None
) -> list[str]:
    """Return the arguments for heldout. No shell reads them."""
    command = _matching(environment, "command", "compare|gate", "compare or gate")
    runs = [
        _matching(environment, arm, ".+", "the path of a result file or folder, or @NAME")
        for arm in ("baseline", "candidate")
    ]
    try:
        flags = shlex.split(given(environment, "args"))
    except ValueError as error:
        raise Refusal.of("action_input.args", error=error) from None
    flags += [f"--sign={key}"] if key else []
    return [command, *flags, *(f"--out={path}" for path in reports), "--", *runs]


@dataclass(frozen=True)
class Thread:
    """Where the comment goes. `commit` is the pull request's head, if the event names it."""

    name: str
    number: int
    commit: str | None

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self | None:
        """None if no comment is wanted, or there is no pull request."""
        wanted = _matching(environment, "comment", "true|false", "true or false") == "true"
        name = _matching(environment, "name", "[^\n]{1,200}", "one short line")
        number = _matching(environment, "pull-request", "([1-9][0-9]{0,9})?", "a number")
        if not wanted:
            return None
        if number:
            return cls(name, int(number), None)
        try:
            event = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())
            request = event["pull_request"]
            return cls(name, int(request["number"]), str(request["head"]["sha"]))
        except (KeyError, TypeError, ValueError, OSError):
            return None


def post(environment: Mapping[str, str], thread: Thread, markdown: str) -> None:
    api = _Api(environment)
    marker = f"<!-- heldout {hashlib.sha256(thread.name.encode()).hexdigest()[:16]} -->\n"
    known = thread.commit and re.fullmatch("[0-9a-f]+", thread.commit)
    footer = f"\n\nFor commit {thread.commit}.\n" if known else ""
    body = marker + markdown + footer
    if (existing := _find_own_comment(api, thread.number, marker)) is None:
        api.call("POST", f"{api.issues}/{thread.number}/comments", _Comment, body)
    else:
        api.call("PATCH", f"{api.issues}/comments/{existing}", _Comment, body)
