"""Checkpointer.track and restore, under DDP and FSDP2."""

import collections
import hashlib
import json
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import eventually, meter, python, ranks, succeed, tell

import ddpnode


class Box:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def make_model(width=7):
    """The odd widths give ranks shards of different sizes, and some none."""
    from torch import nn

    layers = nn.Linear(5, width), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 2), nn.Linear(2, 1)
    return nn.Sequential(*layers)


def wrap(kind, model):
    import torch
    import torch.distributed as dist
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    if not dist.is_initialized():
        dist.init_process_group("gloo")
    if kind == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return model


def digest(tensors):
    wholes = [one.full_tensor() if hasattr(one, "full_tensor") else one for one in tensors]
    return hashlib.sha256(repr([one.tolist() for one in wholes]).encode()).hexdigest()[:16]


def digest_of_training(model, optimizer):
    moments = [value for one in model.parameters() for _, value in sorted(optimizer.state[one].items())]
    return digest([*model.parameters(), *moments])


def train(kind, directory, last_step):
    import numpy
    import torch
    import torch.distributed as dist

    torch.manual_seed(0)
    model = wrap(kind, make_model())
    torch.manual_seed(dist.get_rank()), random.seed(dist.get_rank()), numpy.random.seed(dist.get_rank())
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 9])
    loader = ddpnode.DataLoader(torch.arange(240.0).reshape(48, 5).sin(), batch_size=4, shuffle=True)
    losses = Box([])
    with ddpnode.Checkpointer(directory, every_steps=4) as checkpoints:
        checkpoints.track(model=model, optimizer=optimizer, scheduler=scheduler, loader=loader)
        checkpoints.track_per_rank(losses=losses)
        step = first = checkpoints.restore()
        restored = digest_of_training(model, optimizer)
        while step < int(last_step):
            for batch in loader:
                optimizer.zero_grad()
                loss = model(batch + random.random() + numpy.random.rand()).square().mean()
                loss.backward()
                optimizer.step()
                scheduler.step()
                losses.state.append(loss.item())
                if checkpoints.due(step := step + 1):
                    checkpoints.save(step)
                if step == int(last_step):
                    break
    own = digest(model.buffers()), losses.state
    tell(first=first, restored=restored, end=digest_of_training(model, optimizer), own=own)
    dist.destroy_process_group()


def load_with_pytorch_alone(folder):
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.param_groups[0]["initial_lr"] = 0
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.0001)
    return digest_of_training(model, optimizer)


def has_fsdp2_on_cpus():
    import torch

    return torch.__version__ >= (2, 7)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("kind, other", [("ddp", "fsdp"), ("fsdp", "ddp")])
def test_a_resumed_run_ends_bit_for_bit_and_any_other_job_loads_it(shared, backing, kind, other):
    if not has_fsdp2_on_cpus():
        kind = other = "ddp"
    unbroken = succeed(ranks([0, 1], train, kind, shared / "run", 12))
    shutil.rmtree(next(backing.glob("run/step-000000012-*")))
    resumed = succeed(ranks([2, 0], train, kind, shared / "run", 12))
    assert [one["first"] for one in resumed] == [8, 8] and unbroken[0]["own"] != unbroken[1]["own"]
    assert [(one["end"], one["own"]) for one in resumed] == [(one["end"], one["own"]) for one in unbroken]

    end = unbroken[0]["end"]
    assert load_with_pytorch_alone(next(backing.glob("run/step-000000012-*"))) == end
    more = succeed(ranks([0, 1, 1], train, "fsdp" if has_fsdp2_on_cpus() else other, shared / "run", 12))
    assert [(one["first"], one["restored"]) for one in more] == [(12, end)] * 3
    assert [len(one["own"][1]) for one in more] == [12, 12, 0]
    if kind != other and other == "ddp":
        assert succeed(ranks([1], train, other, shared / "run", 12))[0]["restored"] == end


def odd_state(seed):
    import torch

    torch.manual_seed(seed)
    shared = torch.randn(3)
    return {
        "dtypes": [
            torch.randn(5).to(kind) for kind in (torch.bfloat16, torch.bool, torch.float8_e4m3fn, torch.cdouble)
        ],
        "views": [torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.randn(9, 9)[::2, 3]],
        "conjugate": torch.randn(2, dtype=torch.cfloat).conj(),
        "sizes": [torch.randn(()), torch.randn(0, 3), torch.randn(700_001)],
        "hidden": (shared, {7: shared}),
        "sparse": torch.randn(3, 3).to_sparse(),
        "counts": collections.Counter({seed: 1}),
        "empty": {},
    }


def test_any_state_comes_back_as_it_was(tmp_path):
    import torch

    box = Box(odd_state(1))
    with ddpnode.Checkpointer(tmp_path) as checkpoints:
        checkpoints.track(box=box)
        assert checkpoints.restore() == 0
        checkpoints.save(1)
        box.state = odd_state(2) | {"text": "x" * 5000}
        checkpoints.save(2)
        box.state = untouched = odd_state(3)
        assert checkpoints.restore() == 2
    assert box.state.pop("text") == "x" * 5000
    assert repr(box.state) == repr(odd_state(2)) and repr(untouched) == repr(odd_state(3))
    assert torch.equal(box.state["sizes"][2], odd_state(2)["sizes"][2])
    assert box.state["hidden"][0] is box.state["hidden"][1][7]


def test_what_does_not_fit_is_refused_and_changes_nothing(tmp_path, caplog):
    import torch

    def restore(**items):
        with ddpnode.Checkpointer(tmp_path) as checkpoints:
            checkpoints.track(**items)
            return checkpoints.restore()

    saved = make_model()
    optimizer = torch.optim.Adam(saved.parameters())
    saved(torch.randn(4, 5)).sum().backward()
    optimizer.step()
    with ddpnode.Checkpointer(tmp_path) as checkpoints:
        with pytest.raises(TypeError, match="nothing to save"):
            checkpoints.save(1)
        with pytest.raises(TypeError, match="epoch must have state_dict and load_state_dict, but it is a int"):
            checkpoints.track(epoch=3)
        checkpoints.track(model=saved, optimizer=optimizer)
        with pytest.raises(ValueError, match="model is tracked already"):
            checkpoints.track_per_rank(model=saved)
        with pytest.raises(TypeError, match="Pass a score as score="):
            checkpoints.save(1, 0.5)
        checkpoints.save(1)
        with pytest.raises(ddpnode.CollectiveError, match=r"call track\(\) and restore\(\)"):
            checkpoints.resume()

    model = make_model()
    before = digest(model.parameters())
    for items, problem in [
        ({"model": make_model(8)}, r"its model.0.weight has the shape \[7, 5\], not \[8, 5\]"),
        ({"model": model[:4]}, "it has model.4.bias, which the module lacks"),
        ({"model": model, "teacher": make_model()}, "it has no teacher"),
        ({"model": model, "optimizer": torch.optim.Adam(model[0].parameters())}, "other parameters, such as 1.bias"),
    ]:
        with pytest.raises(ddpnode.CollectiveError, match=f"cannot restore from {tmp_path}/step-.*{problem}"):
            restore(**items)
    assert digest(model.parameters()) == before

    backwards, box = torch.optim.Adam(list(model.parameters())[::-1]), Box("as it was")
    assert restore(model=model, optimizer=backwards, box=box) == 1
    assert digest_of_training(model, backwards) == digest_of_training(saved, optimizer)
    eventually(lambda: "the checkpoint has no box, which stays as it is" in caplog.text)
    assert box.state == "as it was"


def save_what_differs(directory):
    import torch
    import torch.distributed as dist
    from torch.distributed._tensor import DTensor, Replicate, init_device_mesh

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    model, box = make_model(), Box({"queue": torch.zeros(2_000_000)})
    with ddpnode.Checkpointer(directory) as checkpoints:
        checkpoints.track(model=model, box=box)
        checkpoints.save(1)
        box.state["queue"][1_234_567] = rank  # in one element, and only since the last save
        checkpoints.save(2)
        box.state = None
        assert checkpoints.restore() == 2 and box.state["queue"].sum() == rank

        mesh = init_device_mesh("cpu", (2,))
        box.state = {"experts": DTensor.from_local(torch.ones(3) * rank, mesh, [Replicate()], run_check=False)}
        with pytest.raises(ddpnode.CollectiveError, match="rank 1's part of box.experts differs"):
            checkpoints.save(3)
        box.state = None
        checkpoints.save(3)
        table = torch.nn.Embedding(50_000, 8, _weight=torch.zeros(50_000, 8))
        table.weight.data[31_000 + rank, 3] = 1  # as from a sparse gradient that was not reduced
        with ddpnode.Checkpointer(f"{directory}/rows") as rows:
            rows.track(table=table)
            with pytest.raises(ddpnode.CollectiveError, match="table.weight differs between ranks 0 and 1"):
                rows.save(1)
        model[3].weight.data += rank
        with pytest.raises(ddpnode.CollectiveError, match="model.3.weight differs between ranks 0 and 1"):
            checkpoints.save(4)
    with ddpnode.Checkpointer(f"{directory}/own") as checkpoints:
        checkpoints.track_per_rank(model=model)
        checkpoints.save(1)
        weights = digest(model.parameters())
        model[3].reset_parameters()
        assert checkpoints.restore() == 1 and digest(model.parameters()) == weights
    dist.destroy_process_group()


def test_ranks_that_differ_keep_their_own_or_are_refused(shared, backing):
    succeed(ranks([0, 1], save_what_differs, shared))
    with ddpnode.Checkpointer(backing / "own") as checkpoints:
        checkpoints.track_per_rank(model=make_model())
        with pytest.raises(ddpnode.CollectiveError, match="the number of ranks must stay the same"):
            checkpoints.restore()


def count_on(directory, steps):
    """Holds after its last save, until it is killed."""
    import torch

    box = Box({"weights": torch.zeros(3_000_000)})
    checkpoints = ddpnode.Checkpointer(directory)
    checkpoints.track(box=box)
    ddpnode.once_per_job(meter, "bytes_read", 0)
    first = checkpoints.restore()
    tell(first=first, weights=box.state["weights"].unique().tolist(), read=ddpnode.once_per_job(meter, "bytes_read"))
    if int(steps) == 0:
        return checkpoints.newest()
    ddpnode.once_per_job(meter, "stall_writes", 1)
    for step in range(first + 1, first + 1 + int(steps)):
        box.state["weights"] += 1
        checkpoints.save(step)
    signal.pause()


def test_a_lost_node_costs_nothing_and_a_restore_reads_once(shared, backing):
    def shares_of_step_3(host):
        find = ["find", "/mnt/scratch", "-name", "step-000000003-*"]
        return len(subprocess.run(["on", f"node{host}", *find], capture_output=True).stdout.splitlines())

    processes = ranks([0, 1, 2], count_on, shared, 3)
    eventually(lambda: [*map(shares_of_step_3, range(3))] == [2, 2, 2] or any(one.popen.poll() for one in processes))
    for process in processes:
        process.kill()
    subprocess.run(["on", "node0", "find", "/mnt/scratch", "-mindepth", "1", "-delete"], check=True)
    meter("stall_writes", 0)
    assert not list(backing.glob("step-*"))

    def restore(hosts):
        told = succeed(ranks(hosts, count_on, shared, 0))
        assert [(one["first"], one["weights"]) for one in told] == [(3, [3])] * len(hosts)
        return told[0]["read"] / 12_000_000

    restore([1, 2])
    manifest = json.loads(next(backing.glob("step-000000003-*/manifest.json")).read_text())
    pieces = [piece for file in manifest["files"] if file["name"] == "common.distcp" for piece in file["pieces"]]
    assert {piece["rank"] for piece in pieces} == {0, 1, 2}
    for host in 1, 2:
        subprocess.run(["on", f"node{host}", "find", "/mnt/scratch", "-mindepth", "1", "-delete"], check=True)
    assert 1 <= restore([0, 1]) < 1.05


def save_and_restore_on_the_same_nodes(directory):
    import torch

    box = Box(torch.ones(5_000_000))
    for is_first in True, False:
        with ddpnode.Checkpointer(directory) as checkpoints:
            checkpoints.track(box=box)
            ddpnode.once_per_job(meter, "bytes_read", 0)
            assert checkpoints.restore() == (0 if is_first else 1) and box.state.all()
            read = ddpnode.once_per_job(meter, "bytes_read")
            checkpoints.save(1)
            box.state.zero_()
    assert read < 200_000


def test_a_restore_on_the_same_nodes_spares_the_file_system(shared):
    succeed(ranks([0, 1], save_and_restore_on_the_same_nodes, shared))


def test_a_run_that_saved_a_state_can_go_on_with_track(tmp_path):
    import torch

    saved, model = make_model(), make_model()
    optimizers = [torch.optim.Adam(one.parameters()) for one in (saved, model)]
    saved(torch.randn(4, 5)).sum().backward()
    optimizers[0].step()
    with ddpnode.Checkpointer(tmp_path) as checkpoints:
        checkpoints.save(5, {"model": saved.state_dict(prefix="module."), "optimizer": optimizers[0].state_dict()})
        checkpoints.track(model=model, optimizer=optimizers[1])
        assert checkpoints.restore() == 5
    assert digest_of_training(model, optimizers[1]) == digest_of_training(saved, optimizers[0])


def restore_version_2(directory):
    import torch

    model, losses = make_model(), Box(None)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [])
    with ddpnode.Checkpointer(directory) as checkpoints:
        checkpoints.track(model=model, optimizer=optimizer, scheduler=scheduler)
        checkpoints.track_per_rank(losses=losses)
        step = checkpoints.restore()
    found = digest_of_training(model, optimizer), dict(scheduler.milestones), len(losses.state), random.random()
    tell(step=step, found=found)


def test_a_checkpoint_of_version_2_opens(tmp_path):
    """Two ranks of `train` made it, with FSDP2. Never make it anew or change these values."""
    shutil.copytree(Path(__file__).with_name("version_2"), tmp_path / "run")
    found = ["c0e225f4811889a9", {"3": 1, "9": 1}, 4, 0.5112747213686085]
    assert succeed([python(restore_version_2, tmp_path / "run")]) == [{"step": 4, "found": found}]
