"""How the ranks of a job find each other. Rank 0 opens the job's store, and puts its address in the bootstrap store.

Anyone who reaches either store can read and write there. So the address and each rank's record are signed with the
job's secret, and all that follows with a secret of this rendezvous, against replays of an earlier one.
"""

import contextlib
import hmac
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ddpnode import _core, _process, _secret
from ddpnode._errors import Error
from ddpnode._launch import BootstrapStore, Launch, address_in, is_listening


@dataclass(frozen=True)
class Rendezvous:
    store: Any
    secret: _secret.Secret
    members: list[tuple[int, str]]
    """Each rank's node and host."""


def meet(launch: Launch) -> Rendezvous:
    """By the time that it returns, this rank has closed the bootstrap store."""
    secret = _secret.of_job()
    with contextlib.closing(launch.open_store()) as bootstrap:
        try:
            store = _serve(bootstrap, secret) if launch.rank == 0 else _connect(launch, bootstrap, secret)
            records = _arrive(launch, store, secret)
        except Error:
            raise
        except (OSError, RuntimeError) as error:
            raise Error(f"{_name_of(launch)} cannot meet the other ranks at {bootstrap.where}: {error}") from error
    nodes: dict[tuple[str, str], int] = {}
    places = (record.decode().split(" ", 2) for record in records)
    members = [(nodes.setdefault((boot, host), len(nodes)), host) for _, boot, host in places]
    return Rendezvous(store, secret.derive(b"\n".join(records)), members)


def keys(kind: str, size: int) -> list[str]:
    return [f"{kind}/{rank}" for rank in range(size)]


def _name_of(launch: Launch) -> str:
    return f"rank {launch.rank} on {socket.gethostname()}"


def _open_store(host: str, port: int, is_master: bool) -> Any:
    from torch.distributed import TCPStore

    return TCPStore(host, port, is_master=is_master, timeout=_core.StallClock().timeout, wait_for_workers=False)


def _signed_address(secret: _secret.Secret, host: str, port: int) -> str:
    return f"{host} {port} {secret.signature('address', f'{host} {port}'.encode()).hex()}"


def _serve(bootstrap: BootstrapStore, secret: _secret.Secret) -> Any:
    store = _open_store("localhost", 0, is_master=True)
    bootstrap.set(_signed_address(secret, socket.gethostname(), store.port))
    return store


def _connect(launch: Launch, bootstrap: BootstrapStore, secret: _secret.Secret) -> Any:
    addresses: list[tuple[str, int]] = []

    def find_open_address() -> int:
        text = bootstrap.get()  # each time, since it may be from a launch that was killed
        if not (posted := address_in(text)):
            return 0
        addresses[:] = [(name, posted[1]) for name in (_core.master_address()[0], posted[0]) if name]
        for address in addresses:
            if is_listening(*address):
                if not hmac.compare_digest(text.encode(), _signed_address(secret, *posted).encode()):
                    raise Error(f"{_name_of(launch)}: {secret.refusal(f'rank 0 at {posted[0]}:{posted[1]}')}")
                addresses[:] = [address]
                return 1
        return 0

    def whom() -> str:
        return f"rank 0 (at {' or '.join(f'{host}:{port}' for host, port in addresses) or bootstrap.where})"

    _wait(launch, find_open_address, 1, whom)
    return _open_store(*addresses[0], is_master=False)


def _arrive(launch: Launch, store: Any, secret: _secret.Secret) -> list[bytes]:
    """Returns each rank's record: a new random number, its boot id and its host."""
    if store.add(f"claims/{launch.rank}", 1) > 1:
        raise Error(
            f"two processes are rank {launch.rank} of this job. Where a script starts workers of its own, they must "
            "call init_process_group first, or set RANK and WORLD_SIZE"
        )
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()  # hosts may share a name
    names = keys("member", launch.size)
    own = f"{secrets.token_hex(16)} {boot} {socket.gethostname()}".encode()
    store.set(names[launch.rank], secret.sign(names[launch.rank], own))
    store.add("arrived", 1)

    def absent() -> str:
        ranks = [str(rank) for rank, key in enumerate(names) if not store.check([key])]
        return f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks[:10])}{' and more' * (len(ranks) > 10)}"

    _wait(launch, lambda: store.add("arrived", 0), launch.size, absent)
    records = []
    for rank, signed in enumerate(store.multi_get(names)):
        record = secret.verified(names[rank], signed)
        if record is None or (rank == launch.rank and record != own):
            raise Error(f"{_name_of(launch)}: {secret.refusal(f'the process that joined as rank {rank}')}")
        records.append(record)
    return records


def _wait(launch: Launch, count: Callable[[], int], goal: int, whom: Callable[[], str]) -> None:
    clock = _core.StallClock()
    pause = 0.002
    while (reached := count()) < goal:
        clock.observe(reached)
        if clock.expired() or clock.warning_is_due():
            text = (
                f"{_name_of(launch)} has waited {clock.idle} for {whom()} to join the job of {launch.size} ranks that "
                f"{launch.launcher} started. Every rank must call ddpnode.job(), or the same collective call"
            )
            if clock.expired():
                raise Error(text)
            _process.log("warning", text)
        time.sleep(pause)
        pause = min(pause * 1.1, 0.05 + launch.size / 5000)  # one process answers them all
