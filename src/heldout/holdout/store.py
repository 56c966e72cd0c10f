"""The files of `.heldout/` beside the ledger. It knows each by its digest, so edits show."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from heldout.core.findings import Refusal
from heldout.holdout import ledger_files, seal
from heldout.holdout.seal import Seal


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def optimize(self) -> Path:
        """The open cases of a corpus whose held-out ones are in a vault."""
        return self.folder / "optimize.jsonl"

    def vault_path(self, name: str) -> Path:
        return self.folder / f"vault-{name[:12]}.age"

    def _seal_paths(self, name: str) -> tuple[Path, Path]:
        """The seal, and the user's spare, with which a restored ledger works again."""
        file = f"seal-{name[:12]}.json"
        return self.folder / file, ledger_files.state_folder() / "seals" / file

    def read_seal(self, name: str) -> Seal:
        path, spare = self._seal_paths(name)
        content = ledger_files.read(path) or ledger_files.read(spare)
        return seal.decode(_checked(content, name, path, "seal"), str(path))

    def read_vault(self, name: str) -> bytes:
        path = self.vault_path(name)
        return _checked(ledger_files.read(path), name, path, "vault")

    def write_seal(self, sealed: Seal) -> str:
        content = msgspec.json.encode(sealed)
        path, spare = self._seal_paths(name := digest(content))
        self.write(path, content)
        with ledger_files.locked(spare.parent / "copy.lock"):
            ledger_files.replace(spare, content, spare.parent)
        return name

    def remove_seal(self, name: str) -> None:
        for path in self._seal_paths(name):
            with suppress(OSError):
                path.unlink()

    def write(self, path: Path, content: bytes) -> None:
        scratch = self.folder / "local"
        with ledger_files.locked(scratch / "files.lock"):
            ledger_files.replace(path, content, scratch)


def _checked(content: bytes, name: str, path: Path, kind: str) -> bytes:
    if digest(content) != name:
        raise Refusal.of(
            "stored_file_damaged",
            str(path),
            kind=kind,
            value="edited or damaged" if content else "missing",
        )
    return content
