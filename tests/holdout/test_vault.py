import hashlib
import secrets
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from pyrage import x25519

from heldout.core.findings import Refusal
from heldout.holdout import corpus, vault
from heldout.holdout.project import Project
from support import FIXTURES, refused

TEXT = b'{"id": "q1", "expected": "the held-out answer"}\n'

needs_age = pytest.mark.skipif(not shutil.which("age"), reason="the age program is absent")
needs_ssh = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is absent")


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("HELDOUT_KEY", raising=False)
    monkeypatch.delenv("HELDOUT_KEY_FILE", raising=False)


def age_pair():
    identity = x25519.Identity.generate()
    return str(identity), str(identity.to_public())


def ssh_pair(kind="ed25519", passphrase=""):
    size = ["-b", "2048"] if kind == "rsa" else []
    command = ["ssh-keygen", "-q", "-t", kind, *size, "-N", passphrase, "-C", "a b", "-f", "id"]
    subprocess.run(command, check=True)
    return Path("id").read_text(), Path("id.pub").read_text()


def refusal(call, *arguments):
    """All that a traceback would show of the refusal."""
    with pytest.raises(Refusal) as caught:
        call(*arguments)
    return "".join(traceback.format_exception(caught.value))


def test_each_recipient_opens_it_from_a_variable_or_a_file(monkeypatch):
    pairs = [age_pair() for _ in range(3)]
    sealed = vault.encrypt(TEXT, [public for _, public in pairs])
    assert b"held-out answer" not in sealed
    Path("first").write_text(f"# public key: {pairs[0][1]}\r\n{pairs[0][0]}\r\n")
    Path("second").write_text(f"{age_pair()[0]}\n{pairs[1][0]}\n", encoding="utf-16")
    assert vault.decrypt(sealed, "vault", "first") == TEXT
    monkeypatch.setenv("HELDOUT_KEY_FILE", "second")
    assert vault.decrypt(sealed, "vault") == TEXT
    monkeypatch.delenv("HELDOUT_KEY_FILE")
    monkeypatch.setenv("HELDOUT_KEY", pairs[2][0])
    assert vault.decrypt(sealed, "vault") == TEXT
    assert sorted(path.name for path in Path().iterdir()) == ["first", "second"]


@needs_ssh
@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_ssh_keys(kind, monkeypatch):
    secret, public = ssh_pair(kind)
    assert vault.public_keys([public, "id.pub"]) == [public.removesuffix(" a b\n")]
    sealed = vault.encrypt(TEXT, ["id.pub"])
    monkeypatch.setenv("HELDOUT_KEY", secret.strip())
    assert vault.decrypt(sealed, "vault") == TEXT
    for recipient in (secret, "id"):
        said = refusal(vault.encrypt, TEXT, [recipient])
        assert "this is a secret key" in said
        assert secret.splitlines()[2] not in said


@needs_ssh
@pytest.mark.parametrize(("kind", "passphrase"), [("ed25519", "open sesame"), ("ecdsa", "")])
def test_an_ssh_key_that_cannot_be_used_is_refused_without_a_prompt(kind, passphrase):
    ssh_pair(kind, passphrase)
    sealed = vault.encrypt(TEXT, [age_pair()[1]])
    assert "with no passphrase" in refusal(vault.decrypt, sealed, "vault", "id")


@needs_age
@pytest.mark.parametrize("pair", [age_pair, pytest.param(ssh_pair, marks=needs_ssh)])
def test_the_age_program_agrees_in_both_directions(pair):
    secret, public = pair()
    Path("key").write_text(secret)

    def age(*arguments, stdin):
        return subprocess.run(["age", *arguments], input=stdin, capture_output=True, check=True)

    assert age("-d", "-i", "key", stdin=vault.encrypt(TEXT, [public])).stdout == TEXT
    assert vault.decrypt(age("-r", public.strip(), stdin=TEXT).stdout, "vault", "key") == TEXT


def test_no_refusal_repeats_a_key(monkeypatch):
    secret, public = age_pair()
    sealed = vault.encrypt(TEXT, [age_pair()[1]])
    said = {
        "is a secret key": refusal(vault.encrypt, TEXT, [public, secret]),
        "neither a public key": refusal(vault.encrypt, TEXT, [secret[4:]]),
        "the key file: this is not the path": refusal(vault.decrypt, sealed, "vault", secret),
    }
    for problem, variable, value in [
        ("does not open the vault", "HELDOUT_KEY", secret),
        ("not a secret key", "HELDOUT_KEY", secret[:-1]),
        ("not the public key", "HELDOUT_KEY", public),
        ("no key was given", "HELDOUT_KEY", ""),
        ("HELDOUT_KEY_FILE: this is not the path", "HELDOUT_KEY_FILE", secret),
    ]:
        monkeypatch.setenv(variable, value)
        said[problem] = refusal(vault.decrypt, sealed, "vault")
    for problem, message in said.items():
        assert problem in message
        assert secret[20:40] not in message


@pytest.mark.parametrize("recipients", [[""], ["age1abc"], ["ssh-ed25519 AAAA"], ["a\0"], ["."]])
def test_bad_recipients(recipients):
    assert "recipient" in refusal(vault.encrypt, TEXT, recipients)


def test_any_changed_or_missing_byte_is_refused(monkeypatch):
    secret, public = age_pair()
    monkeypatch.setenv("HELDOUT_KEY", secret)
    sealed = vault.encrypt(TEXT, [public])
    for at in range(len(sealed)):
        for damaged in (sealed[:at], sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]):
            with pytest.raises(Refusal):
                vault.decrypt(damaged, "vault")
    assert "edited or damaged" in refusal(vault.decrypt, sealed[:-1], "vault")


def test_keyed_digest_is_hmac_sha256():
    """Test case 2 of RFC 4231."""
    text = "what do ya want for nothing?"
    expected = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    assert vault.keyed_digest("Jefe", text) == expected
    assert list(vault.keyed_digests("Jefe", [text, text])) == [expected, expected]
    assert secrets.token_hex(32) != secrets.token_hex(32)


def opened(content):
    project, name = Project(Path.cwd()), hashlib.sha256(content).hexdigest()
    project.store.write(project.store.vault_path(name), content)
    return corpus.open_vault(project, name, FIXTURES / "formats/vault-v1.key")


def test_the_stored_sample_opens_and_a_newer_format_does_not():
    sample = (FIXTURES / "formats/vault-v1.age").read_bytes()
    assert opened(sample) == ("ab" * 32, [{"id": "q1", "input": "2 + 2?", "expected": "4"}])
    secret = (FIXTURES / "formats/vault-v1.key").read_text().split()[-1]
    public = str(x25519.Identity.from_str(secret).to_public())
    newer = vault.encrypt(b'{"format": "heldout-vault/v2"}\n', [public])
    assert "Upgrade heldout" in refusal(opened, newer)


def test_without_its_library_a_vault_says_what_to_install(monkeypatch):
    _, public = age_pair()
    monkeypatch.setitem(sys.modules, "pyrage", None)
    with refused("pyrage_missing"):
        vault.encrypt(TEXT, [public])
