"""Keeps a DataLoader's workers alive through a stop signal that their rank catches, so that it can still save.

A scheduler signals all processes of a job. PyTorch gives each worker a handler that dies of SIGTERM, and has no public
hook for all loaders, so ours is put in place right after that one.
"""

import functools
import multiprocessing
import os
import sys
from typing import Any

from ddpnode import _core
from ddpnode._errors import import_torch


def _shield() -> None:
    """Takes effect only if this process is to become a worker."""
    module: Any = sys.modules.get("torch.utils.data._utils.signal_handling")
    set_handlers = getattr(module, "_set_worker_signal_handlers", None)
    if set_handlers is None or set_handlers.__module__ == __name__:
        return

    def set_handlers_and_ours() -> None:
        set_handlers()
        rank = multiprocessing.parent_process()
        _core.leave_stop_signals_to((rank and rank.pid) or os.getppid())

    module._set_worker_signal_handlers = set_handlers_and_ours


@functools.cache
def _plain_worker_loop() -> Any:
    return import_torch("a DataLoader").utils.data._utils.worker._worker_loop


def _worker_loop(*arguments: Any, **options: Any) -> None:
    """A worker that is no fork of its rank imports this module to find it."""
    loop = _plain_worker_loop()
    _shield()
    loop(*arguments, **options)


def shield_those_to_come() -> None:
    """For workers that are spawned, or come from a fork server, which must survive too. Forks need nothing."""
    from multiprocessing import forkserver

    import_torch("Checkpointer")
    _plain_worker_loop()  # before it is replaced
    vars(sys.modules["torch.utils.data._utils.worker"])["_worker_loop"] = _worker_loop
    preloaded = vars(forkserver)["_forkserver"]._preload_modules
    forkserver.set_forkserver_preload(list(dict.fromkeys([*preloaded, "ddpnode._fork_server"])))


os.register_at_fork(after_in_child=_shield)
if multiprocessing.current_process().name != "MainProcess":  # spawned, and perhaps before the Checkpointer was made
    _shield()
