"""What carries a job's bytes: a Gloo group for its messages, and its store for the heartbeats."""

import contextlib
import hmac
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from ddpnode import _core
from ddpnode._errors import Error
from ddpnode._rendezvous import Rendezvous, keys

_FOR_EVER = timedelta(days=3650)  # the heartbeats tell when to give up
_UNUSED_TAG = 40000
_PROOF_TAG = 40001


def _tensor_of(part: memoryview | None) -> torch.Tensor:
    """Shares the memory. A tensor cannot be made of no bytes, so one stands for them."""
    return torch.frombuffer(part or bytearray(1), dtype=torch.uint8)


class SignedStore(distributed.Store):
    """The rendezvous's store, less what a stranger has written there."""

    def __init__(self, rendezvous: Rendezvous) -> None:
        super().__init__()
        self._store = rendezvous.store
        self._secret = rendezvous.secret

    def set(self, key: str, value: bytes) -> None:  # type: ignore[override]
        self._store.set(key, self._secret.sign(key, value))

    def wait(self, *arguments: Any) -> None:
        self._store.wait(*arguments)

    def get(self, key: str) -> bytes:
        [value] = self.verified([key])
        if value is None:
            raise Error(self._secret.refusal(f"whoever wrote {key} to the job's store"))
        return value

    def verified(self, names: list[str]) -> list[bytes | None]:
        return list(map(self._secret.verified, names, self._store.multi_get(names)))


class Connections:
    """Unknown to `torch.distributed`, so process groups may come and go beside it. See binding/gloo_connections.hpp."""

    def __init__(self, rendezvous: Rendezvous, rank: int) -> None:
        timeout = _core.StallClock().timeout
        size = len(rendezvous.members)
        self._store = SignedStore(rendezvous)  # Gloo keeps only its C++ half alive
        self._group = distributed.ProcessGroupGloo(distributed.PrefixStore("gloo", self._store), rank, size, timeout)
        self._peers = [peer for peer in range(size) if peer != rank]
        self._exchange_proofs(rendezvous, rank)

    def _exchange_proofs(self, rendezvous: Rendezvous, rank: int) -> None:
        """Gloo calls only signed addresses, but takes any caller for the rank that it claims to be."""

        def proof(sender: int, receiver: int) -> bytearray:
            return bytearray(rendezvous.secret.signature(f"connection {sender} {receiver}"))

        heard = {peer: bytearray(len(proof(0, 0))) for peer in self._peers}
        works = [self._group.recv([_tensor_of(memoryview(heard[peer]))], peer, _PROOF_TAG) for peer in self._peers]
        works += [self._group.send([_tensor_of(memoryview(proof(rank, peer)))], peer, _PROOF_TAG) for peer in heard]
        for work in works:
            work.wait()
        for peer, shown in heard.items():
            if not hmac.compare_digest(shown, proof(peer, rank)):
                self.close()
                raise Error(rendezvous.secret.refusal(f"the process that connected as rank {peer}"))

    def start(self, sends: bool, peer: int, tag: int, *parts: memoryview | None) -> Callable[[], str | None]:
        """Starts a message for each part. The result waits for them, and returns what went wrong."""
        move = self._group.send if sends else self._group.recv
        try:
            works = [move([_tensor_of(part)], peer, tag) for part in parts]
        except RuntimeError as error:
            return str(error).__str__

        def wait() -> str | None:
            try:
                for work in works:
                    work.wait(_FOR_EVER)
            except RuntimeError as error:
                return str(error)
            return None

        return wait

    def failure_with(self, peer: int) -> str | None:
        """Why the connection has ended, if it has. If not, Gloo is left with a receive that nothing will match."""
        try:
            self._group.recv([_tensor_of(None)], peer, _UNUSED_TAG)
        except RuntimeError as error:
            return str(error)
        return None

    def close(self) -> None:
        """Gloo has no call for this, but when a wait times out, it closes all connections and ends all other waits."""
        for peer in self._peers:  # with one that has hung up, it fails before it waits
            with contextlib.suppress(RuntimeError):
                self._group.recv([_tensor_of(None)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))


class HeartbeatThread:
    """The thread that carries the heartbeats. A forged one counts as none."""

    def __init__(self, heartbeats: _core.Heartbeats, rendezvous: Rendezvous, rank: int) -> None:
        self._heartbeats = heartbeats
        self._store = SignedStore(rendezvous)
        self._key = f"beat/{rank}"
        self._keys = keys("beat", len(rendezvous.members))
        self._latest = [heartbeats.beat(False)] * len(self._keys)
        rendezvous.store.set_timeout(timedelta(days=20))  # from now on the heartbeats tell who is frozen
        self._ending = threading.Event()
        self._thread = threading.Thread(
            target=self._ask if rank else self._answer, name="ddpnode heartbeats", daemon=True
        )
        self._thread.start()

    def end(self) -> None:
        self._ending.set()
        self._thread.join(8 * self._heartbeats.interval)

    def _ask(self) -> None:
        beats = self._heartbeats
        try:
            while not self._ending.wait(beats.pause) and not beats.has_rank_0_ended:
                self._store.set(self._key, beats.beat(False))
                if digest := self._store.verified(["digest"])[0]:
                    beats.take(digest)
            self._store.set(self._key, beats.beat(True))
        except RuntimeError:
            beats.note_end_of_rank_0()

    def _answer(self) -> None:
        while True:
            self._answer_once(last=False)
            if self._ending.wait(self._heartbeats.pause):
                break
        # The store ends with this process, and PyTorch prints a stack trace on each rank that still asks it.
        deadline = time.monotonic() + 4 * self._heartbeats.interval
        while not self._answer_once(last=True) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _answer_once(self, last: bool) -> bool:
        self._store.set(self._key, self._heartbeats.beat(last))
        self._latest = [new or old for new, old in zip(self._store.verified(self._keys), self._latest, strict=True)]
        answer, all_have_ended = self._heartbeats.answer(self._latest)
        self._heartbeats.take(answer)
        self._store.set("digest", answer)
        return all_have_ended
