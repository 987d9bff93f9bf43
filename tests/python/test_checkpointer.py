"""ddpnode.Checkpointer. The C++ tests cover the store under kills and faults."""

import contextlib
import fractions
import json
import multiprocessing
import os
import re
import shutil
import signal
import threading
import time
import types
from pathlib import Path

import pytest
from harness import eventually, meter, python, ranks, succeed, tell

import ddpnode


def steps_in(directory):
    return sorted(int(folder.name.split("-")[1]) for folder in Path(directory).glob("step-*"))


def damage(folder):
    with open(folder / "state.pt", "r+b") as file:
        file.seek(2000)
        file.write(b"damage")


def train_damage_and_resume(directory):
    import torch

    job = ddpnode.job()
    weights = torch.zeros(2_000_000)
    with ddpnode.Checkpointer(directory, keep=2, every_steps=2) as checkpoints:
        assert checkpoints.resume() is None and checkpoints.newest() is None
        for step in range(1, 12):
            weights += 1
            if checkpoints.due(step):
                state = {"weights": weights, "rank": job.rank}
                checkpoints.save(step, state, score=torch.tensor(abs(step - 4.0)))
                weights += 0.5  # too late for the checkpoint
                checkpoints.wait()
        with pytest.raises(ddpnode.CollectiveError, match="step 3 comes before step 10"):
            checkpoints.save(3, {})
        with pytest.raises(ddpnode.CollectiveError, match="rank 0 on node0: .* failed: .*lambda"):
            checkpoints.save(12, lambda: 0)
        with pytest.raises(ddpnode.CollectiveError, match="ranks disagree"):
            checkpoints.save(12 + job.rank, {})
        best, newest = checkpoints.best(), checkpoints.newest()
    with pytest.raises(ddpnode.Error, match="after close"):
        checkpoints.due(12)
    ddpnode.once_per_job(damage, newest)
    step, state = ddpnode.Checkpointer(directory).resume()
    tell(best=best.name[:14], step=step, rank=state["rank"], weights=state["weights"].unique().tolist())


def test_retention_the_best_and_resume_past_damage(shared, backing):
    processes = ranks([0, 1, 1], train_damage_and_resume, shared)
    assert succeed(processes) == [{"best": "step-000000004", "step": 8, "rank": 0, "weights": [9.5]}] * 3
    assert "passing over the checkpoint of step 10: " in processes[0].err
    assert steps_in(backing) == [4, 8, 10]
    assert os.readlink(backing / "best").startswith("step-000000004-")
    manifest = json.loads(next(backing.glob("step-000000008-*/manifest.json")).read_text())
    assert (manifest["format"], manifest["version"], manifest["ranks"]) == ("ddpnode-checkpoint", 2, 3)
    assert [file["name"] for file in manifest["files"]] == ["state.pt"]


def train_until_stopped(directory):
    checkpoints = ddpnode.Checkpointer(directory, preemption=True)
    start, _ = checkpoints.resume() or (0, None)
    with multiprocessing.get_context("fork").Pool(1) as pool:  # leaving the block ends the worker with SIGTERM
        pool.apply_async(time.sleep, (1000,))
    tell(start=start)
    try:
        for step in range(start + 1, 10**9):
            if checkpoints.due(step):
                if ddpnode.job().rank == 1:
                    meter("rate", 1_000_000)  # so this takes far longer than the checkpoint
                    ddpnode.save(bytes(3_000_000), f"{directory}/result.pt", background=True)
                with contextlib.suppress(Exception):
                    checkpoints.save(step, {"step": step})
                pytest.fail("save has not stopped the job")
    except ddpnode.Preempted as stop:
        assert Path(os.environ["BACKING"], Path(directory).name, "result.pt").exists()
        tell(stopped=stop.step)
        raise


def test_a_signal_on_one_rank_and_then_the_wall_time_stop_all(shared, backing):
    processes = ranks([0, 1], train_until_stopped, shared)
    eventually(lambda: all(process.told for process in processes))
    processes[1].popen.send_signal(signal.SIGUSR1)
    first, second = (process.ends(75).told for process in processes)
    step = first[1]["stopped"]
    assert first == second == [{"start": 0}, {"stopped": step}] and steps_in(backing) == [step]
    assert f"preempted at step {step}: rank 1 on node1 got SIGUSR1. The checkpoint is safe" in processes[0].err

    again = python(train_until_stopped, shared, host=2, DDPNODE_END_TIME=int(time.time())).ends(75)
    assert again.told == [{"start": step}, {"stopped": step + 1}] and "the job's wall time ends" in again.err


def ask_while_rank_1_sleeps(directory):
    rank, went_on = ddpnode.job().rank, Path(os.environ["BACKING"], Path(directory).name, "went-on")
    regular = ddpnode.Checkpointer(f"{directory}/regular", every_steps=400, preemption=True)
    if rank == 1:
        eventually(went_on.exists, 60)
    steps = [step for step in range(1, 1000) if regular.due(step)]
    went_on.touch()

    # Only rank 0's clock counts, and the ranks go at different paces.
    timed, saved = ddpnode.Checkpointer(f"{directory}/timed", every=0.2, keep=9), []
    for step in range(1000, 10**9):
        time.sleep(0.001 * (1 + rank * 3))
        assert regular.due(step * 2 + 1) is False
        if timed.due(step):
            timed.save(step, {})
            saved.append(step)
        if len(saved) == 3:
            break
    tell(steps=steps, saved=saved)
    for _ in range(2):  # the clock may have called one more meeting, which falls in one of these calls
        assert not regular.due(1)
        timed.newest()
    if rank == 2:  # a signal after the others' last call comes too late for this rank too
        eventually(lambda: all(went_on.with_name(f"done-{other}").exists() for other in (0, 1)), 60)
        signal.raise_signal(signal.SIGUSR1)
        time.sleep(0.5)
    assert not regular.due(1)
    went_on.with_name(f"done-{rank}").touch()


def test_due_waits_for_no_rank_and_still_agrees(shared):
    first, *others = succeed(ranks([0, 1, 2], ask_while_rank_1_sleeps, shared))
    assert first["steps"] == [400, 800] and others == [first] * 2


def load_until_stopped(directory):
    import torch

    def batches(method):
        loader = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1, multiprocessing_context=method))
        next(loader)
        return loader

    loaders = [batches("fork")]
    checkpoints = ddpnode.Checkpointer(directory, preemption=True)
    loaders += [batches(method) for method in ("fork", "spawn", "forkserver")]
    tell(ready=True)
    eventually(Path(directory, "signalled").exists)
    for loader in loaders:
        assert [next(loader).item() for _ in range(5)] == [1, 2, 3, 4, 5]  # more than were fetched ahead
    checkpoints.save(5, {})  # without due()


def test_loader_workers_outlast_signals_to_the_whole_job(tmp_path):
    process = python(load_until_stopped, tmp_path)
    eventually(lambda: process.told or process.popen.poll() is not None)
    for number in signal.SIGUSR1, signal.SIGTERM:
        os.killpg(process.popen.pid, number)
    (tmp_path / "signalled").touch()
    assert "preempted at step 5" in process.ends(75).err and steps_in(tmp_path) == [5]


def save_shards(directory):
    import torch
    import torch.distributed as dist
    from torch.distributed._shard import sharded_tensor, sharding_spec
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    shard, whole = (distribute_tensor(torch.arange(4.0), mesh, [place]) for place in (Shard(0), Replicate()))
    chunks = sharded_tensor.ones(sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 4)
    with ddpnode.Checkpointer(directory) as checkpoints:
        for state in {"model": {"w": shard}}, [types.SimpleNamespace(w=torch.nn.Parameter(shard))], (chunks,):
            with pytest.raises(ddpnode.CollectiveError, match=r"holds a sharded \w+Tensor.* track\(\)"):
                checkpoints.save(1, state)
        weight = torch.nn.Parameter(torch.zeros(1000))
        optimizer = torch.optim.Adam([weight])
        weight.grad = torch.ones(1000)
        optimizer.step()
        checkpoints.save(2, {"optimizers": [optimizer.state_dict()], "own": torch.tensor([dist.get_rank()])})
        weight.grad += dist.get_rank()
        optimizer.step()
        with pytest.raises(
            ddpnode.CollectiveError, match=r"in state\['optimizers'\]\[0\] differs between ranks 0 and 1"
        ):
            checkpoints.save(3, {"optimizers": [optimizer.state_dict()]})
        checkpoints.save(2, whole if dist.get_rank() == 0 else None)
        tell(found=checkpoints.resume()[1].to_local().tolist())
    dist.destroy_process_group()


def test_sharded_state_is_refused(shared, backing):
    assert succeed(ranks([0, 1], save_shards, shared)) == [{"found": [0, 1, 2, 3]}] * 2
    assert set(steps_in(backing)) == {2}


def close_during_a_wait(directory):
    def close(*_):
        threading.Timer(0.5, meter, ("stall_writes", 0)).start()
        checkpoints.close()
        closed.append(steps_in(directory))

    closed = []
    signal.signal(signal.SIGALRM, close)
    for step in 1, 2:
        checkpoints = ddpnode.Checkpointer(directory)
        meter("stall_writes", 1)
        checkpoints.save(step, {})
        closer = threading.Timer(0.5, close if step == 1 else lambda: os.kill(os.getpid(), signal.SIGALRM))
        closer.start()
        checkpoints.wait()
        closer.join()
    assert closed == [[1], [1, 2]]

    class Closes:
        def __reduce__(self):
            checkpoints.close()
            return int, ()

    checkpoints = ddpnode.Checkpointer(directory)
    with pytest.raises(ddpnode.Error, match=r"Checkpointer.save was cut short by close\(\)"):
        checkpoints.save(3, Closes())


def test_close_from_a_thread_or_a_signal_handler_waits_for_its_turn(shared):
    python(close_during_a_wait, shared, host=0).ends()


def save_during_a_hang(directory):
    global checkpoints  # so that only the end of the process closes it
    checkpoints = ddpnode.Checkpointer(directory, stall_timeout=2)
    meter("stall_writes", 1)
    for step in range(1, 9):
        checkpoints.save(step, {"step": step})
    with pytest.raises(ddpnode.Error, match="the checkpoint of step 8 is only on scratch"):
        ddpnode.wait()


def resume_and_end(directory):
    tell(found=ddpnode.Checkpointer(directory).resume())


def test_after_a_hang_the_next_job_resumes_from_another_ranks_scratch(shared, backing):
    process = python(save_during_a_hang, shared, host=1).ends(1)
    assert re.search("the checkpoint of step 8 is only on scratch, in /mnt/scratch/.* on node1", process.err)
    meter("stall_writes", 0)
    assert steps_in(backing) == []
    assert succeed(ranks([0, 1], resume_and_end, shared)) == [{"found": [8, {"step": 8}]}] * 2
    assert steps_in(backing)[-1] == 8


def test_loading_defaults_to_weights_only(tmp_path, caplog):
    import torch

    with ddpnode.Checkpointer(tmp_path / "run", second_directory=tmp_path / "copy") as checkpoints:
        checkpoints.save(1, fractions.Fraction(1, 3))
        eventually(lambda: "resume() cannot load this state" in caplog.text)
        with pytest.raises(ddpnode.Error, match=r"state.pt with weights_only. If you trust it, call resume\("):
            checkpoints.resume()
        with pytest.raises(ddpnode.CollectiveError, match=r"(?s)resume\(\) cannot load this state.*Fraction"):
            checkpoints.save(2, {"weights": torch.ones(2), "share": fractions.Fraction(1, 3)})
        with torch.serialization.safe_globals([fractions.Fraction]):
            checkpoints.resume()
        checkpoints.save(1, fractions.Fraction(1, 3))
        assert checkpoints.resume(weights_only=False) == (1, fractions.Fraction(1, 3))
        with pytest.raises(TypeError, match="score must be a number"):
            checkpoints.save(2, {}, "0.5")
        with pytest.raises(ValueError, match="step must be at least 0"):
            checkpoints.due(-1)
        with pytest.raises(TypeError, match="map_location must be a device"):
            checkpoints.resume(map_location=123)
    with pytest.raises(ddpnode.Error, match="the second checkpoint directory is the first"):
        ddpnode.Checkpointer(tmp_path / "run", second_directory=f"{tmp_path}/./run/")
    assert steps_in(tmp_path / "copy") == [1]


def test_a_checkpoint_of_version_1_opens(tmp_path):
    shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "run")
    with ddpnode.Checkpointer(tmp_path / "run") as checkpoints:
        step, state = checkpoints.resume()
        assert (step, state["epoch"], state["weights"].tolist()) == (20, 2, [0.5, 1.5])
        assert checkpoints.best() == checkpoints.newest()


def test_an_old_pytorch_is_refused(tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr(torch, "__version__", "2.3.1+cu121")
    with pytest.raises(ddpnode.Error, match=r"ddpnode.save needs torch 2.4 or later, but this is 2.3.1\+cu121"):
        ddpnode.save({}, tmp_path / "file.pt")


def test_a_checkpoint_from_cpp_is_explained(tmp_path):
    fixture = next(Path(__file__).parents[1].glob("state/version_1/step-*"))
    shutil.copytree(fixture, tmp_path / "run/mine")
    with ddpnode.Checkpointer(tmp_path / "run") as checkpoints:
        with pytest.raises(ddpnode.Error, match="has no state.pt, so it was not saved from Python"):
            checkpoints.resume()
    assert sorted(os.listdir(tmp_path / "run/mine")) == sorted(os.listdir(fixture))
