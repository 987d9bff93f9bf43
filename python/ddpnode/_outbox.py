"""This process's files on their way from scratch to the shared file system. Nothing here is collective."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from ddpnode import _audit, _core, _job, _process
from ddpnode._errors import Error

waits: dict[object, Callable[[], None]] = {}
"""What `ddpnode.wait()` calls, by its owner. Each raises `Error` if something is not safe."""
os.register_at_fork(after_in_child=waits.clear)


@_process.per_process
def _open() -> tuple[_core.Outbox, Path]:
    """Looks for scratch only once: later on, one of the candidates may be on the very file system that hangs."""
    _process.start()
    root = _core.make_job_folder(f"{os.urandom(8).hex()}-outbox")
    rank = _job.known_rank()
    outbox = _core.open_outbox(_core.read_launcher()[1] if rank is None else rank)
    waits[outbox] = functools.partial(_wait, outbox)
    _process.at_end(functools.partial(_core.remove_job_folder_if_empty, root))
    _process.at_end(functools.partial(_wait_at_end, outbox))
    return outbox, root


def new_folder() -> Path:
    """An empty folder on this node's scratch. The caller removes it."""
    root = _open()[1]
    try:
        root.mkdir(parents=True, exist_ok=True)  # a cleaner of scratch may have removed it
        return Path(tempfile.mkdtemp(prefix="", dir=root))
    except OSError as error:
        raise Error(f"cannot use scratch: {error}. Name another folder with DDPNODE_SCRATCH") from error


def send(
    destination: str | os.PathLike[str],
    make: Callable[[Path], object],
    *,
    is_save: bool = False,
    blocks: bool = False,
    needs: Iterable[Path] = (),
) -> bool:
    """Calls `make` with a path on scratch, at which to make a file, and sends that on. Returns whether it is there.

    It takes the place of whatever is at `destination`, whole or not at all, and of one that still waits to go there.

    Args:
        is_save: It stands for a write to `destination`. It gets the permissions of such a write, and this process's
            own use of the path waits for it.
        blocks: For a save: return once it is there or the file system hangs, and raise if it fails.
        needs: With `blocks`: files, of any rank, that must have arrived before this one.
    """
    target = Path(destination).absolute()
    folder = new_folder()
    part, local = folder / ".ddpnode-part", folder / target.name
    try:
        make(part)
        try:
            part.rename(local)
            (folder / ".ddpnode-destination").write_bytes(os.fsencode(target))  # for `ddpnode cache`, after a kill
        except OSError as error:
            raise Error(f"cannot save {target}: {error}") from error
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    outbox, root = _open()
    if is_save:
        _audit.watch(outbox, root)
    try:
        if blocks:
            return outbox.save(local, target, list(needs))
        outbox.send(local, target, is_save)
        return False
    finally:
        if _process.has_ended:
            _process.run_and_log_failure(functools.partial(_wait_at_end, outbox))


def remove(path: str | os.PathLike[str]) -> None:
    """Removes a file or a folder in the background, once all that was saved is safe. Drops what waits to go there."""
    _open()[0].remove(Path(path).absolute())


def give_up(destination: Path) -> None:
    """Drops what still waits to go there. Whatever has arrived stays."""
    _open()[0].give_up(destination)


def wait() -> None:
    """Like `ddpnode.wait()`, but only for what was given to `send` and `remove`."""
    _wait(_open()[0])


def _wait(outbox: _core.Outbox) -> None:
    outbox.wait()
    if report := outbox.report():
        raise Error(report)


def _wait_at_end(outbox: _core.Outbox) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        outbox.wait()
    if report := outbox.report():
        raise Error(f"this process ends, but {report}. Fetch what you need before the site clears scratch")
