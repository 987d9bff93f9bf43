"""PyTorch's DataLoader, on the sampler of the C++ library. Only this module's import needs PyTorch."""

import contextlib
import hashlib
import pickle
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils import data

from ddpnode import _core, _job, _process
from ddpnode._errors import Error, describe

try:
    import numpy
except ImportError:
    numpy = None  # type: ignore[assignment]

T = TypeVar("T")

_REFUSED = {
    "sampler": "it divides the samples among the ranks itself. Pass shuffle and seed",
    "batch_sampler": "it makes the batches itself. Pass batch_size and drop_last",
    "generator": "all ranks must shuffle alike. Pass seed",
}


class DataLoader(data.DataLoader[Any]):
    """This rank's batches of a data set. It counts the epochs, and can resume in the middle of one.

    Each `for` loop over it goes on to the end of `epoch`. With gradients on, all ranks get the same number of batches,
    for which some samples may be repeated. Under `torch.no_grad()`, each sample comes once. Making it is collective.

    Args:
        dataset: Anything with `__len__` and `__getitem__`.
        batch_size: Samples per batch, on each rank. None gives single samples, as in PyTorch.
        shuffle: Take the samples in another order in each epoch.
        seed: Decides that order, and the random numbers of the data set and `collate_fn`. The same on all ranks.
        drop_last: End the epoch before any rank would get a short batch.
        node_local: Each node has a data set of its own, as after `stage(shard=True)`. Default: found out from the data.
        options: PyTorch's other arguments, except `sampler`, `batch_sampler`, `generator` and `in_order=False`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        *,
        seed: int = 0,
        drop_last: bool = False,
        node_local: bool | None = None,
        **options: Any,
    ) -> None:
        if isinstance(dataset, data.IterableDataset):
            raise TypeError("ddpnode.DataLoader reads samples by index, so it cannot take an IterableDataset")
        for name, reason in _REFUSED.items():
            if options.pop(name, None) is not None:
                raise ValueError(f"ddpnode.DataLoader takes no {name}, since {reason}")
        if not options.get("in_order", True):
            raise ValueError("in_order must be True, or ddpnode.DataLoader could not resume in the middle of an epoch")
        samples = 1 if batch_size is None else _core.as_whole("batch_size", batch_size, least=1)
        node_local = _says_shard(dataset) if node_local is None else _core.as_flag("node_local", node_local)

        self._tasks = _Tasks()
        options |= (
            {"sampler": self._tasks, "batch_size": None} if batch_size is None else {"batch_sampler": self._tasks}
        )
        super().__init__(dataset, generator=torch.Generator(), **options)  # or each pass would use the global one
        self.__dict__.update(batch_size=batch_size, drop_last=drop_last)  # for those who read them

        size, digest, failure = len(dataset), None, None
        membership = _job.membership()
        if node_local is None and size > 0 and _core.has_staged_shard(membership.core):
            try:
                digest = self._probe(size)
            except Exception as error:
                failure = describe(error)
        with membership.turn("DataLoader") as core:
            self._order = _core.make_batch_sampler(
                core, size, samples, bool(drop_last), bool(shuffle), seed, node_local, digest, failure
            )
        self._shuffled_size = size if shuffle else None
        self._is_rank_0 = membership.place.is_global_master
        self._now = (0, 0)  # the epoch, and the position in it
        self._if_left = self._now  # what that becomes when the current pass ends
        self._pass = 0  # only the pass of this number may go on

    @property
    def epoch(self) -> int:
        """How many epochs are complete. It goes up when the loop over an epoch ends, not with its last batch."""
        return self._now[0]

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return self._order.steps(torch.is_grad_enabled())

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._end_pass()
        epoch, position = self._now
        permutation = None
        if self._shuffled_size is not None:
            generator = torch.Generator().manual_seed(self._order.shuffle_seed(epoch))
            permutation = torch.randperm(self._shuffled_size, generator=generator, device="cpu")
        plan = self._order.plan(permutation, position, torch.is_grad_enabled())
        if plan.steps == 0:
            return _Pass(self, plan, iter(()))
        is_single, has_workers = self.batch_size is None, self.num_workers > 0

        def task(step: int) -> Any:  # without `self`, or a cycle would keep persistent workers alive
            indices = plan.batch(step)[0] if is_single else plan.batch(step)
            return _SeededTask(indices, plan.seed(epoch, step)) if has_workers else indices

        self.generator.manual_seed(plan.seed(epoch, 0))  # for get_worker_info().seed
        self._tasks.coming = map(task, range(plan.steps))
        try:
            return _Pass(self, plan, super().__iter__())
        finally:
            self._tasks.coming = None

    def state_dict(self) -> dict[str, int | str]:
        """Where the loop is, by the batches that it has been handed. It is the same on all ranks. Not collective."""
        return {"epoch": self._now[0], "position": self._now[1], "order": self._order.description}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from `state`. Not collective.

        If the data set's size, the seed or the layout of the shards has changed, that epoch begins again.
        """
        epoch, position = (_core.as_whole(key, state[key], least=0) for key in ("epoch", "position"))
        if position > 0 and state["order"] != self._order.description:
            position = 0
            if self._is_rank_0:
                change = f"from ({state['order']}) to ({self._order.description})"
                _process.log("warning", f"the loader's data has changed {change}, so its epoch {epoch} begins again")
        self._if_left = (epoch, position)
        self._end_pass()

    def _end_pass(self) -> None:
        self._now = self._if_left
        self._pass += 1

    def _probe(self, size: int) -> int | None:
        """A digest of three samples, unless they hold more than numbers, or differ when they are loaded again."""

        def load(index: int) -> Any:
            with _own_random_numbers(0):
                if self.batch_size is None:
                    return self.collate_fn(self.dataset[index])
                get_all = getattr(self.dataset, "__getitems__", None)
                return self.collate_fn(get_all([index]) if get_all else [self.dataset[index]])

        first, second = (list(_numbers_in([load(0), load(size // 2), load(size - 1)])) for _ in range(2))
        if None in first or first != second:
            return None
        return int.from_bytes(hashlib.sha256(repr(first).encode()).digest()[:8], "little")


class _Pass(Iterator[Any]):
    """One loop over a loader. It keeps the loader's place up to date."""

    def __init__(self, loader: DataLoader, plan: _core.PlannedEpoch, batches: Iterator[Any]) -> None:
        self._loader, self._plan, self._batches = loader, plan, batches
        self._number, self._epoch, self._trains = loader._pass, loader.epoch, torch.is_grad_enabled()
        self._step = 0

    def __len__(self) -> int:
        return self._plan.steps

    def __next__(self) -> Any:
        loader, plan, step = self._loader, self._plan, self._step
        if step == plan.steps:
            if self._number == loader._pass:
                loader._if_left = (self._epoch + 1, 0)
                loader._end_pass()
            self._batches = iter(())  # ends the workers, unless they are persistent
            raise StopIteration
        if self._number != loader._pass:
            raise Error("this loop cannot go on, since its loader has begun another or has loaded a state")
        self._step += 1  # first, as an exception of the data set takes the place of its batch
        with contextlib.nullcontext() if loader.num_workers else _own_random_numbers(plan.seed(self._epoch, step)):
            batch = next(self._batches)
        loader._now = (self._epoch, plan.position_after(step))
        if self._step == plan.steps:
            loader._if_left = (self._epoch + 1, 0)
        elif self._trains:  # the next evaluation must not lack what this one has had
            loader._if_left = loader._now
        return batch

    def __del__(self) -> None:
        if self._number == self._loader._pass:
            self._loader._end_pass()


class _Tasks:
    """What PyTorch takes for the sampler."""

    coming: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        if self.coming is None:
            raise Error(
                "the sampler of a ddpnode.DataLoader works only inside it, so no other loader can be made of it"
            )
        return self.coming


@dataclass
class _SeededTask:
    """A worker unpickles a task just before it loads it. This one then seeds the worker, and becomes plain indices.

    So the data set needs no wrapper, which `get_worker_info().dataset` would show.
    """

    indices: list[int] | int
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _begin_task, (self.indices, self.seed)


def _begin_task(indices: T, seed: int) -> T:
    _seed(seed)
    return indices


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would seed the GPUs too
    random.seed(seed)
    if numpy is not None:
        numpy.random.seed(seed >> 32)  # torch uses the lower half, in the same algorithm


@contextlib.contextmanager
def _own_random_numbers(seed: int) -> Iterator[None]:
    """Seeds the global generators, and afterwards puts them back as they were."""
    of_torch, of_python = torch.get_rng_state(), random.getstate()
    of_numpy = None if numpy is None else numpy.random.get_state(legacy=False)
    try:
        _seed(seed)
        yield
    finally:
        torch.set_rng_state(of_torch)
        random.setstate(of_python)
        if of_numpy is not None:
            numpy.random.set_state(of_numpy)


def _says_shard(dataset: Any) -> bool | None:
    answer = getattr(dataset, "is_shard", None)
    if answer is None:
        return _says_shard(dataset.dataset) if isinstance(dataset, data.Subset) else None
    return bool(answer() if callable(answer) else answer)


def _numbers_in(value: Any) -> Iterator[bytes | None]:
    """A digest of each part. None for other parts, such as text: a path may differ between nodes with the same data."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _numbers_in(part)
    elif hasattr(value, "tolist") and getattr(value, "layout", torch.strided) == torch.strided:
        yield hashlib.sha256(pickle.dumps(value.tolist())).digest()
    else:
        yield repr(value).encode() if value is None or isinstance(value, int | float | bytes) else None
