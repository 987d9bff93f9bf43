"""`torch.save`, but whole or not at all, and not stopped by a file system that hangs."""

import errno
import multiprocessing
import os
import shutil
from typing import Any

from ddpnode import _core, _outbox
from ddpnode._arguments import AnyPath
from ddpnode._errors import Error, import_torch


def save(obj: object, path: AnyPath, *, background: bool = False, **options: Any) -> None:
    """Like `torch.save`, to which `options` go: returns once the file is at `path`, and raises if it cannot be written.

    The file appears whole or not at all, with the permissions that `torch.save` would leave. It goes by way of this
    node's own disk, so when the file system has hung for 10 s, the call returns with a warning, and the file follows
    in the background. Not collective: save on one rank, or give each rank a path of its own.

    With `background=True` it returns as soon as `obj` is on this node's disk. This process's own attempt to open, copy,
    rename or remove the path then waits for the file. Before anybody else looks at it, call `wait()`.

    In a daemon process, such as a worker of a `multiprocessing.Pool`, it always waits until the file is safe.
    """
    name = _core.as_path("path", path)
    if os.path.basename(name) in ("", ".", "..") or "://" in name:
        raise ValueError(f"path must name a file, not {name!r}")
    blocks = not _core.as_flag("background", background)
    torch = import_torch("ddpnode.save")

    def write(local: os.PathLike[str]) -> None:
        try:
            with open(local, "wb") as file:  # given a name, PyTorch would not say why a write fails
                torch.save(obj, file, **options)
        except Exception as error:
            raise explain(error, name, local) from error

    try:
        _outbox.send(name, write, is_save=True, blocks=blocks)
    except Error as error:
        cause = _system_error(error.__cause__)
        if cause is None or cause.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _outbox.wait()  # the copies of earlier saves make room as they arrive
        _outbox.send(name, write, is_save=True, blocks=blocks)
    if multiprocessing.current_process().daemon:  # its parent may kill it without a word
        _outbox.wait()


def _system_error(error: BaseException | None) -> OSError | None:
    """PyTorch raises an error of its own while it handles that of a write."""
    return next((one for one in (error, error and error.__context__) if isinstance(one, OSError)), None)


def explain(error: Exception, name: str, local: os.PathLike[str]) -> Exception:
    """What to raise when the object for `name` could not be written to `local`."""
    cause = _system_error(error)
    if cause is None:
        kind = next((one for one in (TypeError, ValueError) if isinstance(error, one)), Error)
        return kind(f"cannot save {name}: {error}")
    free = shutil.disk_usage(os.path.dirname(local)).free
    return Error(
        f"cannot save {name}: writing {local} failed: {cause.strerror or cause}, with {free} bytes free. "
        "Name another scratch folder with DDPNODE_SCRATCH"
    )


def wait() -> None:
    """Returns once all that this process has saved is safe on the shared file system. Not collective.

    If the file system fails, or stands still for the stall time-out, it raises an `Error` that says where the copies
    are. They stay, and are still sent if it comes back. This also runs at exit, where a failure makes the exit code 1.
    """
    failures = []
    for one in list(_outbox.waits.values()):
        try:
            one()
        except Error as error:
            failures.append(str(error))
    if failures:
        raise Error("; ".join(dict.fromkeys(failures)))
