"""Anyone may reach the ranks' ports, so all that they trust is signed with the job's secret."""

import hmac
import os
from dataclasses import dataclass, field

from ddpnode import _core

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
            "share a home folder, give them all the same DDPNODE_SECRET, such as the output of `openssl rand -hex 16`"
        )


def of_job() -> Secret:
    return Secret(*_core.job_secret(os.path.expanduser("~")))
