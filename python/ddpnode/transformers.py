"""A plug-in for the Trainer of Transformers. The manual is docs/python-plugins.md."""

import contextlib
import fcntl
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from ddpnode import _arguments, _core, _folders, _job, _once, _outbox, _process
from ddpnode._arguments import AnyPath
from ddpnode._errors import Error, require_version
from ddpnode._folders import CHECKPOINT, step_of
from ddpnode._store import Store

__all__ = ["TrainerCallback"]

require_version(transformers, "5.3", "ddpnode.transformers")  # before, only one node loaded the best model at the end

_STATE = "trainer_state.json"
_ALL_SENT = ".ddpnode-sent"


@dataclass
class _Saved:
    """A checkpoint to which later callbacks may yet add files."""

    step: int
    score: float | None
    found: list[_folders.Versions]
    stop_message: str | None


class TrainerCallback(transformers.TrainerCallback):
    """Gets each checkpoint from the nodes' own disks to `directory` in the background, whole or not at all.

    Give the Trainer an `output_dir` of its own in `ddpnode.scratch()`. `train()` returns once the checkpoints are safe.
    On a stop signal, or before the wall time, it saves and raises `Preempted`. Whatever else is in `output_dir`, as
    after `save_model()`, follows at `ddpnode.wait()` and at exit. While it trains, each job also sends those files to a
    folder `logs-from-step-N` of its own.

    Args:
        directory: A folder on the shared file system, for one job at a time.
    """

    def __init__(self, directory: AnyPath) -> None:
        self._directory = _arguments.shared_folder("directory", directory)
        self._outputs: dict[Path, _Output] = {}
        self._store: Store | None = None
        self._saved: _Saved | None = None
        self._has_resumed = False

    def last_checkpoint(self) -> str | None:
        """The newest whole checkpoint, or None: what to pass as `resume_from_checkpoint`. Collective."""
        self._has_resumed = True
        found = _folders.last_checkpoint(self._directory)
        return None if found is None else str(found)

    def on_init_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """From now on `output_dir` is sent, even if the Trainer only evaluates."""
        self._output_of(args)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Takes the directory and the stop signals."""
        if state.is_hyper_param_search:
            raise ValueError("ddpnode's callback serves one run, not a hyperparameter search")
        self._output_of(args).begin_training(state.global_step)
        self._close()
        limit = args.save_total_limit
        self._store = Store(
            [str(self._directory)],
            keep=limit if limit and limit > 0 else _folders.KEEP_ALL,
            higher_is_better=True,
            counts_best=True,
            preemption=True,
            is_for_plug_in=True,
            has_resumed=self._has_resumed,
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Asks for a checkpoint if the job must stop."""
        if self._store and self._store.due(state.global_step):
            control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Starts to send the checkpoint. It touches only the nodes' own disks."""
        if self._store is None:
            return
        output, step = self._output_of(args), state.global_step
        _folders.together(lambda: output.point_to_best(step, state.best_model_checkpoint))
        score = step if step_of(state.best_model_checkpoint) == step else None  # so the latest best is the best
        self._saved = _Saved(step, score, [], self._saved.stop_message if self._saved else None)
        self._send_changes(output)
        output.remove_checkpoints(but=step)

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """The first event after a save. By now all callbacks have added their files."""
        if self._store is None or self._saved is None:
            return
        self._send_changes(self._output_of(args))
        saved, self._saved = self._saved, None
        self._output_of(args).send_logs()
        if saved.stop_message and not control.should_training_stop:
            try:
                self._store.stop(saved.stop_message, saved.step)
            finally:
                self._close()

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """The same. Also keeps a second save of one step from writing into the files that are being sent."""
        self.on_step_begin(args, state, control)
        if control.should_save:
            self._output_of(args).remove_checkpoints()
            _folders.together(lambda: None)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **more: Any) -> None:
        """The summary of a run is the only event between its last save and `load_best_model_at_end`."""
        if "train_runtime" in (more.get("logs") or {}):
            self.on_train_end(args, state, control)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Waits until the checkpoints are safe, and points all ranks to the best one in `directory`."""
        if self._store is None:
            return
        output = self._output_of(args)
        self._send_changes(output)
        self._store.wait(includes_checks=True)
        self._close()
        output.end_training()
        state.best_model_checkpoint = _once.once_per_job(output.find_best, state.best_model_checkpoint)

    def _send_changes(self, output: "_Output") -> None:
        if self._store is None or self._saved is None:
            return
        saved, folder = self._saved, output.path / f"checkpoint-{self._saved.step}"
        found = _folders.survey(folder)
        if _STATE not in found[0]:
            raise Error(f"{folder / _STATE} is missing")
        if found != saved.found:
            saved.found = found
            saved.stop_message = (
                _folders.save(self._store, saved.step, saved.score, folder, found) or saved.stop_message
            )

    def _close(self) -> None:
        store, self._store, self._saved = self._store, None, None
        if store:
            store.close()

    def _output_of(self, args: TrainingArguments) -> "_Output":
        path = Path(args.output_dir).absolute()
        if path.is_relative_to(self._directory) or self._directory.is_relative_to(path):
            raise ValueError(f"output_dir must lie apart from {self._directory}: use ddpnode.scratch() / 'output'")
        if path not in self._outputs:
            self._outputs[path] = _Output(path, self._directory, args.save_on_each_node)
        return self._outputs[path]


class _Output:
    """A Trainer's `output_dir`, which the ranks of a node share. Its lowest sends, and its last to end cleans up."""

    def __init__(self, path: Path, directory: Path, is_on_each_node: bool) -> None:
        self.path = path
        self._directory = directory
        self._place = _job.job()
        self._has_copies = is_on_each_node and self._place.node_rank > 0  # of rank 0's files, which are not sent
        self._may_remove = path.is_relative_to(_job.scratch()) and not self._has_copies
        self._mirror = _folders.Mirror(path, self._name_there)
        self._logs: tuple[_folders.Mirror, Path] | None = None  # while it trains
        path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(path, os.O_RDONLY)
        if self._may_remove:
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        _outbox.waits[self] = self._wait
        _process.at_end(self._end)

    def begin_training(self, step: int) -> None:
        self._logs = _folders.Mirror(self.path, self._name_there), _folders.logs_folder(self._directory, step)

    def send_logs(self) -> None:
        if self._logs and self._place.is_node_master:
            mirror, destination = self._logs
            mirror.send(destination)

    def end_training(self) -> None:
        self.send_logs()
        self._logs = None

    def point_to_best(self, step: int, best: str | None) -> None:
        """The Trainer has noted where the best checkpoint is on scratch."""
        file = self.path / f"checkpoint-{step}" / _STATE
        if self._place.is_global_master and best and Path(best).absolute().parent == self.path and file.exists():
            state = json.loads(file.read_bytes()) | {"best_model_checkpoint": str(self._directory / Path(best).name)}
            file.write_text(json.dumps(state, indent=2, sort_keys=True) + "\n")

    def find_best(self, noted: str | None) -> str | None:
        """It is in `directory`, even if that has been renamed since an earlier job noted it."""
        if noted is None or (Path(noted).absolute().parent != self.path and _core.exists(Path(noted))):
            return noted
        return str(self._directory / Path(noted).name)

    def remove_checkpoints(self, but: int | None = None) -> None:
        """The Trainer tidies up only where it saves the model. Those that are being sent have links of their own."""
        for folder in self.path.glob("checkpoint-*") if self._place.is_node_master else []:
            if step_of(folder) not in (None, but):
                shutil.rmtree(folder, ignore_errors=True)

    def _name_there(self, name: str) -> str | None:
        """The nodes' shards belong in one subfolder. Any other file must not take the place of rank 0's."""
        if self._has_copies or CHECKPOINT.fullmatch(name.partition("/")[0]):
            return None
        return name if self._place.node_rank == 0 or "/" in name else f"node-{self._place.node_rank}/{name}"

    def _wait(self) -> None:
        self.send_logs()
        if self._place.is_node_master:
            self._mirror.send(self._directory)
        _outbox.wait()

    def _end(self) -> None:
        self._wait()
        if not self._may_remove:
            return
        with contextlib.suppress(OSError):
            if self._place.is_node_master:
                (self.path / _ALL_SENT).touch()
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (self.path / _ALL_SENT).unlink()
            shutil.rmtree(self.path)
