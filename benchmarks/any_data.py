#!/usr/bin/env python3
"""Many compressed sources beside the stock tools under xargs, and a cold node among warm ones, which needs root."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import workloads
from cluster import shell, timed, use_default_drivers, within_cluster
from report import head, print_tables, row

PEERS = {"pigz": "tar -I pigz", "igzip": "tar -I igzip", "bsdtar": "bsdtar"}


def decoding(rounds: int) -> None:
    head("16 .tar.gz shards, into tmpfs", "Fastest tool under `xargs -P2` (s)", "ddpnode (s)", "Speed-up", "Peak MB")
    for name, scale in ("small", 1), ("photos", 1), ("text", 2):
        folder = workloads.shards(name, ".tar.gz", scale)
        each = f"ls {folder} | xargs -P2 -I@ sh -c 'mkdir @ && {{}} -C @ -xf {folder}/@'"
        ways = {tool: each.format(command) for tool, command in PEERS.items()}
        ways["ddpnode"] = f"/usr/bin/time -f %M -o peak ddpnode stage --scratch . '{folder}/*.tar.gz' 2>&1"
        times: dict[str, list[float]] = {way: [] for way in ways}
        peak = 0
        for _ in range(1 + rounds):  # the first fills the page cache
            for way, command in ways.items():
                with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
                    times[way].append(timed(f"cd {scratch} && {command}"))
                    peak = max(peak, int(Path(scratch, "peak").read_text()) if way == "ddpnode" else 0)
        ours = statistics.median(times.pop("ddpnode")[1:])
        theirs, tool = min((statistics.median(values[1:]), tool) for tool, values in times.items())
        row(name, f"{theirs:.2f} {tool}", f"{ours:.2f}", f"{theirs / ours:.2f}x", peak * 1024 // 10**6)


def warm_in_cluster(source: str) -> None:
    use_default_drivers()
    shell("meter set rate 100000000; meter set latency_us 200")
    with tempfile.NamedTemporaryFile() as peaks:
        stage = f"srun -N4 /usr/bin/time -f %M -a -o {peaks.name} ddpnode stage {source} 2>&1"
        cold = timed(stage)
        shell(f"on node2 find /mnt/scratch -mindepth 1 -delete; meter set bytes_read 0; : >{peaks.name}")
        print(json.dumps([cold, timed(stage), int(shell("meter get bytes_read")), max(map(int, peaks.read().split()))]))


def warm(rounds: int) -> None:
    head("Source", "4 cold nodes (s)", "1 cold among 3 warm (s)", "Its bytes read / size", "Peak MB")
    for suffix in ".tar", ".zip", "":
        source = workloads.get("photos", suffix)
        cluster = ["-n", "4", "--slurm", "--scratch-size", "2g", "--shared", str(source.parent)]
        call = [sys.executable, __file__, "--call", "warm_in_cluster", f"/mnt/shared/{source.name}"]
        cold, one, read, peak = zip(*(json.loads(within_cluster(cluster, call)) for _ in range(rounds)), strict=True)
        seconds = (f"{statistics.median(values):.2f}" for values in (cold, one))
        row(
            source.name + "/" * source.is_dir(),
            *seconds,
            f"{max(read) / workloads.size_of(source):.3f}",
            max(peak) * 1024 // 10**6,
        )


if __name__ == "__main__":
    print_tables(decoding, warm)
