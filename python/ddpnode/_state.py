"""The state that `Checkpointer.save` is given whole, as the file state.pt. It refuses what would not come back."""

import contextlib
import functools
import hashlib
import io
import pickle
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ddpnode import _core, _job, _process
from ddpnode._errors import CollectiveError, Error, import_torch
from ddpnode._store import File

FILE = "state.pt"

_SHARDED_TYPES = {"DTensor", "FlatParameter", "LocalShardsWrapper", "ShardedTensor", "ShardedTensorBase"}
"""Those of `torch.distributed`, by name: their modules move between releases, and are slow to import."""

_SHARD_MARKS = "_fsdp_flattened", "ds_id"
"""What FSDP and DeepSpeed's ZeRO-3 set on a parameter that is divided among the ranks."""

_PICKLED_BY_NAME = type, types.FunctionType, types.BuiltinFunctionType

_ADVICE = "and save(step, state) would keep only rank 0's. Call track() or track_per_rank(), and then save(step)"


@dataclass(frozen=True)
class StateFile:
    """Empty on all ranks but 0."""

    data: bytes

    def files(self) -> list[File]:
        return [(FILE, len(self.data), False)] if self.data else []

    def fill(self, snapshot: _core.Snapshot) -> None:
        snapshot.put(FILE, 0, self.data)


def load(folder: Path, loaded: _core.Loaded, **options: Any) -> Any:
    """The state, on all ranks. The options go to `torch.load`. Collective."""
    if FILE not in (sizes := loaded.sizes()):
        raise CollectiveError(
            f"{folder} has no {FILE}, so it was not saved from Python. Read its safetensors files instead"
        )
    [data] = loaded.read([(FILE, 0, sizes[FILE])], is_common=True)
    try:
        return import_torch("Checkpointer.resume").load(io.BytesIO(data), **options)
    except Exception as error:
        is_refused = options["weights_only"] and isinstance(error, pickle.UnpicklingError)
        advice = " with weights_only. If you trust it, call resume(weights_only=False)" if is_refused else ""
        raise Error(f"cannot load {folder / FILE}{advice}: {error}") from error


class Serialiser:
    def __init__(self, membership: _job.Membership) -> None:
        self._job = membership.core
        self._ranks = membership.place.size
        self._weights_only: bool | None = None
        self._allowed: list[Any] = []
        self._checked: set[object] = set()

    def note_resume(self, weights_only: bool) -> None:
        """The next run will resume in the same way, and with the same classes allowed."""
        self._weights_only, self._allowed = weights_only, _allowed_classes()
        self._checked.clear()

    def collect(self, state: object) -> StateFile:
        """Collective, within a turn."""
        name, data = "Checkpointer.save", []
        samples = _job.gather(self._job, name, lambda: _sample_optimizers(state) if self._ranks > 1 else {}, False)

        def serialise() -> None:
            _require_equal(samples)
            data.append(self._serialise(state))

        _job.from_rank_0(self._job, name, serialise)
        return StateFile(b"".join(data))

    def _serialise(self, state: object) -> bytes:
        ranks, kinds = self._ranks, set[object]()

        class Pickler(pickle.Pickler):
            def reducer_override(self, one: Any) -> Any:  # sees each object, however deep
                if ranks > 1 and is_sharded(one, ranks):
                    raise Error(f"the state holds a sharded {type(one).__name__}, {_ADVICE}")
                kinds.add(one if isinstance(one, _PICKLED_BY_NAME) else type(one))
                return NotImplemented

        file = io.BytesIO()
        module = types.SimpleNamespace(__name__="pickle", Pickler=Pickler)
        import_torch("Checkpointer.save").save(state, file, pickle_module=module)
        if self._weights_only is not False and not kinds <= self._checked:  # so most saves do not pay for it
            self._check_loading(file)
            self._checked |= kinds
        return file.getvalue()

    def _check_loading(self, file: io.BytesIO) -> None:
        """On the meta device no tensor is read. Other errors than the unpickler's may be that device's."""
        torch = import_torch("Checkpointer.save")
        lapsed = [one for one in self._allowed if one not in _allowed_classes()]
        file.seek(0)
        try:
            with torch.serialization.safe_globals(lapsed) if lapsed else contextlib.nullcontext():
                torch.load(file, map_location="meta", weights_only=True)
        except pickle.UnpicklingError as error:
            problem = (
                "resume() cannot load this state, as it holds more than weights_only allows. Save tensors and plain "
                f"values, or call resume(weights_only=False): {error}"
            )
            if self._weights_only:
                raise Error(problem) from None
            _process.log("warning", problem)  # the program has not said how it resumes
        except Exception:
            return


def _sample_optimizers(state: object) -> dict[str, str]:
    """A digest of the state of each optimiser in `state`, by where it is. Every rank must have the same.

    An optimiser of FSDP 1, or of a model that is split by hand, holds its shards as plain tensors. Only the other ranks
    can tell them from whole ones. Buffers and random state differ for good reasons, so they are not compared.
    """
    return {where: _digest(found) for where, found in _optimizers_in(state, "state", depth=4)}


def _require_equal(samples: list[dict[str, str]]) -> None:
    """`samples` has each rank's. A rank need not pass any state."""
    for where, digest in samples[0].items():
        for rank, theirs in enumerate(samples):
            if theirs.get(where, digest) != digest:
                problem = f"the optimiser in {where} differs between ranks 0 and {rank}: it is sharded or has drifted"
                raise Error(f"{problem}, {_ADVICE}")


def _optimizers_in(one: object, where: str, depth: int) -> Iterator[tuple[str, dict[Any, Any]]]:
    if isinstance(one, dict) and isinstance(one.get("state"), dict) and "param_groups" in one:
        yield where, one["state"]
    elif depth > 0 and isinstance(one, dict | list | tuple):
        for key, value in one.items() if isinstance(one, dict) else enumerate(one):
            if isinstance(value, dict | list | tuple):
                yield from _optimizers_in(value, f"{where}[{key!r}]", depth - 1)


def _digest(state: dict[Any, Any]) -> str:
    """Of few values from few tensors, since each read from a GPU is a wait."""
    torch = import_torch("Checkpointer.save")
    fields = [
        value
        for _, one in sorted(state.items(), key=lambda item: str(item[0]))
        if isinstance(one, dict)
        for value in one.values()
    ]
    tensors = [one for one in fields if type(one) is torch.Tensor and one.layout == torch.strided and one.dim() > 0]
    values = [one.flatten()[:: one.numel() // 64 + 1].tolist() for one in tensors[:: len(tensors) // 32 + 1]]
    return hashlib.sha256(repr([[one.shape for one in tensors], values]).encode()).hexdigest()


def _allowed_classes() -> list[Any]:
    return list(getattr(import_torch("Checkpointer").serialization, "get_safe_globals", list)())


@functools.cache
def _pytorch_bases(kind: type) -> set[str]:
    return {base.__name__ for base in kind.__mro__ if str(base.__module__).partition(".")[0] == "torch"}


def is_sharded(one: Any, ranks: int) -> bool:
    kind: type = type(one)
    kinds = _pytorch_bases(kind)
    if "DTensor" in kinds:
        return one.device_mesh.size() < ranks or not all(place.is_replicate() for place in one.placements)
    is_marked = "Tensor" in kinds and any(vars(one).get(mark, False) is not False for mark in _SHARD_MARKS)
    return is_marked or not kinds.isdisjoint(_SHARDED_TYPES)
