"""ddpnode.DataLoader. What needs no second rank runs in this process, since starting PyTorch takes seconds."""

import itertools
import json
import multiprocessing
import random
import sys

import numpy
import pytest
import torch
from harness import Process, eventually, ranks, succeed, tell
from torch.utils import data

import ddpnode

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")


def draw():
    return [torch.rand(()).item(), random.gauss(0, 1), numpy.random.normal()]


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed)


class Noisy:
    def __init__(self, size):
        self.size, self.loaded = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.loaded.append(index)
        return [index, *draw()]


def noisy_collate(samples):
    return [samples, draw()]


def noisy(size=10, **options):
    return ddpnode.DataLoader(Noisy(size), **{"batch_size": 3, "shuffle": True, "collate_fn": noisy_collate} | options)


def indices(batches):
    return [sample[0] for samples, _ in batches for sample in samples]


def train(loader):
    """All that a loop sees, with the state at each point."""
    events = []
    while loader.epoch < 2:
        for batch in loader:
            events.append((batch, loader.state_dict()))
        events.append(("end", loader.state_dict()))
    return events


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1, "timeout": 60}, {"num_workers": 2, "persistent_workers": True, "timeout": 60}]
)
def test_a_run_resumes_bit_for_bit_from_every_point(options):
    unbroken = train(noisy())
    assert [state["position"] for _, state in unbroken] == [3, 6, 9, 10, 0] * 2
    assert [state["epoch"] for _, state in unbroken] == [0, 0, 0, 0, 1, 1, 1, 1, 1, 2]
    loader = noisy(**options)
    assert train(loader) == unbroken
    for done, (_, state) in enumerate(unbroken, 1):
        loader.load_state_dict(json.loads(json.dumps(state)))
        assert train(loader) == unbroken[done:]


def test_no_random_number_comes_twice():
    batches = [batch for seed in (0, 1) for batch, _ in train(noisy(seed=seed)) if batch != "end"]
    numbers = [number for samples, own in batches for drawn in (own, *samples) for number in drawn[-3:]]
    assert len(set(numbers)) == len(numbers) == 2 * 2 * (10 + 4) * 3


def test_a_resume_does_not_load_what_it_skips():
    first, second = noisy(), noisy()
    taken = indices(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert len(second) == 4 and len(iter(second)) == 2
    assert indices(second) == second.dataset.loaded
    assert sorted(taken + second.dataset.loaded) == list(range(10))


@pytest.mark.parametrize("workers", [0, 1])
def test_the_loops_own_random_numbers_are_left_alone(workers):
    seed_all(1)
    expected = [draw() for _ in range(5)]
    seed_all(1)
    assert [draw() for _ in noisy(num_workers=workers)] + [draw()] == expected


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True, "timeout": 60}])
def test_leaving_a_loop_early(options):
    whole, loader = list(noisy()), noisy(**options)
    with torch.no_grad():
        assert [next(iter(loader)), next(iter(loader))] == [whole[0]] * 2
    assert loader.state_dict()["position"] == 0
    assert list(itertools.islice(loader, 1)) + list(itertools.islice(loader, 3)) == whole
    assert loader.epoch == 1  # though no loop asked for a fifth batch
    outer = iter(loader)
    next(outer)
    assert len(list(loader)) == 3
    with pytest.raises(ddpnode.Error, match="has begun another"):
        next(outer)


@pytest.mark.parametrize("change", [{"size": 11}, {"seed": 1}, {"shuffle": False}])
def test_other_data_begins_the_epoch_again(change, caplog):
    loader = noisy(**change)
    loader.load_state_dict(train(noisy())[6][1])
    assert (loader.epoch, sorted(indices(loader))) == (1, list(range(len(loader.dataset))))
    eventually(lambda: "so its epoch 1 begins again" in caplog.text)


class Batched:
    offset = 0

    def __len__(self):
        return 5

    def __getitems__(self, batch):
        assert type(batch) is list
        if 2 in batch:
            raise KeyError("a bad sample")
        return [self.offset + index for index in batch]


def set_offset(_worker):
    data.get_worker_info().dataset.offset = 100


def test_pytorchs_features_remain():
    loader = ddpnode.DataLoader(Batched(), 2, num_workers=1, worker_init_fn=set_offset, prefetch_factor=1, timeout=60)
    assert isinstance(loader, data.DataLoader) and (type(loader.dataset), loader.batch_size) == (Batched, 2)
    batches = iter(loader)
    assert next(batches).tolist() == [100, 101]
    with pytest.raises(KeyError, match="a bad sample"):
        next(batches)
    assert loader.state_dict()["position"] == 2
    assert [batch.tolist() for batch in batches] == [[104]]
    assert list(ddpnode.DataLoader("abc", None, num_workers=1, timeout=60)) == ["a", "b", "c"]
    assert list(ddpnode.DataLoader([], shuffle=True)) == []
    with pytest.raises(ddpnode.Error, match="works only inside it"):
        list(data.DataLoader(loader.dataset, batch_sampler=loader.batch_sampler))


def test_persistent_workers_end_with_their_loader():
    before = set(multiprocessing.active_children())
    loader = noisy(num_workers=1, persistent_workers=True, timeout=60)
    next(iter(loader))
    (worker,) = set(multiprocessing.active_children()) - before
    del loader
    assert not worker.is_alive()


def test_a_spawned_worker_is_seeded_too():
    assert list(noisy(num_workers=1, multiprocessing_context="spawn", timeout=240)) == list(noisy())


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dataset": data.ChainDataset([])}, TypeError, "cannot take an IterableDataset"),
        ({"sampler": [0]}, ValueError, "takes no sampler"),
        ({"batch_sampler": [[0]]}, ValueError, "takes no batch_sampler"),
        ({"generator": torch.Generator()}, ValueError, "takes no generator.*Pass seed"),
        ({"in_order": False}, ValueError, "in_order must be True"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"node_local": "yes"}, TypeError, "node_local must be True or False"),
        ({"num_worker": 1}, TypeError, "num_worker"),
    ],
)
def test_wrong_arguments(options, error, words):
    with pytest.raises(error, match=words):
        ddpnode.DataLoader(**{"dataset": [0]} | options)


def test_pytorch_is_needed_only_for_the_loader():
    code = "import sys; sys.modules['torch'] = None; from ddpnode import *; import ddpnode; ddpnode.DataLoader"
    assert "Error: ddpnode.DataLoader needs PyTorch" in Process(sys.executable, "-c", code).ends(1).err


class Marked(list):
    is_shard = True


def plain(dataset, batch_size=2, **options):
    return [batch.tolist() for batch in ddpnode.DataLoader(dataset, batch_size, **options)]


def divide_one_data_set(state_of_one_rank):
    job = ddpnode.job()
    loader = noisy(20, seed=7)
    stock = data.DistributedSampler(loader.dataset, job.size, job.rank, seed=7)
    events = train(loader)
    for epoch in range(2):
        stock.set_epoch(epoch)
        assert indices(batch for batch, _ in events[4 * epoch :][:3]) == list(stock)
    loader.load_state_dict(events[0][1])
    assert train(loader) == events[1:]
    loader.load_state_dict(json.loads(state_of_one_rank))
    facts = {"states": [state for _, state in events], "first": events[0][0], "rest": indices(loader)}
    facts["dropped"] = plain(range(13), drop_last=True)
    with torch.no_grad():
        facts |= {"evaluated": plain(range(7)), "few": plain(range(2))}
    for differs in {"batch_size": 1 + job.rank}, {"seed": job.rank}, {"size": 5 + job.rank}:
        with pytest.raises(ddpnode.CollectiveError, match="ranks disagree"):
            noisy(**differs)
    return facts


def divide_shards(folder):
    node = ddpnode.job().node_rank
    three = [100 * node + index for index in range(3)]
    facts = {"marked": plain(data.Subset(Marked(three), range(3))), "stated": plain(three, node_local=True)}
    files = ddpnode.stage(folder, shard=True)
    numbers = [int((files / name).read_text()) for name in files.files]
    facts |= {"numbers": numbers, "staged": plain(numbers), "whole": plain(range(6))}
    assert len(indices(noisy(6))) == 2  # random, but seeded alike on all nodes
    for unclear in range(len(numbers)), [("text", 0)] * 6:
        with pytest.raises(ddpnode.CollectiveError, match="Set node_local"):
            ddpnode.DataLoader(unclear)
    with pytest.raises(ddpnode.CollectiveError, match="a bad sample"):
        ddpnode.DataLoader(Batched() if node else range(5))

    loader = noisy(10 if node else 7)
    events = train(loader)
    loader.load_state_dict(events[1][1])
    assert train(loader) == events[2:]
    with torch.no_grad():
        facts["unequal"] = indices(loader)
    return facts | {"shard_states": [state for _, state in events]}


def divide(folder, state_of_one_rank):
    tell(**divide_one_data_set(state_of_one_rank), **divide_shards(folder))


def test_three_ranks_on_two_nodes(shared, backing):
    for number in range(10, 18):
        (backing / str(number)).write_text(str(number))
    alone = noisy(20, seed=7, batch_size=4)
    taken = indices(itertools.islice(alone, 2))
    told = succeed(ranks([0, 0, 1], divide, shared, json.dumps(alone.state_dict())))

    def of_ranks(key):
        return [facts[key] for facts in told]

    assert of_ranks("states") == [told[0]["states"]] * 3
    assert len({samples[0][1] for samples, _ in of_ranks("first")}) == 3
    assert sorted(sum(of_ranks("rest"), taken)) == list(range(20))
    alone.load_state_dict(told[0]["states"][0])
    assert sorted(indices(of_ranks("first")) + indices(alone)) == list(range(20))
    assert of_ranks("dropped") == [[[0, 3], [6, 9]], [[1, 4], [7, 10]], [[2, 5], [8, 11]]]
    assert of_ranks("evaluated") == [[[0, 3], [6]], [[1], [4]], [[2], [5]]]
    assert of_ranks("few") == [[[0]], [[1]], []]

    assert of_ranks("marked") == of_ranks("stated") == [[[0, 2], [1]], [[1, 0], [2]], [[100, 101], [102]]]
    first, _, second = of_ranks("numbers")
    assert sorted(first + second) == list(range(10, 18))
    assert of_ranks("staged") == [[first[0::2]] * 2, [first[1::2]] * 2, [second[:2], second[2:]]]
    assert of_ranks("whole") == [[[0, 3]], [[1, 4]], [[2, 5]]]
    assert of_ranks("shard_states") == [told[0]["shard_states"]] * 3
    unequal = of_ranks("unequal")
    assert (sorted(unequal[0] + unequal[1]), sorted(unequal[2])) == (list(range(7)), list(range(10)))
    other_layout = noisy(17, node_local=True)
    other_layout.load_state_dict(told[0]["shard_states"][0])
    assert sorted(indices(other_layout)) == list(range(17))
