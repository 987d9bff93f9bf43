"""Commands in a test cluster: see tests/cluster/README.md."""

import os
import subprocess
import sys
import time
from pathlib import Path

VCLUSTER = Path(__file__).resolve().parents[1] / "tests/cluster/vcluster"


def within_cluster(options: list[str], command: list[str], **variables: str) -> str:
    """Runs the command in a new cluster, and returns the last line that it prints."""
    environment = os.environ | {"DDPNODE_SCRATCH": "/mnt/scratch", "SLURM_MPI_TYPE": "pmix"} | variables
    done = subprocess.run([str(VCLUSTER), *options, "--", *command], capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout.splitlines()[-1]


def use_default_drivers() -> None:
    """The cluster chooses MPI's drivers for the tests. Users have the defaults."""
    for tuning in ("OMPI_MCA_pml", "OMPI_MCA_btl"):
        del os.environ[tuning]


def shell(command: str, timeout: float = 300) -> str:
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True, timeout=timeout).stdout


def timed(command: str) -> float:
    start = time.perf_counter()
    shell(command)
    return time.perf_counter() - start
