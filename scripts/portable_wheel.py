"""Makes a wheel that was built in this conda environment run anywhere.     portable_wheel.py WHEEL FOLDER"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

PREFIX = Path(sys.prefix)
COMPILED_IN = "nanobind", "nlohmann_json", "cli11", "xxhash"
MOST_BYTES = 30_000_000

# The executable must lie in the package, from where it can find the bundled libraries. This stands for it on PATH.
COMMAND = """#!python
import importlib.util, os, signal, sys

for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, which the ranks would inherit
    signal.signal(number, signal.SIG_DFL)
folder = os.path.dirname(importlib.util.find_spec("ddpnode").origin)
os.execve(os.path.join(folder, "bin", "ddpnode"), sys.argv, {**os.environ, "DDPNODE_OWN_PYTHON": sys.executable})
"""


def run(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=sys.stderr)


def unpack(wheel: Path) -> Path:
    run("wheel", "unpack", "--dest", wheel.parent, wheel)
    wheel.unlink()
    return next(wheel.parent.iterdir())


def pack(tree: Path, folder: Path) -> Path:
    run("wheel", "pack", "--dest-dir", tree.parent, tree)
    shutil.rmtree(tree)
    wheel = next(tree.parent.iterdir())
    return Path(shutil.move(wheel, folder / wheel.name))


def move_command(tree: Path) -> None:
    script = next(tree.glob("*.data/scripts/ddpnode"))
    (tree / "ddpnode/bin").mkdir()
    script.rename(tree / "ddpnode/bin/ddpnode")
    script.write_text(COMMAND)
    script.chmod(0o755)


def forget_prefix(tree: Path) -> None:
    """OpenSSL would read its configuration, and libcurl its certificates, from whoever makes that folder at a site."""
    prefix = os.fsencode(PREFIX)
    for file in [*tree.glob("ddpnode.libs/*"), *tree.glob("ddpnode/*.so"), tree / "ddpnode/bin/ddpnode"]:
        file.write_bytes(file.read_bytes().replace(prefix, b"/dev/null".ljust(len(prefix), b"/")))


def add_licences(tree: Path) -> None:
    packages: list[dict[str, Any]] = [json.loads(file.read_text()) for file in PREFIX.glob("conda-meta/*.json")]
    used = {package["name"]: package for package in packages if package["name"] in COMPILED_IN}
    for library in tree.glob("ddpnode.libs/*"):
        path = "lib/" + re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
        owner = next(package for package in packages if path in package["files"])
        used[owner["name"]] = owner
    folder = next(tree.glob("*.dist-info")) / "licenses/bundled"
    for name, package in used.items():
        shutil.copytree(Path(package["extracted_package_dir"], "info/licenses"), folder / name)
    shutil.copytree(PREFIX / "share/licenses/gcc", folder / "gcc")  # for libstdc++ and libgcc, which are linked in
    lines = [f"{name} {one['version']} {one['build']}: {one['license']}\n" for name, one in sorted(used.items())]
    (folder / "README").write_text("Built by conda-forge, whose recipes name their sources.\n\n" + "".join(lines))


def main() -> None:
    built, folder = map(Path, sys.argv[1:])
    move_command(tree := unpack(built))
    raw = pack(tree, tree.parent)
    os.environ["LD_LIBRARY_PATH"] = str(PREFIX / "lib")
    policy = f"manylinux_2_28_{platform.machine()}"
    run("auditwheel", "repair", "--plat", policy, "--only-plat", "--wheel-dir", raw.parent / "repaired", raw)
    forget_prefix(tree := unpack(next(raw.parent.glob("repaired/*.whl"))))
    add_licences(tree)
    wheel = pack(tree, folder)
    if wheel.stat().st_size > MOST_BYTES:
        sys.exit(f"{wheel} has more than {MOST_BYTES} bytes")
    print(wheel)


if __name__ == "__main__":
    main()
