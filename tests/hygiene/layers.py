#!/usr/bin/env python3
"""Includes follow the layers of docs/architecture.md."""

import re
import sys
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"

LIBRARIES = {
    "MPI": r"mpi(-ext)?\.h",
    "JSON": r"nlohmann/.*",
    "codecs": r"(zstd|zstd_errors|archive|archive_entry|zlib|xxhash|isa-l|isa-l/.*)\.h",
    "CUDA": r"(nccl|cuda\w*)\.h|(c10|ATen)/cuda/.*",
    "LibTorch": r"(torch|ATen|c10)/.*",
    "system": r"\w+|((sys|linux|arpa|net|netinet)/)?\w+\.h",
}

# What a layer may include, beside itself and the system. A public header counts as what it includes.
ALLOWED = {
    "base": set(),
    "launch": {"base", "JSON"},
    "comm": {"base", "launch", "MPI", "JSON"},
    "unpack": {"base", "codecs", "JSON"},
    "storage": {"base", "launch", "comm", "unpack", "MPI", "codecs", "JSON"},
    "tensor": {"base", "launch", "comm", "MPI", "LibTorch", "CUDA", "JSON"},
    "train": {"base", "launch", "comm", "unpack", "storage", "tensor", "MPI", "codecs", "LibTorch", "JSON"},
}

# What a public header must not reach, however indirectly. Only nccl.hpp may reach CUDA.
OUT_OF_REACH = {
    "job.hpp": {"codecs", "LibTorch"},
    "log.hpp": {"MPI", "codecs", "LibTorch"},
    "once.hpp": {"codecs", "LibTorch"},
    "topology.hpp": {"codecs", "LibTorch"},
    "staging.hpp": {"LibTorch"},
    "stage_out.hpp": {"MPI", "LibTorch"},
    "ddp.hpp": {"storage", "unpack"},
}


def read_includes():
    """For each of our headers, such as ddpnode/base/file.hpp, what it includes."""
    pattern = re.compile(r'^\s*#\s*include\s*[<"](.+?)[>"]', re.MULTILINE)
    return {str(file.relative_to(INCLUDE)): pattern.findall(file.read_text()) for file in INCLUDE.rglob("*.hpp")}


def kind_of(name):
    """A layer, a library, "public" or "unknown"."""
    if name.startswith("ddpnode/"):
        return name.split("/")[1] if name.count("/") > 1 else "public"
    return next((library for library, pattern in LIBRARIES.items() if re.fullmatch(pattern, name)), "unknown")


def reach(includes, header, through=lambda name: True):
    """For each file that `header` leads to, a shortest chain of includes."""
    chains, queue = {header: [header]}, [header]
    for current in queue:
        for name in includes.get(current, []):
            if name not in chains:
                chains[name] = [*chains[current], name]
                if through(name):
                    queue.append(name)
    return chains


def kinds_reached(includes, header):
    return {kind_of(name) for name in reach(includes, header)}


def problems_in(includes):
    for header in sorted(includes):
        layer = kind_of(header)
        if layer == "public":
            banned = {"unknown", *OUT_OF_REACH.get(Path(header).name, ())}
            if header != "ddpnode/nccl.hpp":
                banned.add("CUDA")
            chains = [chain for name, chain in reach(includes, header).items() if kind_of(name) in banned]
        elif layer in ALLOWED:
            allowed = {layer, "system", "public", *ALLOWED[layer]}
            direct = reach(includes, header, lambda name: kind_of(name) == "public")
            chains = [chain for name, chain in direct.items() if kind_of(name) not in allowed]
        else:
            yield f"{header} is in no known layer"
            continue
        if chains:
            yield f"{header} may not reach {kind_of(chains[0][-1])}: {' -> '.join(chains[0])}"
        if any(header in reach(includes, name) for name in includes[header]):
            yield f"{header} is part of a cycle"


def check_the_check():
    for includes in (
        {"ddpnode/unpack/a.hpp": ["mpi.h"]},
        {"ddpnode/base/a.hpp": ["../comm/b.hpp"]},
        {"ddpnode/unpack/a.hpp": ["ddpnode/job.hpp"], "ddpnode/job.hpp": ["ddpnode/comm/b.hpp"]},
        {"ddpnode/ddp.hpp": ["ddpnode/train/a.hpp"], "ddpnode/train/a.hpp": ["ddpnode/storage/b.hpp"]},
        {"ddpnode/staging.hpp": ["c10/core/Device.h"]},
        {"ddpnode/trainer.hpp": ["nccl.h"]},
        {"ddpnode/base/a.hpp": ["ddpnode/base/a.hpp"]},
    ):
        assert len(list(problems_in(includes))) == 1, includes


if __name__ == "__main__":
    check_the_check()
    headers = read_includes()
    problems = list(problems_in(headers))
    print(*problems, f"layers: {len(headers)} headers, {len(problems)} problems", sep="\n")
    sys.exit(1 if problems or not headers else 0)
