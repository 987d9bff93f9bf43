#!/usr/bin/env python3
"""A training step beside Python's DDP, and ddpnode's network traffic and memory. Needs root and Python's torch.

8 x Linear(1024, 1024) + ReLU, SGD, one thread a rank. All contenders are started at once and take short turns, so
that a machine whose speed drifts treats them alike. The table has the median of all their steps.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from report import head, row

SCRIPT = Path(__file__).resolve()
VCLUSTER = SCRIPT.parents[1] / "tests/cluster/vcluster"
GRADIENT_BYTES = 8 * (1024 * 1024 + 1024) * 4
# Name: hosts, options of the cluster, batch size, steps a turn.
CASES = {
    "one host, batch 32": ("node0:2", [], 32, 6),
    "two hosts, batch 32": ("node0:1,node1:1", [], 32, 6),
    "two hosts at 2 Gbit/s, batch 256": ("node0:1,node1:1", ["--link", "2gbit"], 256, 2),
}
CONTENDERS = {
    "alone": "no communication",
    "per-parameter": "MPI_Allreduce per parameter",
    "python": "Python DDP",
    "ddp": "ddpnode",
}


def python_rank(batch: int, folder: Path) -> None:
    """What ddp_step.cpp does, with Python's DDP."""
    import torch
    import torch.distributed as dist

    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    dist.init_process_group("gloo", init_method="tcp://node0:29500", rank=rank, world_size=size)
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    model = torch.nn.Sequential(*(layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.ReLU())))
    ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x, y = torch.randn(batch, 1024), torch.randn(batch, 1024)

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(ddp(x), y).backward()
        optimizer.step()
        return 1000 * (time.perf_counter() - start)

    with (folder / str(rank)).open() as turns:
        for steps in turns:
            step()
            dist.barrier()
            times = [step() for _ in range(int(steps))]
            dist.barrier()
            os.write(1, json.dumps({"ms": times}).encode() + b"\n")
    dist.destroy_process_group()


@contextlib.contextmanager
def started(mode: str, hosts: str, cluster: list[str], batch: int) -> Iterator[Callable[[int], list[dict[str, Any]]]]:
    """A contender on hosts of its own, warmed up. It sleeps until it is called with a number of steps."""
    ranks = sum(int(host.split(":")[1]) for host in hosts.split(","))
    program = [f"{os.environ['BUILD']}/benchmarks/ddp_step", mode]
    if mode == "python":
        program = [sys.executable, str(SCRIPT), "--python-rank"]
    launcher = [os.environ["MPIEXEC"], "--allow-run-as-root", "--bind-to", "none", "-n", str(ranks), "-host", hosts]
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for rank in range(ranks):
            os.mkfifo(f"{folder}/{rank}")
        command = [str(VCLUSTER), "-n", "2", *cluster, "--", "timeout", "900", *launcher, *program, str(batch), folder]
        job = stack.enter_context(
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"OMP_NUM_THREADS": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"},
            )
        )
        pipes = [stack.enter_context(open(f"{folder}/{rank}", "r+b", buffering=0)) for rank in range(ranks)]
        lines = (line for line in job.stdout or () if line.startswith("{"))

        def take_turn(steps: int) -> list[dict[str, Any]]:
            for pipe in pipes:
                pipe.write(b"%d\n" % steps)
            reports = [json.loads(line) for line in itertools.islice(lines, ranks)]
            if len(reports) != ranks:
                sys.exit(f"{mode} failed on {hosts}")
            return reports

        take_turn(2)
        yield take_turn


def speed(rounds: int) -> None:
    head("ms per step", *CONTENDERS.values(), "Python DDP / ddpnode")
    for name, (hosts, cluster, batch, steps) in CASES.items():
        times: dict[str, list[float]] = {mode: [] for mode in CONTENDERS}
        with contextlib.ExitStack() as stack:
            turns = {mode: stack.enter_context(started(mode, hosts, cluster, batch)) for mode in CONTENDERS}
            for _ in range(rounds):
                for mode, take_turn in turns.items():
                    times[mode] += (ms for report in take_turn(steps) for ms in report["ms"])
        medians = {mode: statistics.median(values) for mode, values in times.items()}
        row(name, *(f"{ms:.1f}" for ms in medians.values()), f"{medians['python'] / medians['ddp']:.2f}x")


def footprint() -> None:
    """A page of shared memory counts in the resident size of every rank that touches it, but exists once."""
    head(
        "2 hosts of 2 ranks, in gradient sizes", "sent per host and step", "extra peak RSS", "shared pages counted once"
    )
    reports = {}
    for mode in ("alone", "ddp", "ddp-bf16"):
        with started(mode, "node0:2,node1:2", [], 32) as take_turn:
            reports[mode] = take_turn(5)
    alone = statistics.median(report["peak"] for report in reports["alone"])
    for mode, name in (("ddp", "ddpnode"), ("ddp-bf16", "with bf16 compression")):
        figures = (
            max(report["sent"] for report in reports[mode]),
            max(report["peak"] for report in reports[mode]) - alone,
            max(report["peak"] - report["shared"] + report["share_of_shared"] for report in reports[mode]) - alone,
        )
        row(name, *(f"{figure / GRADIENT_BYTES:.3f}x" for figure in figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--only", choices=["speed", "footprint"])
    parser.add_argument("--python-rank", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.python_rank:
        python_rank(int(arguments.python_rank[0]), Path(arguments.python_rank[1]))
        return
    if arguments.only != "footprint":
        speed(arguments.rounds)
    if arguments.only != "speed":
        footprint()


if __name__ == "__main__":
    main()
