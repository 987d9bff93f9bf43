"""A plug-in for the Trainer of Transformers. The manual is docs/python-plugins.md."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from ddpnode import _arguments, _core, _job, _once, _outbox, _process
from ddpnode._arguments import AnyPath
from ddpnode._committer import CHECKPOINT, MARK, Checkpoint, Committer, step_of
from ddpnode._errors import CollectiveError, Error

__all__ = ["TrainerCallback"]

T = TypeVar("T")

_STATE = "trainer_state.json"


class TrainerCallback(transformers.TrainerCallback):
    """Gets each checkpoint from the nodes' own disks to `directory` in the background, whole or not at all.

    Give the Trainer an `output_dir` of its own in `ddpnode.scratch()`. `train()` returns once the checkpoints are safe.
    Whatever else rank 0 has in `output_dir`, as after `save_model()`, follows at `ddpnode.wait()` and at exit.

    Args:
        directory: A folder on the shared file system, for one job at a time.
    """

    def __init__(self, directory: AnyPath) -> None:
        self._directory = _arguments.shared_folder("directory", directory)
        self._output: Path | None = None
        self._committer: Committer | None = None
        self._is_training = False
        self._local: set[int] = set()
        self._sent: dict[str, tuple[int, int]] = {}

    def last_checkpoint(self) -> str | None:
        """The newest checkpoint in `directory`, or None: what to pass as `resume_from_checkpoint`. Collective."""
        return _once.once_per_job(_last_checkpoint_in, self._directory)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Refuses settings with which checkpoints would stay on scratch."""
        output = Path(args.output_dir).absolute()
        if output.is_relative_to(self._directory) or self._directory.is_relative_to(output):
            raise ValueError(f"output_dir must lie apart from {self._directory}: use ddpnode.scratch() / 'output'")
        if getattr(args, "enable_jit_checkpoint", False):
            raise ValueError("enable_jit_checkpoint must be False: the Trainer tells no callback of such a checkpoint")
        if state.is_hyper_param_search:
            raise ValueError("ddpnode's callback serves one run, not a hyperparameter search")
        job = _job.job()
        if job.is_global_master and self._committer is None:
            self._committer = Committer(self._directory)
            _outbox.waits[self] = self._wait
            _process.at_end(self._end)
        self._output, self._is_training = output, True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Warns of a commit that stands still."""
        if self._committer:
            self._committer.watch()

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Keeps a second save of one step from writing into the files that are being sent."""
        if control.should_save and state.global_step in self._local:
            _once.once_per_node(shutil.rmtree, self._on_scratch(state.global_step), ignore_errors=True)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Starts to send the checkpoint. It touches only the nodes' own disks."""
        job, step = _job.job(), state.global_step
        local = self._on_scratch(step)
        _together("on_save", lambda: None)  # all ranks have written their files
        found = _together("on_save", lambda: _survey(local) if job.is_node_master else ([], False))

        def decide() -> tuple[Checkpoint, list[Checkpoint]] | None:
            if self._committer is None:
                return None
            if _STATE not in found[0][0]:
                raise Error(f"{local / _STATE} is missing")
            new = self._committer.plan(step, step_of(state.best_model_checkpoint), args.save_total_limit, found)
            return new, self._committer.drop_for(new, any(is_full for _, is_full in found))

        decision = _together("on_save", decide)[0]
        assert decision is not None
        new, dropped = decision

        def send() -> None:
            if job.is_node_master:  # the Trainer tidies up only where it saves the model
                for old_step in self._local - {step, new.best}:
                    shutil.rmtree(self._on_scratch(old_step), ignore_errors=True)
            for old in dropped:
                if job.rank in old.files:
                    _outbox.remove(old.part(job.rank))
            if job.rank in new.files:
                with _outbox.sending(new.part(job.rank)) as part:
                    for name in new.files[job.rank]:
                        _link(local / name, part / name)
                    if job.is_global_master:
                        self._copy_state(local / _STATE, part / _STATE)
                        (part / MARK).touch()

        _together("on_save", send)
        self._local = {step} | (self._local & {new.best})
        if self._committer:
            self._committer.add(new)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **more: Any) -> None:
        """The summary of a run is the only event between its last save and `load_best_model_at_end`."""
        if "train_runtime" in (more.get("logs") or {}):
            self.on_train_end(args, state, control)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Waits until the checkpoints are safe, and points all ranks to the best one in `directory`."""
        if not self._is_training:
            return
        self._is_training = False

        def commit() -> str | None:
            if self._committer:
                self._committer.wait()
            return self._in_directory(state.best_model_checkpoint)

        _together("on_train_end", _outbox.wait)
        state.best_model_checkpoint = _together("on_train_end", commit)[0]

    def _on_scratch(self, step: int) -> Path:
        assert self._output is not None
        return self._output / f"checkpoint-{step}"

    def _in_directory(self, checkpoint: str | None) -> str | None:
        if checkpoint is None or Path(checkpoint).absolute().parent != self._output:
            return checkpoint
        return str(self._directory / Path(checkpoint).name)

    def _copy_state(self, source: Path, target: Path) -> None:
        state = json.loads(source.read_bytes())
        state["best_model_checkpoint"] = self._in_directory(state.get("best_model_checkpoint"))
        target.unlink()  # a hard link to the source
        target.write_text(json.dumps(state, indent=2, sort_keys=True) + "\n")

    def _send_the_rest(self) -> None:
        if self._is_training or self._output is None:
            return
        try:
            for name in _files_in(self._output) if self._output.exists() else []:
                if CHECKPOINT.fullmatch(name.partition("/")[0]):
                    continue
                status = (self._output / name).stat()
                if self._sent.get(name) != (version := (status.st_size, status.st_mtime_ns)):
                    with _outbox.sending(self._directory / name) as link:
                        _link(self._output / name, link)
                    self._sent[name] = version
        except OSError as error:
            raise Error(f"cannot send {self._output} to {self._directory}: {error}") from error

    def _wait(self) -> None:
        assert self._committer is not None
        self._send_the_rest()
        _outbox.wait()
        self._committer.wait()

    def _end(self) -> None:
        self._is_training = False
        self._wait()


def _last_checkpoint_in(directory: Path) -> str | None:
    """Transformers' `get_last_checkpoint`, but under the stall time-out."""
    names = sorted(filter(CHECKPOINT.fullmatch, _core.list_if_exists(directory)), key=lambda name: step_of(name) or 0)
    return next((str(directory / name) for name in reversed(names) if _core.is_folder(directory / name)), None)


def _together(name: str, work: Callable[[], T]) -> list[T]:
    """Each rank's result of `work`. If it fails on any, all raise the same error."""
    outcome: tuple[Any, str | None]
    try:
        outcome = work(), None
    except (Error, OSError) as error:
        outcome = None, f"rank {_job.job().rank} on {_job.job().hostname}: {error}"
    outcomes: list[tuple[Any, str | None]] = _job.all_gather(f"TrainerCallback.{name}", outcome)
    if failures := [failure for _, failure in outcomes if failure]:
        raise CollectiveError("; ".join(failures))
    return [result for result, _ in outcomes]


def _files_in(folder: Path) -> list[str]:
    """Unlike `os.walk`, it raises if a folder cannot be read."""
    names = []
    for path in sorted(folder.iterdir()):
        names += [f"{path.name}/{name}" for name in _files_in(path)] if path.is_dir() else [path.name]
    return names


def _survey(checkpoint: Path) -> tuple[list[str], bool]:
    """This node's files, and whether scratch lacks room for two more such checkpoints."""
    if not checkpoint.exists():  # with save_only_model, most nodes write nothing
        return [], False
    names = _files_in(checkpoint)
    return names, shutil.disk_usage(checkpoint).free < 2 * sum((checkpoint / name).stat().st_size for name in names)


def _link(source: Path, target: Path) -> None:
    """A snapshot that outlasts the Trainer's removal of `source`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:  # another disk, or one without hard links
        shutil.copy(source, target)
