"""Decides which rank writes which value, and where, as a folder that `torch.distributed.checkpoint.load` opens.

What all ranks have alike goes into one file, of which each writes a stretch. Everything else goes into the file of the
rank that has it. Where ranks differ, rank 0's value keeps the key, and the others' get their `own_key`.
"""

import dataclasses
import hashlib
import pickle
from dataclasses import dataclass, field
from typing import Any

from torch.distributed._tensor import DTensor
from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan
from torch.distributed.checkpoint.filesystem import _StorageInfo

from ddpnode import _core, _dcp_items, _job
from ddpnode._dcp_items import Value
from ddpnode._errors import Error
from ddpnode._store import File

COMMON = "common.distcp"
METADATA = ".metadata"
_CALL = "Checkpointer.save"
_ALIGNMENT = 64

Slots = dict[str, tuple[int, int]]
"""Where each item's room in a file begins and ends."""


def own_key(rank: int, key: str) -> str:
    return f"__rank_{rank}__.{key}"


@dataclass
class Values:
    """One rank's state, by the keys that `torch.distributed.checkpoint` would give it."""

    values: dict[str, Value] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)
    """Nobody expects these to be like another rank's."""
    trained: set[str] = field(default_factory=set)
    """These must be."""
    paths: dict[str, Any] = field(default_factory=dict)
    """Where a key lies in the nested state."""


@dataclass(frozen=True)
class Layout:
    """As one rank knows it. It serves for as long as the `signature` stays, and the `compared` values agree."""

    signature: object
    compared: list[str]
    slots: dict[str, Slots]
    """By the file's name. The keys are those of `Values`."""
    metadata: bytes
    """On rank 0."""


@dataclass(frozen=True)
class Share:
    """One rank's part in one save."""

    layout: Layout
    state: Values

    def files(self) -> list[File]:
        files = [(name, _size_of(slots), name == COMMON) for name, slots in self.layout.slots.items() if slots]
        return [*files, (METADATA, len(self.layout.metadata), False)] if self.layout.metadata else files

    def fill(self, snapshot: _core.Snapshot) -> None:
        snapshot.put(METADATA, 0, self.layout.metadata)
        for name, slots in self.layout.slots.items():
            first, last = snapshot.range_of(name)
            for key, (begin, end) in slots.items():
                if begin < last and first < end:
                    _dcp_items.put(snapshot, name, begin, end, self.state.values[key])


def is_current(layout: Layout | None, state: Values) -> bytes | None:
    """The layout still serves if all ranks get the same result, and it is not None."""
    if layout is None or layout.signature != _signature_of(state):
        return None
    found = _dcp_items.fingerprints({key: state.values[key] for key in layout.compared})
    return hashlib.sha256(b"".join(found[key] for key in layout.compared)).digest()


@dataclass(frozen=True)
class _Offer:
    """What a rank can write. The keys are those in the checkpoint."""

    plan: SavePlan
    sizes: dict[str, tuple[int, int]]
    differing: set[str]
    shards: dict[str, bytes]
    """The fingerprints of its parts of DTensors."""


def plan(job: _core.Job, state: Values) -> Layout:
    """Collective, within a turn."""
    rank, values = job.place()[0], state.values
    prints: dict[str, bytes] = {}
    _job.gather(job, _CALL, lambda: prints.update(_dcp_items.fingerprints(_not_own(state))), False)
    shards = {key: prints.pop(key) for key in list(prints) if isinstance(values[key], DTensor)}
    first = _job.from_rank_0(job, _CALL, lambda: prints)
    differing = {key for key in prints.keys() | first.keys() if prints.get(key) != first.get(key)}
    keys = {own_key(rank, key): key for key in values if key in state.own or key in differing}
    keys |= {key: key for key in (_not_own(state) if rank == 0 else shards)}

    def offer() -> _Offer:
        _refuse_drift(differing & state.trained, rank)
        written = {stored: values[key] for stored, key in keys.items()}
        written |= {
            stored: _dcp_items.local(value)
            for stored, value in written.items()
            if isinstance(value, DTensor) and stored not in shards
        }
        planner = _planner()
        planner.set_up_planner(written, is_coordinator=rank == 0)
        sizes = {stored: _dcp_items.size_of(value) for stored, value in written.items()}
        return _Offer(planner.create_local_plan(), sizes, differing, shards)

    offers, metadata = _job.gather(job, _CALL, offer, False), []

    def decide() -> tuple[Slots, list[bytes]]:
        for other, theirs in enumerate(offers):
            _refuse_drift(theirs.differing & state.trained, other)
        some_differ = set().union(*(theirs.differing for theirs in offers))
        common, own, described = _lay_out_files(offers, [key for key in prints if key not in some_differ], state.paths)
        metadata.append(described)
        return common, [pickle.dumps(slots) for slots in own]  # so that a rank unpickles only its own

    common, own = _job.from_rank_0(job, _CALL, decide)
    slots = {keys[stored]: slot for stored, slot in pickle.loads(own[rank]).items()}
    return Layout(_signature_of(state), list(common), {COMMON: common, _file_of(rank): slots}, b"".join(metadata))


def _lay_out_files(offers: list[_Offer], alike: list[str], paths: dict[str, Any]) -> tuple[Slots, list[Slots], bytes]:
    """The common file, each rank's own, and the metadata."""
    _refuse_unlike_replicas(offers)
    plans, metadata = _planner().create_global_plan([offer.plan for offer in offers])
    common, own, storage = _lay_out(alike, offers[0].sizes), [], {}
    for rank, (one, offer) in enumerate(zip(plans, offers, strict=True)):
        own.append(_lay_out([item.index.fqn for item in one.items if item.index.fqn not in common], offer.sizes))
        for item in one.items:
            key, size = item.index.fqn, offer.sizes[item.index.fqn][1]
            file, slots = (COMMON, common) if key in common else (_file_of(rank), own[-1])
            storage[item.index] = _StorageInfo(file, slots[key][1] - size, size)
    paths = {key: paths.get(key, (key,)) for key in metadata.state_dict_metadata}
    return common, own, pickle.dumps(dataclasses.replace(metadata, planner_data=paths, storage_data=storage))


def _lay_out(keys: list[str], sizes: dict[str, tuple[int, int]]) -> Slots:
    """Each tensor's data is aligned, so no piece of a file ends inside an element."""
    slots, end = {}, 0
    for key in keys:
        head, size = sizes[key]
        slots[key] = end, (end := end + -(end + head) % _ALIGNMENT + size)
    return slots


def _refuse_drift(keys: set[str], rank: int) -> None:
    if keys:
        raise Error(
            f"{min(keys)} differs between ranks 0 and {rank}: it is sharded by hand, or the ranks have drifted apart. "
            "If each rank has its own, call track_per_rank()"
        )


def _refuse_unlike_replicas(offers: list[_Offer]) -> None:
    """The planner keeps only one of the ranks' copies of a shard."""
    seen: dict[object, bytes] = {}
    for rank, offer in enumerate(offers):
        for item in offer.plan.items:
            found = offer.shards.get(item.index.fqn)
            if found is not None and seen.setdefault(item.index, found) != found:
                raise Error(
                    f"rank {rank}'s part of {item.index.fqn} differs from another rank's copy of that part. If each "
                    "rank has its own, call track_per_rank()"
                )


def _planner() -> DefaultSavePlanner:
    return DefaultSavePlanner(flatten_state_dict=False, flatten_sharded_tensors=False)


def _not_own(state: Values) -> dict[str, Value]:
    return {key: value for key, value in state.values.items() if key not in state.own}


def _file_of(rank: int) -> str:
    return f"rank-{rank}.distcp"


def _size_of(slots: Slots) -> int:
    return next(reversed(slots.values()))[1]


def _signature_of(state: Values) -> object:
    return [
        (key, _dcp_items.size_of(one))
        if isinstance(one, bytes)
        else (key, one.dtype, one.shape, isinstance(one, DTensor) and (one.device_mesh, one.placements))
        for key, one in state.values.items()
    ]
