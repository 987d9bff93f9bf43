"""Checkpoints that outlast a hung file system, a full quota and a killed job."""

import contextlib
import functools
import io
import json
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, SupportsFloat

from ddpnode import _arguments, _core, _job, _outbox, _process, _saving, _state, _workers
from ddpnode._arguments import AnyPath, Duration
from ddpnode._errors import CollectiveError, Error, Preempted, describe, import_torch


class Checkpointer:
    """Saves a job's state in the background, keeps the newest and the best, and brings the newest whole one back.

    Making one is collective, like all its methods but `close`. It creates the directory, and takes it for this job.

    Args:
        directory: A folder on the shared file system.
        keep: How many of the newest checkpoints stay. The one with the best score stays too.
        every_steps: `due` is true at each multiple of this many steps. 0: never.
        every: `due` is true this long after the last save, in seconds or as a `timedelta`.
        higher_is_better: Of scores.
        second_directory: Gets each checkpoint too. Put it on another file system.
        stall_timeout: Seconds without progress before a wait fails. Default: DDPNODE_STALL_TIMEOUT, else 600.
        preemption: Catch SIGUSR1, USR2, URG and TERM, and mind the job's end time. `due` is then true, and `save`
            raises `Preempted`.
    """

    def __init__(
        self,
        directory: AnyPath,
        *,
        keep: int = 3,
        every_steps: int = 0,
        every: Duration | None = None,
        higher_is_better: bool = False,
        second_directory: AnyPath | None = None,
        stall_timeout: Duration | None = None,
        preemption: bool = False,
    ) -> None:
        directories = [_core.as_path("directory", directory)]
        if second_directory is not None:
            directories.append(_core.as_path("second_directory", second_directory))
        self._membership = _job.membership()
        self._serialiser = _state.Serialiser(self._membership.place.size)
        if preemption:
            _workers.shield_those_to_come()
        with self._membership.turn("Checkpointer") as job:
            self._store = _core.open_checkpoints(
                job,
                directories,
                keep=keep,
                higher_is_better=higher_is_better,
                every_steps=every_steps,
                every=every,
                stall_timeout=stall_timeout,
                preemption=preemption,
            )
        _outbox.waits[self._store] = self._store.drain
        self._close = functools.partial(_close, self._store, _outbox.waits)
        _process.at_end(self._close)

    def resume(self, *, weights_only: bool = True, map_location: Any = "cpu") -> tuple[int, Any] | None:
        """The step and the state of the newest whole checkpoint, or None if there has never been one.

        One rank reads it for all. It passes over damaged ones with a warning, and raises if all are. The arguments go
        to `torch.load`.
        """
        _core.as_flag("weights_only", weights_only)
        torch = import_torch("Checkpointer.resume")
        if not (isinstance(map_location, str | dict | torch.device | None) or callable(map_location)):
            raise _arguments.wrong_type("map_location", "a device, a dict or a function", map_location)
        self._serialiser.note_resume(weights_only)
        with self._turn("resume") as store:
            found = store.resume()
        if found is None:
            return None
        step, file, state = found
        try:
            return step, torch.load(io.BytesIO(state), map_location=map_location, weights_only=weights_only)
        except Exception as error:
            is_refused = weights_only and isinstance(error, pickle.UnpicklingError)
            advice = " with weights_only. If you trust it, call resume(weights_only=False)" if is_refused else ""
            raise Error(f"cannot load {file}{advice}: {error}") from error

    def due(self, step: int) -> bool:
        """Whether to call `save` now: by the options, or because the job must stop. Call it after each step."""
        with self._turn("due") as store:
            return store.due(_core.as_whole("step", step, least=0))

    def save(self, step: int, state: object, score: SupportsFloat | None = None) -> None:
        """Copies rank 0's `state` to memory and returns; threads do the rest. `state` is what `torch.save` takes.

        A `score` makes it a candidate for the best. If the job must stop, this waits until all that any rank has saved
        is safe, and raises `Preempted`. It refuses sharded state, and state that `resume` could not load in the way
        that it was called.
        """
        number = _core.as_whole("step", step, least=0)
        if score is not None and not isinstance(score, SupportsFloat):
            raise _arguments.wrong_type("score", "a number", score)
        rating = None if score is None else float(score)
        with self._turn("save") as store:
            serialised, cause = self._serialise(state)
            try:
                message = store.save(number, rating, serialised, None if cause is None else describe(cause))
            except CollectiveError as error:
                raise error from cause
        if message is not None:
            try:
                _saving.wait()
            except Error as error:
                _process.log("error", str(error))  # the next run can still resume
            with self._membership.turn("Checkpointer.save") as job:
                job.agree("the end of Checkpointer.save")  # once one rank exits, the launcher kills the rest
            if self._membership.place.is_global_master:
                _process.log("warning", message)  # a SystemExit prints nothing
            raise Preempted(message, number)

    def wait(self) -> None:
        """Returns once the newest and the best checkpoint are safe. Else it raises, and says where the only copy is."""
        with self._turn("wait") as store:
            store.wait()

    def newest(self) -> Path | None:
        """The folder of the newest checkpoint, after a `wait`. The state is in its file state.pt."""
        with self._turn("newest") as store:
            return store.find(best=False)

    def best(self) -> Path | None:
        """The folder of the checkpoint with the best score, after a `wait`."""
        with self._turn("best") as store:
            return store.find(best=True)

    def close(self) -> None:
        """Waits for this rank's writes, and lets go of the directory and the signals. Not collective.

        The end of a `with` block calls it. So do the end of this object and of the process, where a failure makes the
        exit code 1. In a signal handler or on another thread, it first waits for a call that is under way.
        """
        self._close()

    def __del__(self) -> None:
        if hasattr(self, "_close"):
            _process.run_and_log_failure(self._close)

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serialise(self, state: object) -> tuple[bytes, Exception | None]:
        """Rank 0's bytes, or this rank's error, which all have yet to agree on. Collective."""
        place, samples = self._membership.place, {}
        cause: Exception | None = None
        try:
            samples = _state.sample_optimizers(state) if place.size > 1 else {}
        except Exception as error:
            cause = error
        gathered = self._membership.core.all_gather("Checkpointer.save", json.dumps(samples).encode())
        if cause is not None or not place.is_global_master:
            return b"", cause
        try:
            _state.require_equal([json.loads(one) for one in gathered])
            return self._serialiser.serialise(state), None
        except Exception as error:
            return b"", error

    @contextlib.contextmanager
    def _turn(self, method: str) -> Iterator[_core.Checkpoints]:
        with self._membership.turn(f"Checkpointer.{method}"):
            if self._store not in _outbox.waits:
                raise Error(f"Checkpointer.{method} was called after close(), or in the child of a fork")
            yield self._store


def _close(store: _core.Checkpoints, open_ones: dict[object, Callable[[], None]]) -> None:
    if open_ones.pop(store, None):
        store.close()
