"""Reads the folder of `_dcp_layout` into tensors, however they are sharded now. All of it is collective."""

import io
import math
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch.distributed._tensor import DTensor
from torch.distributed.checkpoint.default_planner import create_default_local_load_plan
from torch.distributed.checkpoint.metadata import MetadataIndex

from ddpnode import _core, _dcp_items, _job
from ddpnode._dcp_layout import COMMON, METADATA

T = TypeVar("T")

CALL = "Checkpointer.restore"
_BATCH_BYTES = 16 << 20
"""Bounds the memory for what cannot be read in place."""


@dataclass(frozen=True)
class _Part:
    """Whole rows of a stored tensor, of which `out` gets the columns from `corner` on."""

    file: str
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    corner: tuple[int, ...]
    out: torch.Tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def room(self) -> torch.Tensor:
        out = self.out
        is_plain = out.is_cpu and out.is_contiguous() and not (out.is_conj() or out.is_neg())
        fits = is_plain and (out.shape, out.dtype) == (self.shape, self.dtype)
        return out if fits else torch.empty(self.shape, dtype=self.dtype, device="cpu")


class Reader:
    def __init__(self, job: _core.Job, loaded: _core.Loaded) -> None:
        self._job = job
        self._loaded = loaded
        [data] = loaded.read([(METADATA, 0, loaded.sizes()[METADATA])], is_common=True)
        self._metadata = pickle.loads(data)
        self.stored = self._metadata.state_dict_metadata
        """What the checkpoint has, by key."""

    def pickles(self, keys: list[str]) -> list[io.BytesIO]:
        places = [self._metadata.storage_data[MetadataIndex(key)] for key in keys]
        items = self._loaded.read([(one.relative_path, one.offset, one.length) for one in places], is_common=False)
        return [_dcp_items.pickle_in(item) for item in items]

    def fill(self, targets: dict[str, torch.Tensor]) -> None:
        """What all ranks need is broadcast, and the rest goes from rank to rank."""
        common: list[list[_Part]] = []
        own: list[list[_Part]] = []

        def plan() -> int:
            parts = list(self._parts_of(targets))
            alike = sorted((part for part, is_common in parts if is_common), key=lambda part: part.offset)
            common.extend(batches((part, part.size) for part in alike))
            own.extend(batches((part, part.size) for part, is_common in parts if not is_common))
            return len(own)

        rounds = max(_job.gather(self._job, CALL, plan))
        for batch in common:
            self._read(batch, is_common=True)
        for batch in [*own, *[[]] * (rounds - len(own))]:
            self._read(batch, is_common=False)

    def _parts_of(self, targets: dict[str, torch.Tensor]) -> Iterator[tuple[_Part, bool]]:
        for item in create_default_local_load_plan(targets, self._metadata).items:
            key, place = item.storage_index.fqn, self._metadata.storage_data[item.storage_index]
            dtype = self.stored[key].properties.dtype
            shape = tuple(self.stored[key].chunks[item.storage_index.index].sizes) or (1,)
            first, *corner = tuple(item.storage_offsets) or (0,)
            out = torch.atleast_1d(_block(_dcp_items.local(targets[key]), item.dest_offsets, item.lengths))
            if out.numel() == 0:
                continue
            row = math.prod(shape[1:]) * dtype.itemsize
            offset = place.offset + place.length - (shape[0] - first) * row
            for rows in out.split(max(1, _BATCH_BYTES // row)):
                part = _Part(place.relative_path, offset, (len(rows), *shape[1:]), dtype, (0, *corner), rows)
                yield part, part.file == COMMON and not isinstance(targets[key], DTensor)
                offset += part.size

    def _read(self, batch: list[_Part], is_common: bool) -> None:
        rooms = [part.room() for part in batch]
        ranges = [(part.file, part.offset, part.size) for part in batch]
        self._loaded.read_into(ranges, [room.data_ptr() for room in rooms], is_common)
        for part, room in zip(batch, rooms, strict=True):
            if room is not part.out:
                part.out.copy_(_block(room, part.corner, part.out.shape))


def batches(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    batch, total = [], 0
    for one, size in sized:
        batch.append(one)
        if (total := total + size) >= _BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _block(tensor: torch.Tensor, corner: Iterable[int], lengths: Iterable[int]) -> torch.Tensor:
    return tensor[tuple(slice(start, start + length) for start, length in zip(corner, lengths, strict=True))]
