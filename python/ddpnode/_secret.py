"""What only the ranks of a job know. Anyone may reach their ports, so all that they trust is signed with it."""

import contextlib
import hmac
import os
import secrets
import stat
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from ddpnode import _shared
from ddpnode._errors import Error

_VARIABLE = "DDPNODE_SECRET"
_SHORTEST = 16  # a stranger can test guesses against a signature at leisure
_SIGNATURE_BYTES = 32


@dataclass(frozen=True)
class Secret:
    origin: str
    """For messages."""
    key: bytes = field(repr=False)

    def signature(self, name: str, value: bytes = b"") -> bytes:
        """The name says what the value is for, so that it can stand for no other."""
        return hmac.digest(self.key, name.encode() + b"\0" + value, "sha256")

    def sign(self, name: str, value: bytes) -> bytes:
        return self.signature(name, value) + value

    def verified(self, name: str, signed: bytes) -> bytes | None:
        """The value, if `sign` made this."""
        value = signed[_SIGNATURE_BYTES:]
        return value if hmac.compare_digest(signed, self.sign(name, value)) else None

    def derive(self, context: bytes) -> "Secret":
        return Secret(self.origin, self.signature("derived", context))

    def refusal(self, whom: str) -> str:
        return (
            f"{whom} has not proved this job's secret, which this rank has from {self.origin}. If the ranks do not "
            f"share a home folder, give them all the same {_VARIABLE}, such as the output of `openssl rand -hex 16`"
        )


def of_job() -> Secret:
    """`ddpnode run` makes one for each launch. Other launchers hand out none, so there it is the user's own file."""
    if text := os.environ.get(_VARIABLE, "").strip():
        if len(text) < _SHORTEST:
            raise Error(f"{_VARIABLE} must have at least {_SHORTEST} characters")
        return Secret(_VARIABLE, os.fsencode(text))
    return _shared.watched(f"read the ranks' secret, which {_VARIABLE} may give instead", _of_user)


def _of_user() -> Secret:
    folder = Path(os.path.expanduser("~/.ddpnode"))
    if folder.is_absolute():
        with contextlib.suppress(OSError):  # a container may have no home, or one that is read-only
            return _read_or_make(folder)
    return _read_or_make(Path(f"/tmp/ddpnode-secret-{os.geteuid()}"))  # serves the ranks of one host


def _read_or_make(folder: Path) -> Secret:
    path = folder / "secret"
    if not path.exists():
        folder.mkdir(mode=0o700, exist_ok=True)
        # Ranks race to make it. A link never replaces, so one wins, and its file is whole when it appears.
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft, contextlib.suppress(FileExistsError):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    with open(path, "rb") as file:
        status, key = os.fstat(file.fileno()), file.read().strip()
    owners = {status.st_uid, folder.lstat().st_uid}
    if owners != {os.geteuid()} or stat.S_IMODE(status.st_mode) & 0o077 or len(key) < _SHORTEST:
        raise Error(
            f"{path} is no secret: it and its folder must be this user's, and it must have mode 600 and at least "
            f"{_SHORTEST} characters. Remove it, and a new one is made, or set {_VARIABLE}"
        )
    return Secret(str(path), key)
