#!/usr/bin/env python3
"""Staging on one host beside the stock tools: whole processes, with the source in the page cache.

The contenders take turns, each into an empty folder, and the tables have medians.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import workloads
from report import head, row

PEERS = {
    ".tar": {"tar": ["tar", "-xf"], "bsdtar": ["bsdtar", "-xf"]},
    ".tar.zst": {"tar": ["tar", "-I", "zstd", "-xf"], "bsdtar": ["bsdtar", "-xf"]},
    ".tar.gz": {
        "pigz": ["tar", "-I", "pigz", "-xf"],
        "igzip": ["tar", "-I", "igzip", "-xf"],
        "bsdtar": ["bsdtar", "-xf"],
    },
    ".zip": {"bsdtar": ["bsdtar", "-xf"], "unzip": ["unzip", "-q"]},
}
STAGE = ["ddpnode", "stage", "--scratch", ".", "--json"]


@dataclass
class Run:
    seconds: float
    output: str


def run(command: list[str], source: Path, folder: str) -> Run:
    start = time.perf_counter()
    done = subprocess.run([*command, source], cwd=folder, capture_output=True, text=True, timeout=600)
    if done.returncode != 0:
        sys.exit(f"{command} failed on {source}:\n{done.stderr}")
    return Run(time.perf_counter() - start, done.stdout)


def cold(command: list[str], source: Path, scratch: str) -> float:
    os.sync()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return run(command, source, folder).seconds


def formats(options: argparse.Namespace) -> None:
    head(f"seconds, into {options.scratch}", "fastest stock tool", "ddpnode", "speed-up")
    ratios = []
    for name in options.workloads:
        for suffix in options.formats:
            source = workloads.get(name, suffix)
            contenders = {**PEERS[suffix], "ddpnode": STAGE}
            cold(STAGE, source, options.scratch)
            times: dict[str, list[float]] = {tool: [] for tool in contenders}
            for _ in range(options.rounds):
                for tool, command in contenders.items():
                    times[tool].append(cold(command, source, options.scratch))
                best = min(min(times[tool]) for tool in PEERS[suffix])  # a tool far behind it leaves the race
                contenders = {t: c for t, c in contenders.items() if t == "ddpnode" or min(times[t]) < 1.5 * best}
            ours = statistics.median(times.pop("ddpnode"))
            theirs, tool = min((statistics.median(values), tool) for tool, values in times.items())
            ratios.append(theirs / ours)
            row(source.name, f"{theirs:.2f} {tool}", f"{ours:.2f}", f"{ratios[-1]:.2f}x")
    row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}x")


def warm(options: argparse.Namespace) -> None:
    head("seconds", "cold", "warm", "warm / cold")
    for source in (workloads.get("small", ".tar"), workloads.get("small")):
        pairs = []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
                pairs.append([run(STAGE, source, folder).seconds for _ in range(2)])
        first, second = map(statistics.median, zip(*pairs, strict=True))
        row(source.name + "/" * source.is_dir(), f"{first:.2f}", f"{second:.2f}", f"{second / first:.2f}")


def peak(source: Path, scratch: str) -> tuple[int, float]:
    """The number of files, and the peak resident megabytes."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        result = json.loads(run(["time", "-f", "%M", "-o", "peak", *STAGE], source, folder).output)
        return result["files"], int(Path(folder, "peak").read_text()) * 1024 / 1e6


def memory(options: argparse.Namespace) -> None:
    head("peak MB", "folder", *options.formats)
    for name in options.workloads:
        row(
            name, *(f"{peak(workloads.get(name, suffix), options.scratch)[1]:.0f}" for suffix in ["", *options.formats])
        )


def scale(options: argparse.Namespace) -> None:
    head("10 times the files", "files", "seconds", "growth", "tar's growth", "peak MB")
    for name in options.workloads:
        sources = [workloads.get(name, ".tar", factor) for factor in (1, 10)]
        files, megabytes = peak(sources[1], options.scratch)
        (one, ten), (tar_one, tar_ten) = (
            [
                statistics.median(cold(tool, source, options.scratch) for _ in range(options.rounds))
                for source in sources
            ]
            for tool in (STAGE, PEERS[".tar"]["tar"])
        )
        row(
            f"{name}.tar",
            f"{files:,}",
            f"{ten:.2f}",
            f"{ten / one:.1f}x",
            f"{tar_ten / tar_one:.1f}x",
            f"{megabytes:.0f}",
        )


def main() -> None:
    tables = {table.__name__: table for table in (formats, warm, memory, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=["formats", "warm", "memory"])
    parser.add_argument("--scratch", default="/dev/shm")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=workloads.MAKERS, default=workloads.MAKERS)
    parser.add_argument("--formats", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
