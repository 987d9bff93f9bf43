#!/usr/bin/env python3
"""Compiles the public headers as users will.     headers.py BUILD_FOLDER JOBS CLANG [CLANG_OPTION...]"""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import INCLUDE, includes_of, is_public, kinds_reached, reach, read_headers, when_precompiled

BUILD = Path(sys.argv[1])
JOBS = int(sys.argv[2])
CLANG = sys.argv[3:]
INCLUDES = includes_of(read_headers())
MODES = {"header-only": (INCLUDES, []), "precompiled": (when_precompiled(INCLUDES), ["-DDDPNODE_PRECOMPILED"])}


def compile_command():
    """What CMake gives all_headers.cpp: the compiler, its flags, and those that bring a precompiled torch/torch.h."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    words = shlex.split(next(entry["command"] for entry in entries if entry["file"].endswith("all_headers.cpp")))
    assert "-Wall" in words and f"-I{INCLUDE}" in words, f"warnings in our headers would go unseen: {words}"
    words = words[: words.index("-o")]
    shortcut = words.index("-Winvalid-pch") if "-Winvalid-pch" in words else len(words)
    return words[0], [*words[1:shortcut], "-Werror", "-fsyntax-only"], words[shortcut:]


GCC, FLAGS, TORCH_SHORTCUT = compile_command()


def complaint(command, headers, code=""):
    """What the compiler says against a file that includes these headers, or None."""
    source = "".join(f"#include <{header}>\n" for header in headers) + code
    done = subprocess.run([*command, "-x", "c++", "-"], input=source, capture_output=True, text=True)
    return f"{shlex.join(command)}\n{done.stderr}" if done.returncode else None


def alone(header, includes, flags):
    shortcut = TORCH_SHORTCUT if "torch/torch.h" in reach(includes, header) else []
    return complaint([GCC, *FLAGS, *flags, *shortcut], [header])


def says_only(flags, header, source, text):
    """None if the first error has that text, and no other follows but the compiler's stop."""
    shortcut = TORCH_SHORTCUT if source else []
    said = complaint([GCC, *FLAGS, *flags, *shortcut], [header], source) or ""
    errors = [line for line in said.splitlines() if " error: " in line and "stopping here" not in line]
    return None if len(errors) == 1 and text in errors[0] else said[:3000] or "it compiles"


def main():
    lacking = {"CUDA"} if TORCH_SHORTCUT else {"CUDA", "LibTorch"}  # ./dev cuda-build compiles nccl.hpp
    compiled = (BUILD / "tests/hygiene/all_headers.cpp").read_text()
    lacking |= {
        needs for name, needs in (("remote.hpp", "curl"), ("images.hpp", "image codecs")) if name not in compiled
    }
    headers = []
    for header in sorted(filter(is_public, INCLUDES)):
        if needs := kinds_reached(INCLUDES, header) & lacking:
            print(f"left out: {header}, as this stack has no {' or '.join(sorted(needs))}")
        else:
            headers.append(header)

    failed = False
    with ThreadPoolExecutor(JOBS) as pool:
        checks = {"Clang has no warning": pool.submit(complaint, [*CLANG, *FLAGS], headers)}
        for header in headers:
            if "LibTorch" not in kinds_reached(INCLUDES, header):  # which has an #error of its own
                checks[f"{header} asks for C++20"] = pool.submit(says_only, ["-std=c++17"], header, "", "needs C++20")
        if TORCH_SHORTCUT:
            code = 'struct Opaque {} one; void f(ddpnode::Checkpointer& all) { all.track("one", one); }'
            checks["track() says what it takes"] = pool.submit(
                says_only, ["-DDDPNODE_PRECOMPILED"], "ddpnode/checkpoint.hpp", code, "track() takes a module"
            )
        for mode, (includes, flags) in MODES.items():
            for header in headers:
                checks[f"{header} compiles alone, {mode}"] = pool.submit(alone, header, includes, flags)
        for name, check in checks.items():
            problem = check.result()
            print(f"FAILED: {name}: {problem}" if problem else f"passed: {name}", flush=True)
            failed = failed or problem is not None
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
