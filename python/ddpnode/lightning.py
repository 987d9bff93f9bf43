"""Plug-ins for Lightning. The manual is docs/python-plugins.md."""

import functools
import importlib
import importlib.util
import os
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from ddpnode import _arguments, _core, _folders, _job, _launch, _once, _outbox, _process, _saving
from ddpnode._arguments import AnyPath, Duration
from ddpnode._errors import Error
from ddpnode._store import Store
from ddpnode._trackable import RandomState

try:
    from lightning.fabric.plugins import TorchCheckpointIO
except ImportError:
    from lightning_fabric.plugins import TorchCheckpointIO

__all__ = ["CheckpointIO", "Checkpointer"]

_FILE = "lightning.ckpt"

# Both packages are usually installed, and each Trainer accepts only its own base class.
_CALLBACKS: Any = [
    importlib.import_module(name).callbacks.Checkpoint
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.partition(".")[0])
]


class Checkpointer(*_CALLBACKS):  # type: ignore[misc]
    """A callback in place of `ModelCheckpoint`. With it `fit` resumes by itself, and saves in the background.

    On a stop signal, or before the wall time, it saves and raises `Preempted`. Without `every_steps` and `every` it
    saves after each epoch. The end of `fit` is always saved.

    Args:
        directory: A folder on the shared file system, for one job at a time.
        keep: How many of the newest checkpoints stay. The best stays too.
        every_steps: Save at each multiple of this many optimiser steps.
        every: Save this long after the last save, in seconds or as a `timedelta`.
        monitor: A metric that validation logs. Each validation is then saved, with that as its score.
        higher_is_better: Of that metric.
    """

    def __init__(
        self,
        directory: AnyPath,
        *,
        keep: int = 3,
        every_steps: int = 0,
        every: Duration | None = None,
        monitor: str | None = None,
        higher_is_better: bool = False,
    ) -> None:
        self._directory = _arguments.shared_folder("directory", directory)
        self._options = {"keep": keep, "every_steps": every_steps, "every": every, "higher_is_better": higher_is_better}
        self._monitor = monitor
        self._store: Store | None = None
        self._resumed: Path | None = None
        self._first_step = self._asked_step = self._saved_step = 0
        self._logs: _folders.Mirror | None = None

    @functools.cached_property
    def root_dir(self) -> Path:
        """For `default_root_dir`: a folder on scratch, so that loggers never wait for the shared file system.

        Its files go to `logs-from-step-N` in `directory`, with each checkpoint and at the end.
        """
        folder = _outbox.new_folder()
        self._logs = _folders.Mirror(folder)
        _process.at_end(functools.partial(self._end, folder))
        return folder

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Has `fit` load the newest checkpoint. Lightning has chosen its own before the ranks have met."""
        found = self._resumed = _folders.last_checkpoint(self._directory) if stage == "fit" else None
        if found is None:
            return
        connector = trainer._checkpoint_connector

        def resume_start(_: object = None, *arguments: Any, **options: Any) -> None:
            del connector.resume_start
            connector.resume_start(str(found / _FILE), *arguments, **options)

        connector.resume_start = resume_start

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Takes the directory, and the stop signals, for which Lightning has just set its own handlers."""
        self._first_step = self._asked_step = self._saved_step = trainer.global_step
        options = self._options | {"preemption": True, "is_for_plug_in": True, "has_resumed": True}
        self._store = Store([str(self._directory)], **options)
        if self._resumed and _core.exists(file := _random_state_in(self._resumed)):
            RandomState().load_state_dict(torch.load(file, weights_only=True))

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        """Gradients are not saved, so a batch counts only if it ends with a step."""
        if self._store and trainer.global_step != self._asked_step:
            self._asked_step = trainer.global_step
            if self._store.due(trainer.global_step):
                self._save(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._store is None or self._monitor is None or trainer.sanity_checking:
            return
        if self._monitor not in trainer.callback_metrics:
            raise Error(f"monitor is {self._monitor!r}, but the metrics are {sorted(trainer.callback_metrics)}")
        self._save(trainer, float(trainer.callback_metrics[self._monitor]))

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if not (self._options["every_steps"] or self._options["every"]) and trainer.global_step != self._saved_step:
            self._save(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Waits until the checkpoints are safe."""
        if self._store is None:
            return
        if trainer.global_step != self._saved_step:
            self._save(trainer, may_stop=False)
        self._store.wait(includes_checks=True)
        self._close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Sends what is not yet safe. The exception must not be hidden, and other ranks may never get here."""
        _process.run_and_log_failure(self._close)

    def _save(self, trainer: Any, score: float | None = None, may_stop: bool = True) -> None:
        assert self._store is not None
        step = self._saved_step = trainer.global_step
        # A sharded strategy writes to rank 0's path on every node.
        folder = _folders.together(lambda: _job.scratch().with_name(f"{os.urandom(8).hex()}-lightning"))[0]
        try:
            trainer.save_checkpoint(folder / _FILE)
            _folders.together(functools.partial(_save_random_state, folder))
            message = _folders.save(self._store, step, score, folder, _folders.survey(folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        self._send_logs()
        if message and may_stop:
            self._store.stop(message, step)

    def _send_logs(self) -> None:
        if self._logs:
            self._logs.send(_folders.logs_folder(self._directory, self._first_step))

    def _close(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()

    def _end(self, root: Path) -> None:
        self._send_logs()
        _outbox.wait()
        shutil.rmtree(root, ignore_errors=True)


class CheckpointIO(TorchCheckpointIO):
    """Has Lightning's own `ModelCheckpoint` save with `ddpnode.save`, in the background.

    Use it as `Trainer(plugins=[CheckpointIO()])`, with `lightning` or with `pytorch_lightning`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._last_files: set[str] = set()
        if plugins := sys.modules.get("lightning_fabric.plugins"):
            plugins.CheckpointIO.register(type(self))

    def save_checkpoint(self, checkpoint: dict[str, Any], path: AnyPath, storage_options: object = None) -> None:
        """Returns once the checkpoint is there, or for a `ModelCheckpoint`, once it is on scratch."""
        if storage_options is not None:
            raise TypeError("ddpnode.lightning.CheckpointIO takes no storage_options")
        name = _path_of(path)
        saver = _state_of_saver(checkpoint, name)
        last = saver.get("last_model_path")
        is_new_last = bool(last) and last not in self._last_files
        is_link = is_new_last and os.path.islink(str(last))
        if last == name:
            self._last_files.add(name)
        elif is_link:  # Lightning removes the link next, and a resume would start from step 0 until it is back
            warnings.warn('save_last="link" makes training wait for each checkpoint: use save_last=True', stacklevel=2)
        # A link leads to another checkpoint, which must stay. And Lightning takes any name with hpc_ckpt_ in it for a
        # checkpoint, even that of an unfinished copy.
        if (is_link and last == name) or "hpc_ckpt_" in os.path.basename(name):
            _saving.save(checkpoint, first := os.path.join(os.path.dirname(name), ".unnamed.ckpt"))
            os.replace(first, name)
        else:
            _saving.save(checkpoint, name, background=bool(saver) and not is_link)

    def load_checkpoint(self, path: AnyPath, *args: Any, **options: Any) -> dict[str, Any]:
        """Waits until what was saved is safe, and loads as Lightning does. Collective if there is a process group."""
        name = _path_of(path)
        _wait_on_all_ranks()
        try:
            return super().load_checkpoint(name, *args, **options)
        except TypeError:
            raise
        except Exception as error:
            raise Error(f"cannot load {name}: {error}") from error

    def remove_checkpoint(self, path: AnyPath) -> None:
        """Removes the checkpoint in the background, once all that was saved is safe."""
        _outbox.remove(_path_of(path))

    def teardown(self) -> None:
        """Waits until what was saved is safe, so that any rank can read it. Collective if there is a process group."""
        if sys.exc_info()[1] is None:
            _wait_on_all_ranks()
            return
        # Lightning is handling an exception. It must not be hidden, and other ranks may never get here.
        try:
            _saving.wait()
        except Error as error:
            _process.log("error", str(error))


def _random_state_in(folder: Path) -> Path:
    return folder / f"random-{_job.job().rank}.pt"


def _save_random_state(folder: Path) -> None:
    """Lightning saves none, so a resumed run would draw the numbers of its first steps again."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(RandomState().state_dict(), _random_state_in(folder))


def _path_of(path: AnyPath) -> str:
    return os.path.expanduser(_core.as_path("path", path))


def _state_of_saver(checkpoint: dict[str, Any], path: str) -> dict[str, Any]:
    """That of the `ModelCheckpoint` that is saving, which has noted the path there. Empty if none is."""
    for state in checkpoint.get("callbacks", {}).values():
        if isinstance(state, dict) and "best_k_models" in state:
            if path in (state["best_model_path"], state["last_model_path"], *state["best_k_models"]):
                return state
    return {}


def _wait_on_all_ranks() -> None:
    """Lightning saves on rank 0 alone."""
    if _launch.of_process_group():
        _once.once_per_job(_saving.wait)
    else:
        _saving.wait()
