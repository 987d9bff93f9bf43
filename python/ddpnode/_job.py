"""The ranks that work together."""

import contextlib
import functools
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ddpnode import _core, _launch, _process, _rendezvous
from ddpnode._errors import CollectiveError, Error, describe, import_torch

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """The layout of the job, as one rank sees it. Nodes are numbered in the order of their lowest ranks."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    node_rank: int
    node_count: int
    hostname: str

    @property
    def is_node_master(self) -> bool:
        """Whether this is the lowest rank of its node."""
        return self.local_rank == 0

    @property
    def is_global_master(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0


def job() -> Job:
    """The job of this process: that of `torch.distributed` if it has a process group, else that of its launcher.

    With neither, the job has one rank. The first call is collective, unless another collective call came before it.
    """
    return _joined().place


def scratch() -> Path:
    """A folder on this node's own disk, the same for the node's ranks and new for each job.

    What is left in it stays when the job ends. It is collective only if `job()` would be.
    """
    _process.start()
    return _joined().scratch


class Membership:
    """This process's part in a job."""

    def __init__(self, launch: _launch.Launch) -> None:
        self.process = os.getpid()
        self._turn = threading.Lock()
        self._call = ""
        heartbeats = _core.Heartbeats(launch.rank, launch.size)
        if launch.size == 1:
            self._id = os.urandom(8).hex()
            self.core = _core.Job(0, [(0, socket.gethostname())], self._id, heartbeats, None)
        else:
            self._join(launch, heartbeats)
        self.place = Job(*self.core.place())

    def _join(self, launch: _launch.Launch, heartbeats: _core.Heartbeats) -> None:
        import_torch(f"a job of {launch.size} ranks")
        from ddpnode import _gloo

        rendezvous = _rendezvous.meet(launch)
        self._id = rendezvous.secret.signature("id").hex()[:16]
        try:
            _gloo.SignedStore(rendezvous).set(f"beat/{launch.rank}", heartbeats.beat(False))  # rank 0 reads them all
            connections = _gloo.Connections(rendezvous, launch.rank)
        except Error:
            raise
        except RuntimeError as error:
            raise Error(
                f"rank {launch.rank} on {socket.gethostname()} cannot connect to the other ranks: {error}. "
                "If Gloo has chosen the wrong network, name the right one in GLOO_SOCKET_IFNAME"
            ) from error
        self.core = _core.Job(launch.rank, rendezvous.members, self._id, heartbeats, connections)
        _process.at_end(_gloo.HeartbeatThread(heartbeats, rendezvous, launch.rank).end)
        self.core.agree("job")  # all have closed the bootstrap store, so its port is free

    @functools.cached_property
    def scratch(self) -> Path:
        # It is never removed, since no rank knows that it is the last to use it.
        return _core.make_job_folder(f"{self._id}-{self.place.node_rank}")

    @contextlib.contextmanager
    def turn(self, name: str) -> Iterator[_core.Job]:
        """For a collective call, of which there is one at a time."""
        if self.process != os.getpid():
            raise Error(f"{name} is collective, but this process is a fork of rank {self.place.rank}, and no rank")
        if not self._turn.acquire(blocking=False):
            raise Error(f"{name} is collective, so it cannot run inside {self._call}, or beside it on another thread")
        try:
            self._call = name
            yield self.core
        finally:
            self._turn.release()


_JOINED_AS = "DDPNODE_JOINED_AS"
_membership: Membership | None = None


def known_rank() -> int | None:
    """This process's rank, if it has a job or a process group. Not collective."""
    if launch := _launch.of_process_group():
        return launch.rank
    return _membership.place.rank if _membership and _membership.place.size > 1 else None


def _is_current(membership: Membership) -> bool:
    """A job lasts, unless workers have been started since, as by Lightning or `mp.spawn`."""
    place = membership.place
    launch = _launch.current() if place.size == 1 else _launch.of_process_group()
    return launch is None or launch.size == place.size


def _joined() -> Membership:
    global _membership
    if _membership is not None and _is_current(_membership):
        return _membership
    _process.start()
    launch = _launch.current()
    _check_identity(launch)
    _membership = Membership(launch)
    return _membership


def _check_identity(launch: _launch.Launch) -> None:
    """A rank's children inherit the variables or the process group that make it a rank, and workers may lack them."""
    identity = f"rank {launch.rank} of {launch.size}"
    variables = str(_core.read_launcher()[1:])
    parent, _, parents_variables = os.environ.get(_JOINED_AS, "").partition(";")
    has_group = launch.launcher == _launch.PROCESS_GROUP
    if launch.size > 1 and (_launch.has_inherited_group() or _is_loader_worker()):
        raise _no_rank(identity)
    if not has_group and _process.is_child() and variables == parents_variables:
        raise _no_rank(parent)
    if launch.size > 1:
        os.environ[_JOINED_AS] = f"{identity};{variables}"
    elif not has_group and (
        _process.is_child() or os.environ.get("WORLD_SIZE", "1") != "1" or launch.launcher in ("blaunch", "Cray PALS")
    ):
        _process.log(
            "warning",
            "this process is a job of one rank. If it is one of several, call ddpnode after init_process_group, or set "
            "RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
        )


def _is_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def _no_rank(parent: str) -> Error:
    return Error(
        f"this process was started by {parent}, and is no rank itself. Pass it what it needs, and call ddpnode under "
        '`if __name__ == "__main__":`'
    )


def membership() -> Membership:
    """Collective, like `job()`. In a job of one rank, the child of a fork is a job of its own."""
    global _membership
    if _membership is not None and _membership.place.size == 1 and _membership.process != os.getpid():
        _membership = None
    return _joined()


def gather(core: _core.Job, name: str, work: Callable[[], T], to_all: bool = True) -> list[T]:
    """Each rank's result of `work`, on all ranks or only on rank 0. If it fails on any, all raise the same error.

    Collective, within a turn. `name` stands for the call in messages.
    """
    try:
        own, cause = pickle.dumps(work()), None
    except Exception as error:
        own, cause = b"", error
    try:
        return [pickle.loads(part) for part in core.gather(name, own, describe(cause) if cause else None, to_all)]
    except CollectiveError as error:
        raise error from cause


def from_rank_0(core: _core.Job, name: str, work: Callable[[], T]) -> T:
    """The same for `work` that only rank 0 does."""
    is_first = core.place()[0] == 0
    return gather(core, name, lambda: [work()] if is_first else [])[0][0]
