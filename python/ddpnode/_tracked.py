"""What a Checkpointer tracks, to and from a checkpoint.

`dcp.load` fills the structure that it is given, so it misses what a new object has yet to grow, such as an optimiser's
state. Here each object's state is also saved as a *skeleton*: a pickle in which keys stand for the tensors.
"""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.distributed._tensor import DTensor, Replicate, Shard, empty
from torch.distributed.checkpoint import DefaultSavePlanner

from ddpnode import _core, _dcp_items, _dcp_layout, _job, _process, _state
from ddpnode._dcp_layout import Layout, Share, Values, own_key
from ddpnode._dcp_reading import CALL, Reader
from ddpnode._errors import CollectiveError, Error
from ddpnode._trackable import RandomState, Trackable, name_parameters

_RANDOM = "__random__"


class Tracked:
    """Use it within a turn of the job. `collect` and `restore` are collective."""

    def __init__(self, membership: _job.Membership) -> None:
        self._job = membership.core
        self._place = membership.place
        self._items = {_RANDOM: Trackable(_RANDOM, RandomState(), is_per_rank=True)}
        self._layout: Layout | None = None

    def add(self, items: dict[str, object], is_per_rank: bool) -> None:
        for name in items:
            if name in self._items:
                raise ValueError(f"{name} is tracked already")
            if not name.isidentifier():
                raise ValueError(f"the name of what is tracked must be an identifier, not {name!r}")
        self._items |= {name: Trackable(name, item, is_per_rank) for name, item in items.items()}

    def collect(self) -> Share:
        state = Values()

        def look() -> bytes | None:
            name_parameters(self._items.values())
            for one in self._items.values():
                self._add_values(one, state)
            return _dcp_layout.is_current(self._layout, state)

        found = set(_job.gather(self._job, f"Checkpointer.save of {self._names()}", look))
        if self._layout is None or None in found or len(found) > 1:
            self._layout = None
            self._layout = _dcp_layout.plan(self._job, state)
        return Share(self._layout, state)

    def restore(self, folder: Path, loaded: _core.Loaded) -> None:
        """Nothing is changed unless every module and optimiser fits the checkpoint, on all ranks."""
        name_parameters(self._items.values())
        states: dict[Trackable, Any] = {}
        if _dcp_layout.METADATA in loaded.sizes():
            self._read(folder, Reader(self._job, loaded), states)
        else:
            whole = _state.load(folder, loaded, weights_only=False, map_location="cpu")
            self._together(folder, lambda: self._take_from_state_file(whole, states))

        def load() -> None:
            for one, state in sorted(states.items(), key=lambda pair: (not pair[0].is_module, pair[0].name == _RANDOM)):
                one.item.load_state_dict(state)

        self._together(folder, load)

    def _names(self) -> str:
        return ", ".join(sorted(self._items.keys() - {_RANDOM}))

    def _together(self, folder: Path, work: Callable[[], object]) -> None:
        try:
            _job.gather(self._job, f"{CALL} of {self._names()}", work, to_all=False)
        except CollectiveError as error:
            raise CollectiveError(f"cannot restore from {folder}: {error}") from error.__cause__

    def _add_values(self, one: Trackable, out: Values) -> None:
        state = one.state()
        flat, paths = _flatten(one.name, state)
        values = {key: value for key, value in flat.items() if _dcp_items.is_dense(value)}
        keys = {id(value): key for key, value in reversed(values.items())}
        met: list[object] = []
        refuses_shards = self._place.size > 1 and not one.is_per_rank

        class Pickler(pickle.Pickler):
            def persistent_id(_, value: Any) -> object:
                if not isinstance(value, torch.Tensor):
                    return None
                if refuses_shards and not isinstance(value, DTensor) and _state.is_sharded(value, self._place.size):
                    raise Error(f"{one.name} has a sharded {type(value).__name__}, but only a DTensor can be tracked")
                if not _dcp_items.is_dense(value):
                    return None
                key = keys.setdefault(id(value), f"{one.name}.__tensor_{len(keys)}__")  # as one in a tuple
                met.append(values.setdefault(key, value))
                return key, value.device.type, _sharding_of(key, value)

        def pickled(value: object) -> bytes:
            met.clear()
            file = io.BytesIO()
            Pickler(file, _dcp_items.PROTOCOL).dump(value)
            return file.getvalue()

        values[_skeleton_key(one.name)] = pickled(state)
        if one.is_per_rank:
            out.own.update(values)
        else:
            for key in [key for key in flat if key not in values]:  # only `dcp.load` needs these
                if (data := pickled(flat[key])) and not met:
                    values[key] = data
            out.trained.update(keys[id(own)] for own in one.trained_in(state) if id(own) in keys and own.dim() > 0)
        out.values |= values
        out.paths |= paths

    def _read(self, folder: Path, reader: Reader, states: dict[Trackable, Any]) -> None:
        rank, size = self._place.rank, self._place.size
        had = [own_key(last, _skeleton_key(_RANDOM)) in reader.stored for last in (size - 1, size)]
        is_same_job = had == [True, False]

        def stored_key(one: Trackable, key: str) -> str:
            has_own = is_same_job and own_key(rank, key) in reader.stored
            return own_key(rank, key) if one.is_per_rank or has_own else key

        found = [one for one in self._items.values() if stored_key(one, _skeleton_key(one.name)) in reader.stored]
        skeletons = reader.pickles([stored_key(one, _skeleton_key(one.name)) for one in found])
        targets: dict[str, torch.Tensor] = {}

        def unpickle(one: Trackable, skeleton: io.BytesIO, live: dict[str, Any], meshes: list[Any]) -> Any:
            made: dict[str, torch.Tensor] = {}

            class Unpickler(pickle.Unpickler):
                def persistent_load(_, reference: Any) -> torch.Tensor:
                    key, stored = reference[0], stored_key(one, reference[0])
                    if key not in made:
                        made[key] = _room_for(one, reference, reader.stored[stored], live.get(key), meshes)
                        targets[stored] = _dcp_items.local(made[key]) if one.is_per_rank else made[key]
                    return made[key]

            return Unpickler(skeleton).load()

        def prepare() -> None:
            for one in self._items.values():
                if one.is_per_rank and one.is_vital and not is_same_job:
                    raise Error(f"each rank has its own {one.name}, so the number of ranks must stay the same")
                if one not in found:
                    self._note_missing(one, is_expected=own_key(0, _skeleton_key(one.name)) in reader.stored)
            live = {one: _flatten(one.name, one.state())[0] for one in found}
            meshes = [mesh for one in found for mesh in one.meshes(live[one].values())]
            for one, skeleton in zip(found, skeletons, strict=True):
                states[one] = one.prepare(unpickle(one, skeleton, live[one], meshes))

        self._together(folder, prepare)
        reader.fill(targets)

    def _take_from_state_file(self, whole: object, states: dict[Trackable, Any]) -> None:
        """A run that has saved `{"model": ..., "optimizer": ...}` can go on with `track`."""
        for one in self._items.values():
            if not isinstance(whole, dict) or one.name not in whole or one.is_per_rank:
                self._note_missing(one, is_expected=one.name == _RANDOM)
                continue
            if one.is_module and not any(name.startswith("module.") for name in one.parameters):
                torch.nn.modules.utils.consume_prefix_in_state_dict_if_present(whole[one.name], "module.")
            states[one] = one.prepare(whole[one.name])

    def _note_missing(self, one: Trackable, is_expected: bool) -> None:
        if one.is_vital:
            raise Error(f"it has no {one.name}")
        if self._place.is_global_master and not is_expected:
            _process.log("warning", f"the checkpoint has no {one.name}, which stays as it is")


def _skeleton_key(name: str) -> str:
    return f"{name}.__skeleton__"


def _flatten(name: str, state: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """The leaves by their keys, and where each lies."""
    planner = DefaultSavePlanner(flatten_sharded_tensors=False)
    planner.set_up_planner({name: state}, is_coordinator=False)
    return planner.state_dict, planner.mappings


def _sharding_of(key: str, tensor: torch.Tensor) -> object:
    """Of a DTensor: its mesh's names, and the dimension that each of the mesh's divides, if any."""
    if not isinstance(tensor, DTensor):
        return None
    if any(place.is_partial() for place in tensor.placements):
        raise Error(f"{key} is a partial DTensor, whose ranks' values have yet to be added up")
    return tensor.device_mesh.mesh_dim_names, [getattr(place, "dim", None) for place in tensor.placements]


def _room_for(one: Trackable, reference: Any, stored: Any, live: Any, meshes: list[Any]) -> torch.Tensor:
    """A module and an optimiser are restored in place. Any other object may count on getting tensors of its own."""
    key, device, sharding = reference
    dtype, parameter = stored.properties.dtype, one.parameter_for(key) if one.is_optimizer else None

    def fits(tensor: Any) -> bool:
        return (
            _dcp_items.is_dense(tensor)
            and (_dcp_items.local(tensor) if one.is_per_rank else tensor).shape == stored.size
        )

    if fits(live):
        is_in_place = one.is_module or (one.is_optimizer and live.dtype == dtype)
        return live if is_in_place else torch.empty_like(live, dtype=dtype)
    if one.is_module and _dcp_items.is_dense(live) and key.partition(".")[2] in one.parameters:
        raise Error(f"its {key} has the shape {list(stored.size)}, not {list(live.shape)}")
    if fits(parameter) and stored.size:
        return torch.empty_like(parameter, dtype=dtype)
    if sharding and meshes:
        names, dimensions = sharding
        mesh = next((mesh for mesh in meshes if (mesh.mesh_dim_names, mesh.ndim) == (names, len(dimensions))), None)
        if mesh is None or one.is_per_rank:
            raise Error(f"its {key} was on a device mesh that no tracked tensor has now")
        placements = [Replicate() if dimension is None else Shard(dimension) for dimension in dimensions]
        return empty(stored.size, dtype=dtype, device_mesh=mesh, placements=placements)
    return torch.empty(
        stored.size, dtype=dtype, device="cpu" if device == "cuda" and not torch.cuda.is_available() else device
    )
