"""Tensors and objects as the items of `torch.distributed.checkpoint`'s files.

An item is anything that `torch.load` opens. Ours have PyTorch's first format, in which a tensor is a few small pickles
and then its bytes as they are, with no checksum. So any rank can write any part of an item, straight from the tensor.
"""

import collections
import ctypes
import functools
import hashlib
import io
import math
import pickle
from typing import Any, TypeAlias

import torch
from torch.distributed._tensor import DTensor

from ddpnode import _core

Value: TypeAlias = torch.Tensor | bytes
"""A tensor, or a pickle."""

PROTOCOL = 2
"""That of `torch.save`."""

_FRAME: list[object] = [torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}]
_PREAMBLE = b"".join(pickle.dumps(one, PROTOCOL) for one in _FRAME)
_NO_STORAGES = pickle.dumps([], PROTOCOL)
_COLUMNS = 64 * 67  # whole cache lines, and no usual width of a row
_PINNED_BYTES = 32 << 20


def is_dense(one: object) -> bool:
    """Whether it is a tensor whose bytes say it all. Any other is pickled."""
    if isinstance(one, DTensor):
        return True
    if type(one) not in (torch.Tensor, torch.nn.Parameter):
        return False
    tensor: Any = one
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_meta or tensor.is_nested)


def local(tensor: torch.Tensor) -> torch.Tensor:
    """The part that this rank has, in the same memory. `to_local` would take longer than copying a small one."""
    own = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return own.detach() if own.requires_grad else own


def size_of(value: Value) -> tuple[int, int]:
    """The bytes of its item: before a tensor's data, and in all. A pickle gets room to grow, so that layouts last."""
    if isinstance(value, bytes):
        size = len(_PREAMBLE) + len(value) + len(_NO_STORAGES)
        step = max(128, 1 << (size.bit_length() - 3))
        return 0, (size // step + 1) * step
    tensor = local(value)
    head = len(_head_of(tensor.dtype, tensor.shape))
    return head, head + tensor.nbytes


def pickle_in(item: bytes) -> io.BytesIO:
    """Of an item that is no tensor."""
    file = io.BytesIO(item)
    for _ in _FRAME:
        pickle.load(file)
    return file


def put(snapshot: _core.Snapshot, file: str, begin: int, end: int, value: Value) -> None:
    """Copies what this rank's share has of the item, which ends at `end`. What it leaves free is zeroed."""
    if isinstance(value, bytes):
        item = (_PREAMBLE + value + _NO_STORAGES).ljust(size_of(value)[1], b"\0")
        return snapshot.put(file, begin, item.rjust(end - begin, b"\0"))
    tensor = local(value)
    start = end - tensor.nbytes
    snapshot.put(file, begin, _head_of(tensor.dtype, tensor.shape).rjust(start - begin, b"\0"))
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    if tensor.is_cpu:
        return snapshot.put_memory(file, start, tensor.data_ptr(), tensor.nbytes)
    first, last = snapshot.range_of(file)
    data = tensor.reshape(-1).view(torch.uint8)[: last - start]
    for offset in range(max(first - start, 0), len(data), _PINNED_BYTES):
        part = data[offset : offset + _PINNED_BYTES]
        part = _pinned()[: len(part)].copy_(part)
        snapshot.put_memory(file, start + offset, part.data_ptr(), part.nbytes)


def fingerprints(values: dict[str, Value]) -> dict[str, bytes]:
    """Ranks that have the same value get the same. Every byte counts: a tensor is summed in columns, on its device."""
    found = {}
    by_device: dict[torch.device, list[tuple[str, torch.Tensor]]] = collections.defaultdict(list)
    for key, one in values.items():
        if isinstance(one, bytes):
            found[key] = hashlib.sha256(one)
            continue
        tensor = local(one).resolve_conj().resolve_neg().contiguous()
        found[key] = hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode())
        data, size = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8), tensor.nbytes
        parts = by_device[data.device]
        parts.append((key, data[size - size % _COLUMNS :]))
        if size >= _COLUMNS:
            parts.append((key, data.unfold(0, _COLUMNS, _COLUMNS).sum(0, dtype=torch.uint8)))
    for parts in by_device.values():
        joined = torch.cat([part for _, part in parts]).cpu()  # each read from a GPU is a wait
        file = io.BytesIO(ctypes.string_at(joined.data_ptr(), joined.nbytes))
        for key, part in parts:
            found[key].update(file.read(part.nbytes))
    return {key: one.digest() for key, one in found.items()}


@functools.cache
def _pinned() -> torch.Tensor:
    return torch.empty(_PINNED_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)


@functools.lru_cache(4096)
def _head_of(dtype: torch.dtype, shape: torch.Size) -> bytes:
    size, storage = math.prod(shape) * dtype.itemsize, object()
    strides = torch.empty(shape, device="meta").stride()

    class Tensor:
        def __reduce__(self) -> tuple[Any, ...]:
            arguments: Any = storage, 0, tuple(shape), strides, False, collections.OrderedDict(), dtype
            return torch._utils._rebuild_tensor_v3, arguments

    class Pickler(pickle.Pickler):
        def persistent_id(self, one: object) -> object:
            return ("storage", torch.ByteStorage, "0", "cpu", size, None) if one is storage else None

    file = io.BytesIO()
    Pickler(file, PROTOCOL).dump(Tensor())
    return _PREAMBLE + file.getvalue() + pickle.dumps(["0"], PROTOCOL) + size.to_bytes(8, "little")
