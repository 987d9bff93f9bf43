"""One tracked object, with its state in the form that `torch.distributed.checkpoint.state_dict` gives it."""

import collections
import importlib
import random
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed._tensor import DTensor

from ddpnode._errors import Error


class RandomState:
    """The global generators, as values that `torch.load` takes with `weights_only`."""

    def state_dict(self) -> dict[str, Any]:
        state = {"python": random.getstate(), "torch": torch.get_rng_state()}
        if numpy := sys.modules.get("numpy"):
            kind, keys, *rest = numpy.random.get_state()
            state["numpy"] = kind, keys.tolist(), *rest
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        torch.set_rng_state(state["torch"])
        if "numpy" in state:
            importlib.import_module("numpy").random.set_state(state["numpy"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])


class Trackable:
    """A module loses the wrappers of DDP and `torch.compile`. An optimiser's state is by the parameters' names."""

    def __init__(self, name: str, item: Any, is_per_rank: bool) -> None:
        if not all(callable(getattr(item, method, None)) for method in ("state_dict", "load_state_dict")):
            raise TypeError(f"{name} must have state_dict and load_state_dict, but it is a {type(item).__name__}")
        while isinstance(item, torch.nn.parallel.DistributedDataParallel) or hasattr(item, "_orig_mod"):
            item = item._orig_mod if hasattr(item, "_orig_mod") else item.module
        self.name = name
        self.item = item
        self.is_per_rank = is_per_rank
        self.is_module = isinstance(item, torch.nn.Module)
        self.is_optimizer = isinstance(item, torch.optim.Optimizer)
        self.is_vital = self.is_module or self.is_optimizer
        self.parameters: dict[str, torch.Tensor] = {}
        """Of a module or an optimiser, as `name_parameters` has found them."""

    def state(self) -> Any:
        state = self.item.state_dict()
        return _renamed(state, dict(enumerate(self.parameters))) if self._is_usual_optimizer(state) else state

    def trained_in(self, state: Any) -> Iterable[Any]:
        """The tensors that training keeps alike on all ranks."""
        if self.is_module:
            return [state.get(name) for name in self.parameters]
        if self._is_usual_optimizer(state):
            return [one for own in state["state"].values() if isinstance(own, dict) for one in own.values()]
        return []

    def parameter_for(self, key: str) -> torch.Tensor | None:
        """The one whose optimiser state has that key."""
        return self.parameters.get(key.removeprefix(f"{self.name}.state.").rpartition(".")[0])

    def meshes(self, live: Iterable[object]) -> list[Any]:
        return [one.device_mesh for one in (*self.parameters.values(), *live) if isinstance(one, DTensor)]

    def prepare(self, saved: Any) -> Any:
        """What to pass to `load_state_dict`. Raises if that is not for this module or optimiser."""
        if self.is_module:
            live = self.item.state_dict()
            for name in sorted(self.parameters.keys() & live.keys()):
                if name not in saved:
                    raise Error(f"it has no {self.name}.{name}")
            if unknown := sorted(saved.keys() - live.keys()):
                raise Error(f"it has {self.name}.{unknown[0]}, which the module lacks")
        if not self._is_usual_optimizer(saved, may_differ=True):
            return saved
        names, groups = iter(self.parameters), [group["params"] for group in saved["param_groups"]]
        if all(isinstance(one, int) for group in groups for one in group):
            return saved
        live_groups = [[next(names) for _ in group["params"]] for group in self.item.param_groups]
        if list(map(sorted, groups)) != list(map(sorted, live_groups)):
            odd = {one for group in groups for one in group} ^ self.parameters.keys()
            raise Error(f"its {self.name} has other {f'parameters, such as {min(odd)}' if odd else 'groups'}")
        for group, live in zip(saved["param_groups"], live_groups, strict=True):
            group["params"] = live
        return _renamed(saved, {name: number for number, name in enumerate(self.parameters)})

    def _is_usual_optimizer(self, state: Any, may_differ: bool = False) -> bool:
        if not (self.is_optimizer and isinstance(state, dict) and {"state", "param_groups"} <= state.keys()):
            return False
        return may_differ or sum(len(group["params"]) for group in state["param_groups"]) == len(self.parameters)


def name_parameters(items: Iterable[Trackable]) -> None:
    """An optimiser's parameter gets its name in a tracked module, or else its number. Do this before each use."""
    owners: dict[int, tuple[str, str]] = {}
    for one in (one for one in items if one.is_module):
        one.parameters = dict(one.item.named_parameters(remove_duplicate=False))
        for name, parameter in one.parameters.items():
            owners.setdefault(id(parameter), (one.name, name.replace("_orig_mod.", "")))
    for one in (one for one in items if one.is_optimizer):
        parameters = [parameter for group in one.item.param_groups for parameter in group["params"]]
        found = [owners.get(id(parameter), ("", str(number))) for number, parameter in enumerate(parameters)]
        uses = collections.Counter(name for _, name in found)
        names = [name if uses[name] == 1 else f"{owner}.{name}" for owner, name in found]
        one.parameters = dict(zip(names, parameters, strict=True))


def _renamed(state: dict[str, Any], names: dict[Any, Any]) -> dict[str, Any]:
    return state | {
        "state": {names.get(key, key): own for key, own in state["state"].items()},
        "param_groups": [
            group | {"params": [names[one] for one in group["params"]]} for group in state["param_groups"]
        ],
    }
