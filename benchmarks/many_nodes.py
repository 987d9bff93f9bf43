#!/usr/bin/env python3
"""Staging on 4, 16 and 32 Slurm nodes that each send at most 100 Mbit/s, beside one plain TCP transfer of the file.

Needs root. It also counts how many launches on the largest cluster succeed.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cluster import shell, timed, use_default_drivers, within_cluster
from report import head, row

SCRIPT = Path(__file__).resolve()
SIZE = 64_000_000
SOURCE = "/mnt/shared/data.bin"
PORT = 7000


def sent_by_each(nodes: int) -> list[int]:
    return [int(shell(f"on node{node} cat /sys/class/net/eth0/statistics/tx_bytes")) for node in range(nodes)]


def one_pass() -> float:
    """The seconds in which node0's link carries the file once, to this host."""
    send = f"cat {SOURCE} >/dev/tcp/head/{PORT}"
    with socket.create_server(("", PORT)) as server, subprocess.Popen(["on", "node0", "bash", "-c", send]):
        server.settimeout(60)
        with server.accept()[0] as connection:
            start = time.perf_counter()
            while connection.recv(1 << 20):
                pass
            return time.perf_counter() - start


def measure_exchange(nodes: int) -> dict[str, float]:
    """The launch is the staging of one byte. The file is staged twice, both times onto an empty scratch: a virtual
    machine is slow to hand out memory that it has not used lately, and here all nodes' scratch is that memory."""
    use_default_drivers()
    stage = f"srun -N{nodes} ddpnode stage"
    shell(f"{stage} /mnt/shared/warm-up")
    results = {"launch": timed(f"{stage} /mnt/shared/byte"), "sent": 0.0}
    for run in ("first", "second"):
        for node in range(nodes):
            shell(f"on node{node} find /mnt/scratch -mindepth 1 -delete")
        before = sent_by_each(nodes)
        results[run] = timed(f"{stage} {SOURCE}")
        sent = [after - earlier for earlier, after in zip(before, sent_by_each(nodes), strict=True)]
        results["sent"] = max(results["sent"], max(sent) / SIZE)
        shell(f"on node{nodes - 1} sh -c 'cmp {SOURCE} /mnt/scratch/*/cache/data*/tree/data.bin'")
    return results | {"pass": one_pass()}


def count_launches(nodes: int, launches: int) -> dict[str, int]:
    """Under plain srun, and every tenth under `ddpnode run`."""
    ways = [f"srun -N{nodes}", f"salloc -N{nodes} ddpnode run --"]
    good = dict.fromkeys(ways, 0)
    for number in range(launches):
        way = ways[number % 10 == 1]
        good[way] += subprocess.run(f"{way} ddpnode topology >/dev/null", shell=True, timeout=300).returncode == 0
    return good


def in_new_cluster(nodes: int, shared: Path, launches: int = 0) -> dict[str, float]:
    cluster = ["-n", str(nodes), "--slurm", "--link", "100mbit", "--scratch-size", "200m", "--shared", str(shared)]
    command = [sys.executable, str(SCRIPT), "--here", str(nodes), str(launches)]
    return json.loads(within_cluster(cluster, command))


def exchange_table(sizes: list[int], rounds: int, shared: Path) -> None:
    head("Nodes", "One pass (s)", "Launch (s)", "Passes, first time", "Passes, second time", "Most sent / size")
    for nodes in sizes:
        runs = [in_new_cluster(nodes, shared) for _ in range(rounds)]
        seconds = [statistics.median(run[name] for run in runs) for name in ("pass", "launch")]
        passes = [
            statistics.median((run[name] - run["launch"]) / run["pass"] for run in runs) for name in ("first", "second")
        ]
        row(nodes, *(f"{value:.2f}" for value in (*seconds, *passes, max(run["sent"] for run in runs))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="+", type=int, default=[4, 16, 32])
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves out the table of staging")
    parser.add_argument("--launches", type=int, default=100)
    parser.add_argument("--here", nargs=2, type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        nodes, launches = options.here
        return print(json.dumps(count_launches(nodes, launches) if launches else measure_exchange(nodes)))
    with tempfile.TemporaryDirectory() as folder:
        shared = Path(folder)
        for name, size in {"data.bin": SIZE, "byte": 1, "warm-up": 1}.items():
            (shared / name).write_bytes(os.urandom(size))
        if options.rounds:
            exchange_table(options.nodes, options.rounds, shared)
        if options.launches:
            good = in_new_cluster(max(options.nodes), shared, options.launches)
            print(f"\n{sum(good.values())} of {options.launches} launches succeeded: {good}")


if __name__ == "__main__":
    main()
