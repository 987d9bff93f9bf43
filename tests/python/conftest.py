"""`./dev python` runs these tests on the installed wheel, and as root, inside a cluster of three nodes."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


@pytest.fixture(autouse=True)
def processes(monkeypatch, tmp_path):
    """Gives programs a scratch of their own, ends them, and shows their output after a failure."""
    monkeypatch.setenv("DDPNODE_SCRATCH", str(tmp_path / "scratch"))
    yield
    while harness.started:
        process = harness.started.pop(0)
        process.kill()
        print(f"=== {process.popen.returncode} from {' '.join(process.command)}\n{process.out}{process.err}")


@pytest.fixture
def shared(processes, monkeypatch):
    """An empty folder on the cluster's shared file system. Each node's scratch is empty too."""
    if "BACKING" not in os.environ:
        (pytest.fail if "CI" in os.environ else pytest.skip)("the test cluster needs root")
    monkeypatch.setenv("DDPNODE_SCRATCH", "/mnt/scratch")
    yield Path(tempfile.mkdtemp(dir="/mnt/shared"))
    for key in (
        "rate",
        "host_rate",
        "latency_us",
        "stall",
        "stall_writes",
        "stall_meta",
        "quota",
        "bytes_read",
        "bytes_written",
    ):
        harness.meter(key, 0)
    for process in harness.started:
        process.kill()
    for host in range(3):
        subprocess.run(["on", f"node{host}", "find", "/mnt/scratch", "-mindepth", "1", "-delete"], check=True)


@pytest.fixture
def backing(shared):
    """The same folder as `shared`, without delays, faults or caches."""
    return Path(os.environ["BACKING"], shared.name)
