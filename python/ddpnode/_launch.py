"""What started this process: its rank, and the bootstrap store, in which rank 0 tells the others its address.

A bootstrap store holds one text. Its `get` never waits, and gives "" while there is none. It is in use only during the
rendezvous, and `close` leaves nothing behind. `where` names it in messages.
"""

import contextlib
import hashlib
import os
import re
import socket
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from ddpnode import _core
from ddpnode._errors import Error


def is_listening(host: str, port: int) -> bool:
    """A `TCPStore` would try for minutes, deaf to Ctrl-C, and print a stack trace for each try."""
    with contextlib.suppress(OSError, UnicodeError), socket.create_connection((host, port), timeout=2):
        return True
    return False


def address_in(text: str) -> tuple[str, int] | None:
    """The host and port that a bootstrap store's text starts with. Anyone may have written it."""
    found = re.match(r"([\w.:-]{1,253}) (\d{1,5})\b", text, re.ASCII)
    return (found[1], int(found[2])) if found and int(found[2]) < 65536 else None


class TorchStore:
    """A key in a store of `torch.distributed`."""

    def __init__(self, store: Any, where: str, key: str = "address") -> None:
        self.where = where
        self._store = store
        self._key = f"ddpnode/{key}"
        self._has_set = False

    def set(self, text: str) -> None:
        self._store.set(self._key, text)
        self._has_set = True

    def get(self) -> str:
        return str(self._store.compare_set(self._key, "", "").decode(errors="replace"))  # get() would wait for the key

    def close(self) -> None:
        if self._has_set:
            self._store.set(self._key, "")
        self._store = None


class PortStore(TorchStore):
    """The same in a store on a known port. Unless torchrun's agent serves that, a rank does so while they meet."""

    def __init__(self, host: str, port: int, serves: bool, key: str = "address") -> None:
        super().__init__(None, f"{host}:{port}", key)
        self._address = (host, port)
        if serves:
            try:
                self._open("localhost", is_master=True, multi_tenant=True)
            except RuntimeError as error:
                raise Error(f"cannot listen on {self.where}: {error}. Set MASTER_PORT to a free port") from None

    def _open(self, host: str, **options: bool) -> None:
        from torch.distributed import TCPStore

        self._store = TCPStore(host, self._address[1], timeout=timedelta(seconds=60), wait_for_workers=False, **options)

    def set(self, text: str) -> None:
        if self._store is None:
            self._open(self._address[0])
        super().set(text)

    def get(self) -> str:
        try:
            if self._store is None and is_listening(*self._address):
                self._open(self._address[0])
            return "" if self._store is None else super().get()
        except RuntimeError:  # that was the store of a process group which has just been destroyed
            self._store = None
            return ""


class FileStore:
    """A hidden file in the folder that the launch began in, for a launcher that names no host."""

    def __init__(self) -> None:
        self._file = Path(os.environ.get("PWD", "."), f".ddpnode-{_launch_name(_address_of_hydra())}").absolute()
        self._has_set = False
        self.where = f"{self._file}, which all nodes must see, or else set MASTER_ADDR and MASTER_PORT"

    def set(self, text: str) -> None:
        posted = address_in(self.get())
        if posted and posted != address_in(text) and is_listening(*posted):
            raise Error(
                f"another launch, with rank 0 on {posted[0]}, is meeting in {self._file}. Give each launch a working "
                "directory of its own, or its own MASTER_ADDR and MASTER_PORT"
            )
        self._has_set = True
        self._file.write_text(f"{text}\n")

    def get(self) -> str:
        with contextlib.suppress(OSError):
            text, is_whole, _ = self._file.read_text(errors="replace").partition("\n")
            return text if is_whole else ""
        return ""

    def close(self) -> None:
        if self._has_set:
            with contextlib.suppress(OSError):
                self._file.unlink()


BootstrapStore = TorchStore | FileStore


def _launch_name(more: object = None) -> str:
    """The same on all ranks of a launch, and as far as the launcher tells, in no other."""
    names = "SLURM_JOB_ID", "LSB_JOBID", "LSB_JOBINDEX", "PBS_JOBID", "PMIX_NAMESPACE"
    return hashlib.sha256(repr([*map(os.environ.get, names), more]).encode()).hexdigest()[:16]


def _address_of_hydra() -> bytes | None:
    """MPICH's mpiexec names a launch in no variable, but it tells its proxy on each node where it listens."""
    process = os.getppid()
    with contextlib.suppress(OSError, ValueError):
        while process > 0:
            words = Path(f"/proc/{process}/cmdline").read_bytes().split(b"\0")
            if words[0].endswith(b"hydra_pmi_proxy"):
                return words[words.index(b"--control-port") + 1]
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def _port(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) < 65536:
        raise Error(f"MASTER_PORT must be a number from 1 to 65535, not {text!r}")
    return int(text)


@dataclass(frozen=True)
class Launch:
    launcher: str
    rank: int
    size: int

    def open_store(self) -> BootstrapStore:
        from torch import distributed

        if self.launcher == PROCESS_GROUP:
            store = distributed.distributed_c10d._get_default_store()
            return TorchStore(store, "the store of the process group")
        host, port = _core.master_address()
        if host and port:
            has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
            return PortStore(host, _port(port), serves=self.rank == 0 and not has_agent)
        if self.launcher.startswith("srun"):
            # Below the ports that Linux hands out by itself, and different for a job's steps and for neighbouring jobs.
            own = 20000 + (int(os.environ["SLURM_JOB_ID"]) * 97 + int(os.environ["SLURM_STEP_ID"])) % 12000
            is_first = os.environ["SLURM_NODEID"] == os.environ["SLURM_LOCALID"] == "0"
            return PortStore(_core.first_host_of_step(), _port(port) if port else own, is_first, _launch_name())
        return FileStore()


PROCESS_GROUP = "torch.distributed"


def _process_group() -> Any:
    """Imports nothing, and copes with an import that is under way."""
    world = getattr(sys.modules.get("torch.distributed"), "group", None)
    return world and world.WORLD


def of_process_group() -> Launch | None:
    group = _process_group()
    return None if group is None else Launch(PROCESS_GROUP, group.rank(), group.size())


_inherited_groups: list[object] = []
os.register_at_fork(after_in_child=lambda: _inherited_groups.append(_process_group()))


def has_inherited_group() -> bool:
    """Whether the process group is that of a process which this one is a fork of."""
    group = _process_group()
    return group is not None and any(group is one for one in _inherited_groups)


def current() -> Launch:
    launch = of_process_group() or Launch(*_core.read_launcher())
    if launch.size == 1 and "RANK" not in os.environ:
        return Launch(launch.launcher, 0, 1)
    if not launch.rank < launch.size:
        raise Error(f"this process is rank {launch.rank} of {launch.size}: check RANK and WORLD_SIZE")
    return launch
