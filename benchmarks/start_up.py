#!/usr/bin/env python3
"""`ddpnode run --stage` and `--env` on four Slurm nodes, with the command of the portable wheel. Needs root.

The shared file system has 100 MB/s and 200 us per metadata call. A time is from `salloc` until the program has ended on
all nodes. Every cold run has a new cluster.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import workloads
from cluster import shell, within_cluster
from report import head, print_tables, row

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = Path(os.environ.get("DDPNODE_DEV_DIR", ROOT / ".dev"))
IMPORT = "python -c 'import torch'"
Result = tuple[float, int, int]


def measure_here(*commands: str) -> None:
    shell("srun -N4 true; meter set rate 100000000; meter set latency_us 200")
    results = []
    for command in commands:
        shell("for key in bytes_read meta_ops; do meter set $key 0; done")
        start = time.perf_counter()
        shell(f"salloc --quiet -N4 {command}", timeout=900)
        results.append(
            (time.perf_counter() - start, *(int(shell(f"meter get {key}")) for key in ("bytes_read", "meta_ops")))
        )
    print(json.dumps(results))


def compare(title: str, shared: Path, series: list[dict[str, str]], rounds: int, size: int) -> None:
    """The commands of one of the `series` run one after the other in one cluster."""
    runs: dict[str, list[Result]] = {}
    for _ in range(rounds):
        for ways in series:
            call = [sys.executable, __file__, "--call", "measure_here", *ways.values()]
            results = json.loads(
                within_cluster(["-n", "4", "--slurm", "--shared", str(shared)], call, SLURM_MPI_TYPE="none")
            )
            for way, result in zip(ways, results, strict=True):
                runs.setdefault(way, []).append(result)
    head(title, "Seconds", "Bytes read / size", "Metadata calls")
    for way, results in runs.items():
        seconds, read, calls = map(statistics.median, zip(*results, strict=True))
        row(way, f"{seconds:.2f}", f"{read / size:.3f}", int(calls))


def data(rounds: int) -> None:
    tar = workloads.get("photos", ".tar")
    stage = f"ddpnode run --stage DATA=/mnt/shared/{tar.name} -- true"
    peer = f"sh -c 'sbcast /mnt/shared/{tar.name} /mnt/scratch/copy && srun tar -C /mnt/scratch -xf /mnt/scratch/copy'"
    series = [{"`sbcast`, then `tar`": peer}, {"`--stage`, cold": stage, "`--stage`, warm": stage}]
    compare(tar.name, tar.parent, series, rounds, tar.stat().st_size)


def environment(rounds: int) -> None:
    folder = workloads.FOLDER / "environment"
    archive = folder / "env.tar.gz"
    if not archive.exists():
        (folder / "env").mkdir(parents=True, exist_ok=True)
        pack = f"{ENVIRONMENTS}/packers/bin/conda-pack --quiet --n-threads 2 --compress-level 1"
        shell(f"{pack} --prefix {ENVIRONMENTS}/torchvision --output {archive}", timeout=900)
        shell(f"tar -C {folder}/env -xf {archive}")
    unpack = "cd /mnt/scratch && mkdir env && tar -C env -xf copy && env/bin/python env/bin/conda-unpack"
    script = folder / "unpack.sh"
    script.write_text(f"{unpack} && env/bin/{IMPORT}\n")
    peer = f"sh -c 'sbcast /mnt/shared/{archive.name} /mnt/scratch/copy && srun sh {script}'"
    staged = f"ddpnode run --env /mnt/shared/{archive.name} -- {IMPORT}"
    series = [
        {
            "`sbcast`, `tar` and `conda-unpack`": peer,
            "An environment on each node's disk": f"srun /mnt/scratch/env/bin/{IMPORT}",
            "One on the shared file system": f"srun /mnt/shared/env/bin/{IMPORT}",
        },
        {"`--env`, cold": staged, "`--env`, warm": staged},
    ]
    size = archive.stat().st_size
    compare(f"`import torch`, from an archive of {size / 1e6:.0f} MB", folder, series, rounds, size)


if __name__ == "__main__":
    print_tables(data, environment)
