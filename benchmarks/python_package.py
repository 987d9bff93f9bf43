#!/usr/bin/env python3
"""The Python package: staging on four nodes beside the C++ command, and the pause of a save beside PyTorch's ways.

Needs root. The shared file system has 200 us per metadata call, and 100 MB/s unless a row says otherwise.
"""

import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import workloads
from cluster import shell, use_default_drivers, within_cluster
from report import head, print_tables, row

SCRIPT = f"{sys.executable} {Path(__file__).resolve()}"
RATE = 100_000_000


def touch_memory(gigabytes: float) -> None:
    """A virtual machine may hand free pages back to its host, and is then slow to get them again. That would hit
    whichever contender needs more than the one before has just freed, so each starts right after this."""
    b"x" * int(gigabytes * 1e9)


def stage_as_rank(source: str) -> None:
    """Every rank has imported PyTorch before the clock starts. The time includes their meeting."""
    import torch.distributed as dist

    import ddpnode

    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        touch_memory(3)
    dist.barrier()
    start = time.perf_counter()
    ddpnode.stage(source)
    dist.barrier()
    if dist.get_rank() == 0:
        print(time.perf_counter() - start)
    dist.destroy_process_group()


def stage_in_cluster(way: str, source: str, rate: str) -> None:
    """The C++ time is the one that the command logs, so it leaves out the start of MPI."""
    use_default_drivers()
    shell(f"meter set rate {rate}; meter set latency_us 200")
    if way == "C++":
        touch_memory(3)
        (seconds,) = re.findall(r"staged .* in ([\d.]+) s", shell(f"srun -N4 ddpnode stage {source} 2>&1"))
    else:
        options = "--nnodes=4 --node-rank=$SLURM_NODEID --master-addr=node0 --no-python"
        seconds = shell(f"srun -N4 sh -c 'torchrun {options} {SCRIPT} --call stage_as_rank {source}'")
    print(json.dumps([float(seconds), int(shell("meter get bytes_read"))]))


def staging(rounds: int) -> None:
    head("Source", "C++, seconds", "Python, seconds", "Python / C++", "Python's reads / size")
    archive = workloads.get("photos", ".tar")
    for source, rate in (archive, RATE), (workloads.get("photos"), RATE), (archive, 0):
        cluster = ["-n", "4", "--slurm", "--scratch-size", "2g", "--shared", str(source.parent)]
        runs: dict[str, list[list[float]]] = {"C++": [], "Python": []}
        for _ in range(rounds):
            for way, results in runs.items():
                call = [*SCRIPT.split(), "--call", "stage_in_cluster", way, f"/mnt/shared/{source.name}", str(rate)]
                results.append(json.loads(within_cluster(cluster, call)))
        cpp, python = (statistics.median(seconds for seconds, _ in results) for results in runs.values())
        size = workloads.size_of(source)
        read = max(read for _, read in runs["Python"])
        name = f"{source.name}{'/' * source.is_dir()}, {size / 1e6:.0f} MB{'' if rate else ', no cap on the rate'}"
        row(name, f"{cpp:.2f}", f"{python:.2f}", f"{python / cpp:.2f}x", f"{read / size:.3f}")


def save_in_cluster(rounds: str) -> None:
    """Each way saves once to warm up, and is then waited for before the next begins."""
    import torch
    import torch.distributed.checkpoint as dcp

    import ddpnode

    shell(f"meter set rate {RATE}; meter set latency_us 200")
    state = {f"layer{number}": torch.randn(1_000_000) for number in range(100)}
    ways: dict[str, Callable[[int], object]] = {
        "torch.save": lambda step: torch.save(state, "/mnt/shared/torch.pt"),
        "dcp.async_save": lambda step: dcp.async_save(state, checkpoint_id="/mnt/shared/dcp", no_dist=True),
        "ddpnode.save": lambda step: ddpnode.save(state, "/mnt/shared/ddpnode.pt"),
        "ddpnode.save(background=True)": lambda step: ddpnode.save(state, "/mnt/shared/ddpnode.pt", background=True),
    }
    times: dict[str, list[tuple[float, float]]] = {way: [] for way in ways}
    for step in range(1 + int(rounds)):
        for way, save in ways.items():
            touch_memory(1.5)
            start = time.perf_counter()
            future = save(step)
            pause = time.perf_counter() - start
            getattr(future, "result", ddpnode.wait)()
            times[way].append((pause, time.perf_counter() - start))
    for way in "torch.save", "ddpnode.save":  # with no wait between them, so that a read-back could get in the way
        runs = times[f"{way}, three in a row"] = []
        for step in range(1 + int(rounds)):
            touch_memory(1.5)
            start = time.perf_counter()
            for _ in range(3):
                ways[way](step)
            pause = time.perf_counter() - start
            ddpnode.wait()
            runs.append((pause / 3, (time.perf_counter() - start) / 3))
    print(json.dumps({way: [*map(statistics.median, zip(*runs[1:], strict=True))] for way, runs in times.items()}))


def saving(rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as shared:
        call = ["on", "node0", *SCRIPT.split(), "--call", "save_in_cluster", str(rounds)]
        times = json.loads(within_cluster(["-n", "1", "--shared", shared], call))
    head("400 MB in 100 tensors", "Pause, seconds", "Pause / torch.save's", "Seconds until it is written and checked")
    for way, (pause, whole) in times.items():
        name, comma, manner = way.partition(",")
        row(
            f"`{name}`{comma}{manner}",
            f"{pause:.3f}",
            f"{pause / times[f'torch.save{comma}{manner}'][0]:.3f}",
            f"{whole:.1f}",
        )


if __name__ == "__main__":
    print_tables(staging, saving)
