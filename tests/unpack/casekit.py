"""Builds source files as people bring them, stages each with the ddpnode command and judges the result."""

import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

DDPNODE = os.environ["BUILD"] + "/bin/ddpnode"
# Root ignores file modes unless it gives these up.
AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []


@dataclass
class Case:
    """Staging `source` gives exactly `tree` and passes `check`, or fails. Either way `says` matches its messages."""

    source: str
    tree: dict | None = None
    says: str = ""
    flags: list = field(default_factory=list)
    check: object = None
    launcher: list = field(default_factory=list)


def save(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name


def pipe(command, data=b""):
    return subprocess.run(command, shell=True, input=data, stdout=subprocess.PIPE, check=True).stdout


def member(name, kind, target="", mode=0o644):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode = kind, target, mode
    return info


def tar(*entries, **options):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", **{"format": tarfile.GNU_FORMAT, **options}) as archive:
        for entry in entries:
            if isinstance(entry, tarfile.TarInfo):
                archive.addfile(entry)
                continue
            for name, data in entry.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def zipped(tree, system=3, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, data in tree.items():
            info = zipfile.ZipInfo(name)
            info.create_system = system
            archive.writestr(info, data, method)
    return out.getvalue()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def judge(case):
    """Returns what is wrong, or None."""
    command = [*AS_USER, *case.launcher, DDPNODE, "stage", case.source, "--scratch", "scratch", *case.flags]
    run = subprocess.run(command, capture_output=True, timeout=120, env={**os.environ, "LC_ALL": "C"})
    message = run.stderr.decode(errors="replace").strip()
    if any(Path("outside").iterdir()):
        return "wrote outside the staged folder"
    if run.returncode != (1 if case.tree is None else 0) or not re.search(case.says, message, re.IGNORECASE):
        return f"exit {run.returncode}, and /{case.says}/ expected: {message}"
    if case.tree is None:
        left = read_tree(Path("scratch"))
        return f"left {list(left)} on scratch" if left else None
    root = Path(os.fsdecode(run.stdout.rstrip(b"\n")))
    found = read_tree(root)
    wrong = sorted(name for name in found.keys() | case.tree.keys() if found.get(name) != case.tree.get(name))
    if wrong:
        return f"wrong tree, first at {wrong[0]!r}"
    if case.check and not case.check(root):
        return "the case's own check failed"
    again = subprocess.run([*command, "--verify"], capture_output=True, timeout=120)
    return None if b"info: reused" in again.stderr else f"not reused: {again.stderr}"


def main(cases):
    failed = 0
    for name, make in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.mkdir("outside")
            fault = judge(make())
            os.chdir("/")
        if fault:
            failed += 1
            print(f"{name}: {fault}")
    print(f"{len(cases) - failed} of {len(cases)} kinds of source are handled")
    sys.exit(failed > 0)
