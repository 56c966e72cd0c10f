"""Real git, with a bare repository in the test's folder as the remote."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from heldout.core.findings import Refusal
from heldout.holdout.ledger import Ledger, Remote
from support import refused

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is absent")
needs_sh = pytest.mark.skipif(sys.platform == "win32", reason="needs sh and signals")

REF = "refs/heads/heldout-ledger"


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@invalid"]
    command = ["git", "-C", folder, *who, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def shared(clone):
    return Ledger(Path(clone, ".heldout"), Remote())


def add(clone, kind="look"):
    return shared(clone).transact(lambda _: (kind, {}))


def kinds(clone):
    return [entry.kind for entry in shared(clone).read()]


def clone(name, *options):
    git(".", "clone", "-q", *options, Path("remote.git").absolute().as_uri(), name)
    return name


def script(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


@pytest.fixture
def new_machine(monkeypatch, tmp_path_factory):
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(autouse=True)
def _sealed(_isolated, monkeypatch):
    """The clone `first` has sealed, and has pushed its .heldout folder to main."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    git(".", "init", "-q", "--bare", "--template=", "-b", "main", "remote.git")
    add(clone("first"), "seal")
    git("first", "add", "-A")
    git("first", "commit", "-qm", "Seal")
    git("first", "push", "-q", "origin", "HEAD:main")


@pytest.mark.parametrize("options", [[], ["--depth=1"], ["--depth=1", "--filter=blob:none"]])
def test_full_shallow_and_partial_clones_share_one_ledger(options, new_machine):
    git("remote.git", "config", "uploadpack.allowFilter", "true")
    add("first")
    new_machine()
    add(clone("second", *options), "peek")
    assert kinds("first") == kinds("second") == ["seal", "look", "peek"]
    assert git("second", "rev-parse", "--is-shallow-repository") == str(bool(options)).lower()


def test_a_project_in_a_subfolder():
    Path("first/evals").mkdir()
    ledger = Ledger("first/evals/.heldout", Remote(branch="evals/ledger"))
    for kind in ("seal", "look"):
        ledger.transact(lambda _, kind=kind: (kind, {}))
    assert len(git("remote.git", "show", "evals/ledger:ledger.jsonl").splitlines()) == 2


@needs_sh
def test_the_users_clone_is_left_as_it_was():
    Path("first/staged").write_text("x")
    git("first", "add", "staged")
    git("first", "config", "commit.gpgSign", "true")
    script("first/.git/hooks/pre-push", "exit 1")

    def state():
        listed = git("first", "--no-optional-locks", "status", "--porcelain", "-uall")
        return listed, Path("first/.git/index").read_bytes(), git("first", "show-ref", "--heads")

    before = state()
    add(clone("second"))
    add("first")
    assert state() == before
    assert not Path("first/.git/FETCH_HEAD").exists()


def test_16_clones_racing_for_3_looks_spend_exactly_3():
    start = threading.Barrier(16)

    def spend(name):
        calls = []

        def step(entries):
            if not calls:
                start.wait(120)  # All have seen the same ledger, so 15 pushes must lose.
            calls.append(len(entries))
            return ("look", {"by": name}) if len(entries) < 4 else None

        return shared(name).transact(step)[-1].data == {"by": name}

    names = [clone(f"clone{n}") for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        winners = {name for name, won in zip(names, pool.map(spend, names), strict=True) if won}
    assert len(winners) == 3
    assert winners == {entry.data["by"] for entry in shared("first").read()[1:]}
    assert git("remote.git", "rev-list", "--count", REF) == "4"


@needs_sh
@pytest.mark.parametrize(
    ("hook", "ending", "recorded"),
    [("pre-receive", "exit 1", []), ("pre-receive", "", ["look"]), ("post-receive", "", ["look"])],
)
def test_a_client_killed_mid_push(hook, ending, recorded):
    os.mkfifo("pushed")
    here = Path.cwd()
    # The wrapper lets the test wait for a push that outlives its client.
    script("receive", f'git receive-pack "$@"; echo > "{here}/pushed"')
    script(f"remote.git/hooks/{hook}", f'kill -9 "$CLIENT"; {ending}')
    git("first", "config", "remote.origin.receivepack", f'"{here}/receive"')
    client = (
        "import os; from heldout.holdout.ledger import Ledger, Remote;"
        "os.environ['CLIENT'] = str(os.getpid());"
        "Ledger('first/.heldout', Remote()).transact(lambda _: ('look', {})); print('answer')"
    )
    done = subprocess.run([sys.executable, "-c", client], capture_output=True)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, b"")
    Path("pushed").read_text()
    Path(f"remote.git/hooks/{hook}").unlink()
    git("first", "config", "--unset", "remote.origin.receivepack")
    add("first", "next")
    assert kinds(clone("second")) == ["seal", *recorded, "next"]


@needs_sh
def test_a_push_that_lands_but_reports_failure_counts_once():
    script("receive", 'git receive-pack "$@"; exit 1')
    git("first", "config", "remote.origin.receivepack", f'"{Path.cwd()}/receive"')
    add("first")
    assert kinds("first") == ["seal", "look"]


@needs_sh
def test_a_rejected_push_is_refused_and_shows_no_credentials(monkeypatch):
    monkeypatch.setattr("heldout.holdout.ledger.FAILED_PUSHES", 2)
    script("remote.git/hooks/pre-receive", "echo denied to https://u:hunter2@invalid/x; exit 1")
    with refused("ledger_push_rejected") as caught:
        add("first")
    assert "hunter2" not in str(caught.value)
    assert kinds("first") == ["seal"]


def test_a_push_to_another_repository_is_no_record():
    git(".", "init", "-q", "--bare", "fork.git")
    git("first", "config", "remote.origin.pushurl", str(Path("fork.git").absolute()))
    with refused("ledger_push_rejected"):
        add("first")


def test_an_unreachable_remote_gives_no_answer_but_the_ledger_reads_offline():
    add("first")
    Path("remote.git").rename("away.git")
    with refused("ledger_unreachable"):
        shared("first").transact(lambda _: pytest.fail("the step ran"))
    offline = Ledger("first/.heldout")
    assert [entry.kind for entry in offline.read()] == ["seal", "look"]
    with refused("ledger_remote_unnamed"):
        offline.transact(lambda _: ("look", {}))


@needs_sh
def test_a_remote_that_hangs_is_given_up(monkeypatch):
    script("hang", "exec sleep 600")
    git("first", "config", "remote.origin.uploadpack", f'"{Path.cwd()}/hang"')
    monkeypatch.setattr("heldout.storage.repository.SECONDS", 0.3)
    with refused("ledger_unreachable", "no answer in 0.3 seconds"):
        add("first")


@pytest.mark.parametrize("problem", ["shortened", "rewritten", "gone"])
def test_a_clone_that_saw_more_detects_a_changed_history(problem, new_machine):
    add("first")
    tip = git("remote.git", "rev-parse", REF)
    git("remote.git", "update-ref", *(["-d", REF] if problem == "gone" else [REF, f"{tip}~"]))
    if problem == "rewritten":
        new_machine()
        add(clone("second"), "note")
        add("second", "note")
    new_machine()
    with refused("ledger_rolled_back", problem):
        add("first")
    git("remote.git", "update-ref", REF, tip)
    assert kinds("first") == ["seal", "look"]


def test_a_new_clone_detects_a_deleted_branch(new_machine):
    git("remote.git", "update-ref", "-d", REF)
    new_machine()
    with refused("ledger_rolled_back"):
        add(clone("second"))


def test_a_new_clone_detects_a_reverted_look(new_machine):
    add("first")
    git(clone("editor", "-b", "heldout-ledger"), "revert", "--no-edit", "HEAD")
    git("editor", "push", "-q")
    new_machine()
    with refused("ledger_rolled_back"):
        add(clone("second", "--depth=1"))
    git("editor", "revert", "--no-edit", "HEAD")
    git("editor", "push", "-q")
    assert kinds("second") == ["seal", "look"]


def test_a_local_ledger_takes_its_looks_along_when_it_is_shared():
    folder, remote = "first/other/.heldout", Remote(branch="other")
    for kind in ("seal", "look"):
        Ledger(folder).transact(lambda _, kind=kind: (kind, {}))
    Ledger(folder, remote).transact(lambda _: ("next", {}))
    Path(clone("second"), "other").mkdir()
    entries = Ledger("second/other/.heldout", remote).read()
    assert [entry.kind for entry in entries] == ["seal", "look", "next"]


def test_a_branch_with_other_content_is_never_written():
    with refused("ledger_branch_foreign"):
        Ledger("first/.heldout", Remote(branch="main")).transact(lambda _: ("look", {}))


def test_a_folder_is_not_taken_for_a_remote():
    git("first", "init", "-q", "--bare", "inside")
    with refused("ledger_remote_missing"):
        Ledger("first/.heldout", Remote("inside")).read()


def test_names_are_only_names():
    names = "--upload-pack=x -o ext::x ../x /x a:b +a a..b a.lock a* @{u} https://u:hunter2@invalid"
    for name in [*names.split(), "", "a b", "a\n"]:
        for field in ("remote", "branch"):
            with pytest.raises(Refusal) as caught:
                Remote(**{field: name})
            assert "hunter2" not in str(caught.value)
