"""A plug-in for `torch.distributed.checkpoint`. The manual is docs/python-plugins.md."""

import contextlib
import copy
import dataclasses
import os
import re
import shutil
import threading
from collections.abc import Iterator
from typing import Any

from torch.distributed.checkpoint import FileSystemWriter, Metadata, SavePlan, SavePlanner
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from ddpnode import _arguments, _core, _outbox, _process, _saving, _staging
from ddpnode._arguments import AnyPath
from ddpnode._errors import Error

__all__ = ["StorageWriter"]

_OURS = re.compile(r"\.?__ddpnode_[0-9a-f]{16}__\d+_")  # with the dot, a copy that was cut short
_committing = threading.Lock()


class StorageWriter(FileSystemWriter):
    """Each rank writes to its node's scratch and sends its own files on. `.metadata` comes last, once all are safe.

    `dcp.save` returns, or the future of `dcp.async_save` completes, after that commit. Until then, an older checkpoint
    at `path` stays whole. PyTorch raises a `CheckpointException` on all ranks for an `Error` on any.

    Args:
        path: A folder on the shared file system, which `dcp.load` can read.
        options: Those of `FileSystemWriter`, such as `thread_count` and `overwrite`.
    """

    def __init__(self, path: AnyPath, **options: Any) -> None:
        super().__init__(_arguments.shared_folder("path", path), **options)
        _core.as_whole("thread_count", self.thread_count, least=1)
        _core.as_flag("overwrite", self.overwrite)

    def reset(self, checkpoint_id: AnyPath | None = None) -> None:
        """Takes the folder for the next save."""
        super().reset(None if checkpoint_id is None else _arguments.shared_folder("checkpoint_id", checkpoint_id))

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        """Leaves the shared file system alone."""
        if not getattr(self, "use_collectives", True):
            raise ValueError("use_collectives must be True: the commit has to know that all ranks' files are safe")
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """With `overwrite=False`, refuses a folder that holds a checkpoint."""
        _process.start()
        if not self.overwrite and _core.exists(self.path / ".metadata"):
            raise Error(f"{self.path} holds a checkpoint, and overwrite is False")
        return super().prepare_global_plan(plans)

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        """Returns once this rank's files are safe, under names that no other save uses."""
        # The name is chosen here because a planner may cache its plan, and the names in it.
        prefix = f"__ddpnode_{os.urandom(8).hex()}{plan.storage_data.prefix}"
        plan = dataclasses.replace(plan, storage_data=dataclasses.replace(plan.storage_data, prefix=prefix))
        with self._on_scratch() as local:
            written = FileSystemWriter.write_data(local, plan, planner)
            if len(written.wait()) != len(plan.items):  # PyTorch only prints the exceptions of its threads
                raise Error(f"cannot save {self.path}: a thread that wrote to {local.path} failed, as printed above")
        return written

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """Commits, and then removes the files of earlier saves to this folder."""
        needed = {result.storage_data.relative_path for of_rank in results for result in of_rank}
        with _committing:
            present = set(_core.list_if_exists(self.path))
            for name in needed - present:  # a listing may come from a cache
                if not _core.exists(self.path / name):
                    raise Error(f"{self.path / name} is gone. All ranks must save to one shared folder, one at a time")
            with self._on_scratch() as local:
                FileSystemWriter.finish(local, metadata, results)
            try:
                for name in filter(_OURS.match, present - needed):
                    _core.remove_file(self.path / name)
            except Error as error:
                _process.log("warning", f"{self.path} is safe, but old files stay until the next save: {error}")

    @contextlib.contextmanager
    def _on_scratch(self) -> Iterator["StorageWriter"]:
        """A writer like this one for a folder on scratch. Unless the block raises, its files are then sent on."""
        local = copy.copy(self)
        local.path, local.sync_files, local.storage_meta = _outbox.new_folder(), False, self.storage_meta
        try:
            try:
                yield local
            except Error:
                raise
            except Exception as error:
                raise _saving.explain(error, str(self.path), local.path / "*") from error
            for file in sorted(local.path.iterdir()):
                if file.stat().st_size:  # a rank with nothing to save leaves an empty file
                    _staging.stage_out(file, self.path / file.name)
        finally:
            shutil.rmtree(local.path, ignore_errors=True)
