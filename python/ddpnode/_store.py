"""A checkpoint directory that this job has taken: what the Checkpointer and the plug-ins have in common."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NoReturn, Protocol

from ddpnode import _core, _job, _outbox, _process, _saving, _workers
from ddpnode._errors import CollectiveError, Error, Preempted, describe

File = tuple[str, int, bool]
"""A name, a size, and whether all ranks have its bytes and list it. Else only one rank lists it."""

_DEFAULTS = {
    "higher_is_better": False,
    "counts_best": False,
    "every_steps": 0,
    "every": None,
    "stall_timeout": None,
    "preemption": False,
    "is_for_plug_in": False,
    "has_resumed": False,
}


class Content(Protocol):
    """What one rank has of a checkpoint."""

    def files(self) -> list[File]: ...
    def fill(self, snapshot: _core.Snapshot) -> None: ...


class Store:
    """Making it is collective, like all its methods but `close`. python/binding/checkpoints.hpp reads the options."""

    def __init__(self, directories: list[str], **options: object) -> None:
        self.membership = _job.membership()
        if options.get("preemption"):
            _workers.shield_those_to_come()
        with self.membership.turn("Checkpointer") as job:
            self._core = _core.open_checkpoints(job, directories, **_DEFAULTS | options)
        _outbox.waits[self._core] = self._core.drain
        self.close = functools.partial(_close, self._core, _outbox.waits)
        _process.at_end(self.close)

    @contextlib.contextmanager
    def turn(self, method: str) -> Iterator[_core.Checkpoints]:
        with self.membership.turn(f"Checkpointer.{method}"):
            if self._core not in _outbox.waits:
                raise Error(f"Checkpointer.{method} was called after close(), or in the child of a fork")
            yield self._core

    def due(self, step: int) -> bool:
        with self.turn("due") as store:
            return store.due(_core.as_whole("step", step, least=0))

    def save(self, step: int, score: float | None, collect: Callable[[], Content]) -> str | None:
        """`collect` is collective. Returns a message for `stop` if the job must stop."""
        with self.turn("save") as store:
            content, snapshot, cause = collect(), None, None
            try:
                snapshot = store.snapshot(step, content.files())
                content.fill(snapshot)
            except CollectiveError:
                raise
            except Exception as error:
                cause = error
            try:
                return store.save(step, score, snapshot, describe(cause) if cause else None)
            except CollectiveError as error:
                raise error from cause

    def wait(self, includes_checks: bool = False) -> None:
        """With `includes_checks`, also for the reading back and pruning that follow."""
        with self.turn("wait") as store:
            store.wait(includes_checks)

    def stop(self, message: str, step: int) -> NoReturn:
        """Raises `Preempted` once all that any rank has saved is safe."""
        self.wait()
        try:
            _saving.wait()
        except Error as error:
            _process.log("error", str(error))  # the next run can still resume
        with self.membership.turn("Checkpointer.save") as job:
            job.agree("the end of Checkpointer.save")  # once one rank exits, the launcher kills the rest
        if self.membership.place.is_global_master:
            _process.log("warning", message)  # a SystemExit prints nothing
        raise Preempted(message, step)


def _close(store: _core.Checkpoints, open_ones: dict[object, Callable[[], None]]) -> None:
    if open_ones.pop(store, None):
        store.close()
