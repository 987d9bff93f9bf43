#!/usr/bin/env python3
"""Compiles the public headers as users will.     headers.py BUILD_FOLDER JOBS CLANG [CLANG_OPTION...]"""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import INCLUDE, kind_of, kinds_reached, read_includes

BUILD = Path(sys.argv[1])
JOBS = int(sys.argv[2])
CLANG = sys.argv[3:]
INCLUDES = read_includes()
TORCH = "torch/torch.h"


def compile_command():
    """The compiler, and the flags that CMake gives all_headers.cpp: ours, and -Wall -Wextra -Wpedantic -Werror."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(next(entry["command"] for entry in entries if entry["file"].endswith("all_headers.cpp")))
    assert "-Werror" in words and f"-I{INCLUDE}" in words, f"warnings in our headers would go unseen: {words}"
    return words[0], words[1 : words.index("-o")]


GCC, FLAGS = compile_command()


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        raise AssertionError(f"{shlex.join(map(str, command))}\n{done.stdout}")


def including(name, *headers):
    file = BUILD / name
    file.write_text("".join(f"#include <{header}>\n" for header in headers))
    return file


def starts_with_torch(header):
    """If so, a precompiled torch/torch.h gives the compiler nothing that it would not have had."""
    return TORCH in INCLUDES[header] and all(
        kind_of(name) == "LibTorch" or kind_of(name) in ("system", "MPI") and name.endswith(".h")
        for name in INCLUDES[header][: INCLUDES[header].index(TORCH)]
    )


def precompile_torch():
    prefix = including("torch_first.hpp", TORCH)
    run(GCC, *FLAGS, "-x", "c++-header", prefix, "-o", f"{prefix}.gch")
    return ["-Winvalid-pch", "-include", prefix]


def alone(header, precompiled):
    shortcut = precompiled.result() if starts_with_torch(header) else []
    run(GCC, *FLAGS, *shortcut, "-fsyntax-only", including(f"only_{Path(header).stem}.cpp", header))


def two_units():
    run("cmake", "--build", BUILD, "--target", "two_units", "--parallel", "1")


def with_clang(headers):
    run(*CLANG, *FLAGS, "-fsyntax-only", including("clang.cpp", *headers))


def main():
    lacking = set()
    if not any("torch" in flag.lower() for flag in FLAGS):
        lacking.add("LibTorch")
    if "DDPNODE_WITH_NCCL:BOOL=ON" not in (BUILD / "CMakeCache.txt").read_text():
        lacking.add("CUDA")
    headers = []
    for header in sorted(name for name in INCLUDES if kind_of(name) == "public"):
        if needs := kinds_reached(INCLUDES, header) & lacking:
            print(f"left out: {header}, as this stack has no {' or '.join(sorted(needs))}")
        else:
            headers.append(header)
    including("all_headers.cpp", *headers)

    failed = False
    with ThreadPoolExecutor(JOBS) as pool:
        checks = {}
        precompiled = None
        if "LibTorch" not in lacking:
            precompiled = pool.submit(precompile_torch)
        checks["two translation units link, and GCC has no warning"] = pool.submit(two_units)
        checks["Clang has no warning"] = pool.submit(with_clang, headers)
        for header in headers:
            checks[f"{header} compiles alone"] = pool.submit(alone, header, precompiled)
        for name, check in checks.items():
            try:
                check.result()
                print(f"passed: {name}", flush=True)
            except AssertionError as error:
                print(f"FAILED: {name}: {error}", flush=True)
                failed = True
    (BUILD / "torch_first.hpp.gch").unlink(missing_ok=True)  # most of a gigabyte
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
