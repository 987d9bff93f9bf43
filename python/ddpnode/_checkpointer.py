"""Checkpoints that outlast a hung file system, a full quota and a killed job."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

from ddpnode import _arguments, _core, _process, _state
from ddpnode._arguments import AnyPath, Duration
from ddpnode._errors import CollectiveError, Error, import_torch
from ddpnode._store import Store

if TYPE_CHECKING:
    from ddpnode._tracked import Tracked

_TRACKED: Any = object()


class Checkpointer:
    """Saves a job's state in the background, keeps the newest and the best, and brings the newest whole one back.

    Making one is collective, like all its methods but `track`, `track_per_rank` and `close`.
    It creates the directory, and takes it for this job.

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
        self._store = Store(
            directories,
            keep=keep,
            higher_is_better=higher_is_better,
            every_steps=every_steps,
            every=every,
            stall_timeout=stall_timeout,
            preemption=preemption,
        )
        self._serialiser = _state.Serialiser(self._store.membership)
        self._tracked: Tracked | None = None

    def track(self, **items: object) -> None:
        """Names what `save` saves and `restore` restores: anything with `state_dict` and `load_state_dict`.

        All ranks must track the same names. An object is either the same on all ranks, as under DDP, or made of
        `DTensor`s, as under FSDP2. Each rank's random state is saved without being named.
        """
        self._tracking().add(items, is_per_rank=False)

    def track_per_rank(self, **items: object) -> None:
        """Like `track`, for objects of which each rank has its own."""
        self._tracking().add(items, is_per_rank=True)

    def restore(self) -> int:
        """Loads the newest whole checkpoint into what is tracked, and returns its step: 0 if there has never been one.

        It passes over damaged ones with a warning, and raises if all are. Like `dcp.load`, it unpickles, so the
        directory must be one that you trust.
        """
        if self._tracked is None:
            raise Error("restore() has nothing to load into: call track() first")
        with self._store.turn("restore") as store:
            found = store.resume()
            if found is None:
                return 0
            step, folder, loaded = found
            self._tracked.restore(folder, loaded)
            return step

    def resume(self, *, weights_only: bool = True, map_location: Any = "cpu") -> tuple[int, Any] | None:
        """The step and the `state` that were last given to `save`, or None if there has never been a checkpoint.

        It passes over damaged ones with a warning, and raises if all are. The arguments go to `torch.load`.
        """
        _core.as_flag("weights_only", weights_only)
        torch = import_torch("Checkpointer.resume")
        if not (isinstance(map_location, str | dict | torch.device | None) or callable(map_location)):
            raise _arguments.wrong_type("map_location", "a device, a dict or a function", map_location)
        self._serialiser.note_resume(weights_only)
        with self._store.turn("resume") as store:
            found = store.resume()
            if found is None:
                return None
            step, folder, loaded = found
            if ".metadata" in loaded.sizes():
                raise CollectiveError(f"{folder} holds what was tracked: call track() and restore(), not resume()")
            return step, _state.load(folder, loaded, weights_only=weights_only, map_location=map_location)

    def due(self, step: int) -> bool:
        """Whether to call `save` now: by the options, or because the job must stop. Call it after each step."""
        return self._store.due(step)

    def save(self, step: int, state: object = _TRACKED, score: SupportsFloat | None = None) -> None:
        """Copies what is tracked to memory and returns; threads do the rest. Each rank copies only its share.

        If nothing is tracked, it saves rank 0's `state`, which is what `torch.save` takes. It refuses a `state` that is
        sharded, or that `resume` could not load in the way that it was called.

        A `score` makes it a candidate for the best. If the job must stop, this waits until all that any rank has saved
        is safe, and raises `Preempted`.
        """
        number = _core.as_whole("step", step, least=0)
        if score is not None and not isinstance(score, SupportsFloat):
            raise _arguments.wrong_type("score", "a number", score)
        if self._tracked is None and state is _TRACKED:
            raise TypeError("save() has nothing to save: call track() first, or pass a state")
        if self._tracked is not None and state is not _TRACKED:
            raise TypeError("after track(), save() takes no state. Pass a score as score=...")
        collect = self._tracked.collect if self._tracked else functools.partial(self._serialiser.collect, state)
        if message := self._store.save(number, None if score is None else float(score), collect):
            self._store.stop(message, number)

    def wait(self) -> None:
        """Returns once the newest and the best checkpoint are safe. Else it raises, and says where the only copy is."""
        self._store.wait()

    def newest(self) -> Path | None:
        """The folder of the newest checkpoint, after a `wait`."""
        with self._store.turn("newest") as store:
            return store.find(best=False)

    def best(self) -> Path | None:
        """The folder of the checkpoint with the best score, after a `wait`."""
        with self._store.turn("best") as store:
            return store.find(best=True)

    def close(self) -> None:
        """Waits for this rank's writes, and lets go of the directory and the signals. Not collective.

        The end of a `with` block calls it. So do the end of this object and of the process, where a failure makes the
        exit code 1. In a signal handler or on another thread, it first waits for a call that is under way.
        """
        self._store.close()

    def __del__(self) -> None:
        if hasattr(self, "_store"):
            _process.run_and_log_failure(self._store.close)

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _tracking(self) -> "Tracked":
        import_torch("Checkpointer.track")
        from ddpnode._tracked import Tracked

        self._tracked = self._tracked or Tracked(self._store.membership)
        return self._tracked
