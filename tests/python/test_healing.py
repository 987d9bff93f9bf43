"""`ddpnode run` with a DDP script that crashes, freezes, loses a node or gets stuck."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import Process, eventually, program, tell
from test_tracking import digest_of_training, make_model, wrap

import ddpnode


@pytest.fixture
def run(shared, tmp_path):
    """Starts `ddpnode run` for the three hosts."""
    (tmp_path / "ssh").symlink_to(shutil.which("rsh"))
    (tmp_path / "hosts").write_text("node0\nnode1\nnode2\n")
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DDPNODE_MPIEXEC": "/no/mpiexec"}
    return lambda *words: Process(
        "ddpnode", "run", "--hostfile", tmp_path / "hosts", "--nnodes", 2, *words, **variables
    )


def train(directory, has_faults):
    import torch

    torch.manual_seed(0)
    model = wrap("ddp", make_model())
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    loader = ddpnode.DataLoader(torch.arange(240.0).reshape(48, 5).sin(), batch_size=4, shuffle=True)
    attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), ddpnode.job().rank
    with ddpnode.Checkpointer(directory, every_steps=4, preemption=True) as checkpoints:
        checkpoints.track(model=model, optimizer=optimizer, loader=loader)
        step = first = checkpoints.restore()
        while loader.epoch < 6:
            for batch in loader:
                optimizer.zero_grad()
                model(batch).square().mean().backward()
                optimizer.step()
                if checkpoints.due(step := step + 1):
                    checkpoints.save(step)
                if has_faults == "True" and step == first + 9 and attempt < 3 and rank == (attempt + 1) % 2:
                    tell(pid=os.getpid(), first=first)
                    time.sleep(600)
    tell(end=digest_of_training(model, optimizer), first=first)
    torch.distributed.destroy_process_group()


def test_one_job_outlives_all_three_faults_and_ends_bit_for_bit(run, shared):
    job = run("--max-restarts", 3, *program(train, shared / "run", True))

    def victim(number):
        eventually(lambda: len(job.told) > number or job.popen.poll())
        return job.told[number]["pid"]

    os.kill(victim(0), signal.SIGKILL)
    os.kill(victim(1), signal.SIGSTOP)
    victim(2)
    subprocess.run(["crash", "node1"], check=True)
    try:
        job.ends(0)
    finally:
        subprocess.run("revive node1 && on node1 slurmd -N node1", shell=True, check=True)
    assert re.findall(r"failure \d of 3 cost .*: (rank \d on node\d \w+ \w+ \w+)", job.err) == [
        "rank 1 on node1 ended with exit",
        "rank 0 on node0 has been stopped",
        "rank 1 on node1 has been silent",
    ]
    assert re.search(r'warning: rank 0 on node0: +File ".*test_healing.py", line \d+ in train', job.err)
    firsts = [one["first"] for one in job.told[:4]]
    assert firsts == sorted(set(firsts)), "each attempt goes on from a later checkpoint"
    unbroken = run(*program(train, shared / "unbroken", False)).ends(0).told
    assert [one["end"] for one in job.told[3:]] == [one["end"] for one in unbroken]


def dawdle(how):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if how == "ddpnode":
        ddpnode.job()
    if dist.get_rank() == 0:
        for _ in range(120 if how == "reading" else 6000):
            time.sleep(0.1)
            if how == "reading":
                Path(__file__).read_bytes()
    ddpnode.once_per_job(int) if how == "ddpnode" else dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize("how", ["torch", "ddpnode"])
def test_ranks_that_wait_for_a_stuck_one_are_ended(run, how):
    job = run("--stall-timeout", 8, *program(dawdle, how)).ends(1)
    assert "error: other ranks have waited 8.0 s for rank 0 on node0, which has read and written nothing" in job.err
    assert re.search(r'warning: rank 0 on node0: +File ".*test_healing.py", line \d+ in dawdle', job.err)
    assert "threading.py" not in job.err


def test_a_rank_that_is_slow_but_gets_on_is_waited_for(run):
    assert "warning" not in run("--stall-timeout", 8, *program(dawdle, "reading")).ends(0).err
