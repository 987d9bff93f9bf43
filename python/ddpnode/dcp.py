"""Plug-ins for `torch.distributed.checkpoint`. The manual is docs/python-plugins.md."""

import collections
import contextlib
import copy
import dataclasses
import io
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from ddpnode._errors import Error, import_torch

import_torch("ddpnode.dcp")

# ruff: noqa: E402
import torch
from torch import distributed
from torch.distributed.checkpoint import (
    FileSystemReader,
    FileSystemWriter,
    LoadPlan,
    LoadPlanner,
    Metadata,
    SavePlan,
    SavePlanner,
)
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future
from torch.utils._pytree import tree_map_only

from ddpnode import _arguments, _core, _job, _outbox, _process, _saving
from ddpnode._arguments import AnyPath
from ddpnode._dcp_reading import batches

__all__ = ["StorageReader", "StorageWriter"]

T = TypeVar("T")
_Range = tuple[str, int, int]
"""A file, an offset and a size."""

_OURS = re.compile(r"\.?__ddpnode_[0-9a-f]{16}__\d+_")  # with the dot, a copy that was cut short
_PIECE_BYTES = 8 << 20
_committing = threading.Lock()
_handed_over: dict[Path, collections.deque[list[Path]]] = collections.defaultdict(collections.deque)
"""For each folder, this process's files of the last saves."""


class StorageWriter(FileSystemWriter):
    """Each rank writes to its node's scratch and sends its own files on. `.metadata` comes last, once all are safe.

    `dcp.save` returns, or the future of `dcp.async_save` completes, after that commit. If the file system hangs, they
    do so sooner, and the commit follows in the background. Until then, an older checkpoint at `path` stays whole.
    PyTorch raises a `CheckpointException` on all ranks for an `Error` on any.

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

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Copies the state for `dcp.async_save`, which training then goes on to change."""
        if torch.__version__ < "2.8":  # these copy only what is on a GPU
            state_dict = tree_map_only(
                torch.Tensor, lambda one: one.detach().clone() if one.device.type == "cpu" else one, state_dict
            )
        return super().stage(state_dict)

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
        """Sends this rank's files, under names that no other save uses."""
        # The name is chosen here because a planner may cache its plan, and the names in it.
        prefix = f"__ddpnode_{os.urandom(8).hex()}{plan.storage_data.prefix}"
        plan = dataclasses.replace(plan, storage_data=dataclasses.replace(plan.storage_data, prefix=prefix))
        earlier = _handed_over[self.path]
        while len(earlier) > 1:  # a long hang would fill scratch. The last save stays, since this one may fail
            for file in earlier.popleft():
                _outbox.give_up(file)

        def write(local: StorageWriter) -> Future[list[WriteResult]]:
            written = FileSystemWriter.write_data(local, plan, planner)
            if len(written.wait()) != len(plan.items):  # PyTorch only prints the exceptions of its threads
                raise Error(f"cannot save {self.path}: a thread that wrote to {local.path} failed, as printed above")
            return written

        written, files, _ = self._send(write, needs=[])
        earlier.append(files)
        return written

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """Commits, and then removes the files of earlier saves to this folder."""
        needed = {result.storage_data.relative_path for of_rank in results for result in of_rank}
        with _committing:
            needs = [self.path / name for name in sorted(needed)]
            if not self._send(lambda local: FileSystemWriter.finish(local, metadata, results), needs)[2]:
                return
            try:
                for name in filter(_OURS.match, set(_core.list_if_exists(self.path)) - needed):
                    _core.remove_file(self.path / name)
            except Error as error:
                _process.log("warning", f"{self.path} is safe, but old files stay until the next save: {error}")

    def _send(self, write: Callable[["StorageWriter"], T], needs: list[Path]) -> tuple[T, list[Path], bool]:
        """Calls `write` with a writer like this one for a folder on scratch, and sends its files on.

        Returns the result, the files' new paths, and whether they are there.
        """
        local = copy.copy(self)
        local.path, local.sync_files, local.storage_meta = _outbox.new_folder(), False, self.storage_meta
        sent, are_there = [], True
        try:
            result = write(local)
            for file in sorted(local.path.iterdir()):
                if file.stat().st_size:  # a rank with nothing to save leaves an empty file
                    sent.append(self.path / file.name)
                    are_there &= _outbox.send(sent[-1], file.rename, is_save=True, blocks=True, needs=needs)
            return result, sent, are_there
        except Exception as error:
            for file in sent:
                _outbox.give_up(file)
            if isinstance(error, Error):
                raise
            raise _saving.explain(error, str(self.path), local.path / "*") from error
        finally:
            shutil.rmtree(local.path, ignore_errors=True)


class StorageReader(FileSystemReader):
    """The ranks divide the reads among them and pass the bytes on, so the file system is asked for each byte once.

    It opens whatever `FileSystemReader` does. A load that is not of all ranks reads as that does.
    """

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Each piece is read by the least busy of the ranks that need it."""
        if len(plans) == 1 or len(plans) != distributed.get_world_size():
            return plans
        needers: dict[_Range, list[int]] = collections.defaultdict(list)
        for rank, plan in enumerate(plans):
            for place in dict.fromkeys(map(self._range_of, plan.items)):
                needers[place].append(rank)
        reads: list[list[_Range]] = [[] for _ in plans]
        busy = [0] * len(plans)
        for (file, offset, size), ranks in sorted(needers.items(), key=lambda pair: (len(pair[1]), pair[0])):
            for start in range(0, size, _PIECE_BYTES):
                reader = min(ranks, key=busy.__getitem__)
                reads[reader].append((file, offset + start, min(_PIECE_BYTES, size - start)))
                busy[reader] += reads[reader][-1][2]
        common = sorted(place for place, ranks in needers.items() if len(ranks) == len(plans))
        return [dataclasses.replace(plan, storage_data=(own, common)) for plan, own in zip(plans, reads, strict=True)]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        """Collective."""
        if plan.storage_data is None:
            return super().read_data(plan, planner)
        reads, common = plan.storage_data
        items = collections.defaultdict(list)
        for item in plan.items:
            items[self._range_of(item)].append(item)
        own = list(batches((place, place[2]) for place in sorted(items.keys() - set(common))))
        failure: Exception | None = None  # the other ranks count on this one to the end
        with _job.membership().turn("StorageReader") as job:
            loaded = _core.Loaded.from_folder(job, self.path, sorted(reads))
            own += [[]] * (max(_job.gather(job, "StorageReader", lambda: len(own))) - len(own))
            for is_common, parts in (True, batches((place, place[2]) for place in common)), (False, own):
                for batch in parts:
                    reader = _MemoryReader(self, dict(zip(batch, loaded.read(batch, is_common), strict=True)))
                    try:
                        reader.read_data(LoadPlan([item for place in batch for item in items[place]]), planner)
                    except Exception as error:
                        failure = failure or error
        if failure:
            raise failure
        return super().read_data(LoadPlan([]), planner)

    def _range_of(self, item: Any) -> _Range:
        place = self.storage_data[item.storage_index]
        return place.relative_path, place.offset, place.length


class _MemoryReader(FileSystemReader):
    """Decodes items as `reader` would, from bytes that are at hand. It is its own file system, which opens nothing."""

    def __init__(self, reader: FileSystemReader, items: dict[_Range, bytes]) -> None:
        self.__dict__.update(vars(reader), fs=self)
        self._items = items

    def concat_path(self, folder: Path, name: str) -> str:
        return name

    @contextlib.contextmanager
    def create_stream(self, name: str, mode: str) -> Iterator[str]:
        yield name

    def _slice_file(self, file: str, place: Any) -> io.BytesIO:
        return io.BytesIO(self._items[file, place.offset, place.length])
