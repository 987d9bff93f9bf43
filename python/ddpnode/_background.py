"""Training while the data is staged."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ddpnode import _core, _job, _process
from ddpnode._arguments import AnyPath, Sources, StageOptions, Stop
from ddpnode._errors import Error
from ddpnode._staged_data import Address, FileList, StagedData, staged_data_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class PendingStage:
    """A tree that may still be on its way to this node. It can be pickled for DataLoader workers."""

    files: FileList
    """What `StagedData.files` will be."""

    def __init__(self, reader: _core.Reader, wait: Callable[[Stop | None], _core.Tree] | None = None) -> None:
        self._reader = reader
        self._wait = wait
        self.files = FileList(reader.address, reader.files)

    def read(self, name: AnyPath) -> bytes:
        """The bytes of one of `files`: from scratch if they have come and are sound, else from the source.

        For any thread or worker, at any time, even if staging has failed. Not collective.
        """
        _process.start()
        return self._reader.read(os.fsencode(_core.as_path("name", name)))

    def wait(self, *, stop: Stop | None = None) -> StagedData:
        """Waits for the whole tree, and repairs any damage that `read` has found.

        Collective. If staging has failed, all ranks raise. Ctrl-C or `stop` cancels it.
        """
        if self._wait is None:
            raise Error("wait is collective, but this is a copy for a worker: call it on the original")
        return staged_data_of(self._wait(stop))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._reader.address,)


def _reopen(address: Address) -> PendingStage:
    return PendingStage(_core.Reader(address))


def stage_in_background(
    source: Sources = (), *, stop: Stop | None = None, **options: Unpack[StageOptions]
) -> PendingStage:
    """Like `stage`, with the same options, but returns once the names of the files are known. Collective.

    Staging goes on while the program runs, and is cancelled if the process ends first. Where a source cannot be read at
    random, as a compressed tar, or a plain one without `make_index`, the call waits for the tree and logs why. `stop`
    counts only until it returns.
    """
    arguments = _core.stage_arguments(source, options)
    membership, background = _job.membership(), _core.new_background()
    _process.at_end(functools.partial(_end, background, membership))

    def wait(stop: Stop | None) -> _core.Tree:
        with membership.turn("PendingStage.wait") as core:
            return background.wait(core, stop)

    with membership.turn("stage_in_background") as core:
        return PendingStage(background.start(core, *arguments, stop), wait)


def _end(background: _core.Background, _job_that_it_needs: _job.Membership) -> None:
    background.end()
