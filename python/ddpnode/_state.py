"""Turns a Checkpointer's state into bytes, and refuses what would not come back as it is."""

import contextlib
import io
import pickle
import types
from typing import Any

from ddpnode import _process
from ddpnode._errors import Error, import_torch

_SHARDED_TYPES = {"DTensor", "FlatParameter", "LocalShardsWrapper", "ShardedTensor", "ShardedTensorBase"}
"""Those of `torch.distributed`, by name: their modules move between releases, and are slow to import."""

_SHARD_MARKS = "_fsdp_flattened", "ds_id"
"""What FSDP and DeepSpeed's ZeRO-3 set on a parameter that is divided among the ranks."""


class Serialiser:
    """For rank 0 of a job of this many `ranks`."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._weights_only: bool | None = None
        self._allowed: list[Any] = []
        self._has_warned = False

    def note_resume(self, weights_only: bool) -> None:
        """The next run will resume in the same way, and with the same classes allowed."""
        self._weights_only, self._allowed = weights_only, _allowed_classes()

    def serialise(self, state: object) -> bytes:
        ranks = self._ranks

        class Pickler(pickle.Pickler):
            def reducer_override(self, one: Any) -> Any:  # sees each object, however deep
                if ranks > 1 and _is_sharded(one, ranks):
                    raise Error(
                        f"the state holds a sharded {type(one).__name__}, and save(step, state) would keep only rank "
                        "0's shard. Sharded state needs track(), which Python's Checkpointer does not have yet. Save "
                        "it with ddpnode.dcp.StorageWriter, or gather it first: torch.distributed.checkpoint."
                        "state_dict.get_state_dict(..., options=StateDictOptions(full_state_dict=True))"
                    )
                return NotImplemented

        file = io.BytesIO()
        module = types.SimpleNamespace(__name__="pickle", Pickler=Pickler)
        import_torch("Checkpointer.save").save(state, file, pickle_module=module)
        if self._weights_only or (self._weights_only is None and not self._has_warned):
            self._check_loading(file)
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
            self._has_warned = True  # the program has not said how it resumes
            _process.log("warning", problem)
        except Exception:
            return


def _allowed_classes() -> list[Any]:
    return list(getattr(import_torch("Checkpointer").serialization, "get_safe_globals", list)())


def _is_sharded(one: Any, ranks: int) -> bool:
    kinds = {kind.__name__ for kind in type(one).__mro__ if str(kind.__module__).startswith("torch.")}
    if "DTensor" in kinds:
        return one.device_mesh.size() < ranks or not all(place.is_replicate() for place in one.placements)
    is_marked = "Tensor" in kinds and any(vars(one).get(mark, False) is not False for mark in _SHARD_MARKS)
    return is_marked or not kinds.isdisjoint(_SHARDED_TYPES)
