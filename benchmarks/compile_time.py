#!/usr/bin/env python3
"""What the headers cost to compile at -O2, in processor time, beside programs that do without them."""

import argparse
import json
import os
import resource
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

from report import head, row

ROOT = Path(__file__).resolve().parents[1]
PLAIN_MPI = """#include <mpi.h>
#include <filesystem>
#include <iostream>
int main(int argc, char** argv) { MPI_Init(&argc, &argv); std::cout << argv[0]; return MPI_Finalize(); }
"""
EMPTY_TORCH = "#include <torch/torch.h>\nint main() {}\n"

# Each program, and its peer.
PAIRS = {
    "Including staging.hpp": ("#include <ddpnode/staging.hpp>\nint main() {}\n", "Including torch/torch.h"),
    "stage_dataset.cpp": ((ROOT / "examples/stage_dataset.cpp").read_text(), "A plain MPI program"),
}
PEERS = {"Including torch/torch.h": EMPTY_TORCH, "A plain MPI program": PLAIN_MPI}


def compiler(folder: Path) -> list[str]:
    """The command with which CMake compiles a training program, less its files."""
    configure = [
        "cmake",
        "-S",
        str(ROOT),
        "--preset",
        "release",
        "-B",
        str(folder),
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=1",
    ]
    subprocess.run(configure, check=True, capture_output=True)
    entries = json.loads((folder / "compile_commands.json").read_text())
    words = shlex.split(next(entry["command"] for entry in entries if entry["file"].endswith("train_fashion.cpp")))
    return words[: words.index("-o")]


def seconds_for(command: list[str], source: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*command, "-x", "c++", "-c", "-", "-o", os.devnull], input=source, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        command = compiler(Path(folder))
    head("Program", "Seconds", "Peer", "Seconds", "Ratio")
    for name, (source, peer) in PAIRS.items():
        runs = [(seconds_for(command, source), seconds_for(command, PEERS[peer])) for _ in range(rounds)]
        own, theirs = (statistics.median(column) for column in zip(*runs, strict=True))
        row(name, f"{own:.1f}", peer, f"{theirs:.1f}", f"{own / theirs:.2f}x")


if __name__ == "__main__":
    main()
