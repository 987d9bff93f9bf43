#!/usr/bin/env python3
"""Saving and restoring on four hosts, beside `torch.distributed.checkpoint`. Needs root.

Each host has one rank, and 50 MB/s to a shared file system with 200 us per metadata call. The state is 100 tensors.
A time is the slowest rank's. Each way saves once to warm up, and ends all its work before the next begins.
"""

import argparse
import json
import math
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from cluster import shell, within_cluster
from report import head, row

SCRIPT = f"{sys.executable} {Path(__file__).resolve()}"
HOSTS = 4
HOST_RATE = 50_000_000
CASES = {"10": (10, False), "400": (400, False), "2000": (2000, False), "fsdp": (400, True)}


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def rank(case: str, rounds: str) -> None:
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    import ddpnode

    megabytes, is_sharded = CASES[case]
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    width = int(math.sqrt(megabytes * 1e6 / 400))
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width, bias=False) for _ in range(100)))
    if is_sharded:
        fully_shard(model, mesh=init_device_mesh("cpu", (HOSTS,)))
    results: dict[str, list[float]] = defaultdict(list)

    def note(name: str, own: float) -> None:
        dist.all_reduce(value := torch.tensor(own, dtype=torch.double), dist.ReduceOp.MAX)
        results[name].append(value.item())

    def begin() -> float:
        ddpnode.once_per_job(shell, "meter set bytes_read 0")
        dist.barrier()
        return time.perf_counter()

    def time_restore(name: str, restore: Callable[[], object]) -> None:
        start = begin()
        restore()
        note(name, time.perf_counter() - start)
        note(f"{name} bytes", int(ddpnode.once_per_job(shell, "meter get bytes_read")))

    def open_checkpoints() -> ddpnode.Checkpointer:
        checkpoints = ddpnode.Checkpointer("/mnt/shared/python", keep=1, every=3600, preemption=True)
        checkpoints.track(model=model)
        return checkpoints

    group = dist.new_group()
    with open_checkpoints() as checkpoints:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before = memory("VmRSS")
        for step in range(1 + int(rounds)):
            start = begin()
            checkpoints.save(step)
            pause = time.perf_counter() - start
            checkpoints.wait()
            note("safe", time.perf_counter() - start)
            note("pause", pause)
            checkpoints.newest()
            if step == 0:
                note("save memory", memory("VmHWM") - before)
            start = begin()
            future = dcp.async_save({"model": model.state_dict()}, checkpoint_id="/mnt/shared/dcp", process_group=group)
            pause = time.perf_counter() - start
            future.result()
            note("peer safe", time.perf_counter() - start)
            note("peer pause", pause)
        for name in "safe", "pause", "peer safe", "peer pause":
            del results[name][0]
        start = begin()
        for step in range(100, 1100):
            checkpoints.due(step)
        note("due", (time.perf_counter() - start) / 1000)
    for name in ["warm"] * int(rounds) + ["cold"] * int(rounds):
        if name == "cold":
            shell("ddpnode cache clean")
            time_restore("peer", lambda: dcp.load({"model": model.state_dict()}, checkpoint_id="/mnt/shared/dcp"))
        with open_checkpoints() as checkpoints:
            Path("/proc/self/clear_refs").write_text("5")
            before = memory("VmRSS")
            time_restore(name, checkpoints.restore)
            note("restore memory", memory("VmHWM") - before)
    if dist.get_rank() == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


def in_cluster(case: str, rounds: str) -> None:
    shell(f"meter set host_rate {HOST_RATE}; meter set latency_us 200")
    Path(hosts := "/mnt/run/hostfile").write_text("".join(f"node{host}:1\n" for host in range(HOSTS)))
    launch = f"DDPNODE_LOG_LEVEL=warning OMP_NUM_THREADS=1 ddpnode run --hostfile {hosts} --"
    results = json.loads(shell(f"{launch} {SCRIPT} --call rank {case} {rounds}", timeout=900))
    megabytes, is_sharded = CASES[case]
    if not is_sharded:
        program = f"{os.environ['BUILD']}/benchmarks/checkpoint_pause /mnt/shared/cpp {megabytes} {rounds}"
        results |= {f"C++ {name}": values for name, values in json.loads(shell(f"{launch} {program}")).items()}
    print(json.dumps({name: statistics.median(values) for name, values in results.items()}))


def report(case: str, found: dict[str, float]) -> None:
    megabytes, is_sharded = CASES[case]
    size, limit = megabytes * 1e6, megabytes * 1e6 / HOSTS / HOST_RATE
    head(f"{megabytes} MB{', FSDP2' * is_sharded}", "PyTorch (s)", "Python (s)", "Speed-up", "C++ (s)", "Speed-up")
    for title, name, peer in [
        ("The pause", "pause", "peer pause"),
        (f"Until it is safe (the links' limit: {limit:.2f} s)", "safe", "peer safe"),
        ("A restore on cold nodes", "cold", "peer"),
        ("A restore on the same nodes", "warm", "peer"),
    ]:
        ours = [found.get(way + name) for way in ("", "C++ ")]
        cells = [(f"{one:.3f}", f"{found[peer] / one:.2f}x") if one else ("", "") for one in ours]
        row(title, f"{found[peer]:.3f}", *cells[0], *cells[1])
    reads = (f"{name} {found[f'{name} bytes'] / size:.4f}" for name in ("peer", "cold", "warm"))
    peaks = (f"{name} {found[name] * HOSTS / size:.2f}" for name in found if name.endswith("memory"))
    print(f"\nBytes read / size: {', '.join(reads)}. In shares: {', '.join(peaks)}. due: {found['due'] * 1e3:.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        return globals()[options.call[0]](*options.call[1:])
    for case in options.cases:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as shared:
            call = [*SCRIPT.split(), "--call", "in_cluster", case, str(options.rounds)]
            report(case, json.loads(within_cluster(["-n", str(HOSTS), "--shared", shared], call)))


if __name__ == "__main__":
    main()
