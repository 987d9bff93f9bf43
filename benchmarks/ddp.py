#!/usr/bin/env python3
"""A training step beside Python's DDP, and ddpnode's network traffic and memory. Needs root and Python's torch.

8 x Linear(1024, 1024) + ReLU, SGD, one thread a rank. The contenders take turns, in several rounds on the same
hosts, and the table has the median of all their steps.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).resolve()
VCLUSTER = SCRIPT.parents[1] / "tests/cluster/vcluster"
GRADIENT_BYTES = 8 * (1024 * 1024 + 1024) * 4
# Name: hosts, options of the cluster, batch size, steps a round.
CASES = {
    "one host, batch 32": ("node0:2", [], 32, 30),
    "two hosts, batch 32": ("node0:1,node1:1", [], 32, 30),
    "two hosts at 2 Gbit/s, batch 256": ("node0:1,node1:1", ["--link", "2gbit"], 256, 8),
}
CONTENDERS = {
    "alone": "no communication",
    "per-parameter": "MPI_Allreduce per parameter",
    "python": "Python DDP",
    "ddp": "ddpnode",
}


def python_rank(batch: int, steps: int) -> None:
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
    times = []
    for _ in range(3 + steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(ddp(x), y).backward()
        optimizer.step()
        times.append(1000 * (time.perf_counter() - start))
    os.write(1, json.dumps({"ms": times[3:]}).encode() + b"\n")
    dist.barrier()
    dist.destroy_process_group()


def run(mode: str, hosts: str, cluster: list[str], batch: int, steps: int) -> list[dict[str, Any]]:
    """What each rank reports."""
    ranks = sum(int(host.split(":")[1]) for host in hosts.split(","))
    program = [f"{os.environ['BUILD']}/benchmarks/ddp_step", mode, str(batch), str(steps)]
    if mode == "python":
        program = [sys.executable, str(SCRIPT), "--python-rank", str(batch), str(steps)]
    launcher = [os.environ["MPIEXEC"], "--allow-run-as-root", "--bind-to", "none", "-n", str(ranks), "-host", hosts]
    command = [str(VCLUSTER), "-n", "2", *cluster, "--", *launcher, *program]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode != 0 or len(reports) != ranks:
        sys.exit(f"{mode} failed on {hosts}:\n{done.stdout}{done.stderr}")
    return reports


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*cells: str) -> None:
    print()
    row(*cells)
    row(*("---" for _ in cells))


def speed(rounds: int) -> None:
    head("ms per step", *CONTENDERS.values(), "Python DDP / ddpnode")
    for name, case in CASES.items():
        times: dict[str, list[float]] = {mode: [] for mode in CONTENDERS}
        for _ in range(rounds):
            for mode in CONTENDERS:
                times[mode] += (ms for report in run(mode, *case) for ms in report["ms"])
        medians = {mode: statistics.median(values) for mode, values in times.items()}
        row(name, *(f"{ms:.1f}" for ms in medians.values()), f"{medians['python'] / medians['ddp']:.2f}x")


def footprint() -> None:
    """A page of shared memory counts in the resident size of every rank that touches it, but exists once."""
    head(
        "2 hosts of 2 ranks, in gradient sizes", "sent per host and step", "extra peak RSS", "shared pages counted once"
    )
    reports = {mode: run(mode, "node0:2,node1:2", [], 32, 5) for mode in ("alone", "ddp", "ddp-bf16")}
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
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["speed", "footprint"])
    parser.add_argument("--python-rank", type=int, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.python_rank:
        python_rank(*arguments.python_rank)
        return
    if arguments.only != "footprint":
        speed(arguments.rounds)
    if arguments.only != "speed":
        footprint()


if __name__ == "__main__":
    main()
