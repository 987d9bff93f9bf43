"""The `ddpnode` command that the package brings. test_launchers.py starts it through srun."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import Process, meter, program
from test_launchers import check, look_around

import ddpnode

COMMAND = Path(sys.executable).with_name("ddpnode")


def test_it_is_the_package_s_and_links_no_mpi():
    assert shutil.which("ddpnode") == str(COMMAND)
    assert subprocess.check_output([COMMAND, "--version"], text=True) == f"ddpnode {ddpnode.__version__}\n"
    assert "libmpi" not in subprocess.check_output(["ldd", COMMAND], text=True)


def test_what_needs_mpi_says_so():
    assert "error: this needs MPI" in Process(COMMAND, "topology").ends(1).err


def test_on_one_machine(shared):
    launch = COMMAND, "run", "--nproc-per-node", 2, *program(look_around, "later")
    check([Process(*launch, host=1, DDPNODE_MPIEXEC="/no/mpiexec")], [1, 1])


def test_through_blaunch(shared, tmp_path):
    (blaunch := tmp_path / "blaunch").symlink_to(shutil.which("rsh"))
    job = {"LSB_JOBID": 7, "LSB_HOSTS": "node0 node2", "LSF_BINDIR": blaunch.parent, "DDPNODE_MPIEXEC": "/no/mpiexec"}
    check([Process(COMMAND, "run", *program(look_around, "later"), host=0, **job)], [0, 2])


def test_it_stages_through_the_package_for_one_read(shared, backing):
    def run(*words):
        meter("bytes_read", 0)
        process = Process("salloc", "-N3", COMMAND, "run", *words).ends()
        assert "warning" not in process.err
        return process.out.splitlines(), round(meter("bytes_read") / 5e6, 1)

    odd = os.fsdecode(b"a =%41\xff")
    for name in "first", odd:
        (backing / name).write_bytes(os.urandom(5_000_000))
    stage = "--stage", f"DATA={shared / odd}", "--unpack", "never", "--cache-limit", "1G", "--stall-timeout", "90"
    assert run(*stage, "--", "sh", "-c", 'cat "$DATA"/* | wc -c') == (["5000000"] * 3, 1)
    assert run(*stage, "--", "true") == ([], 0)
    [line], reads = run("--nproc-per-node", 2, "--", COMMAND, "stage", "--json", shared / "first")
    assert (json.loads(line)["bytes"], json.loads(line)["reused"], reads) == (5_000_000, False, 1)
    assert "missing" in Process("salloc", "-N2", COMMAND, "run", "--", COMMAND, "stage", shared / "missing").ends(1).err


def test_tasks_without_srun_start_their_own_hosts(shared, tmp_path):
    (tmp_path / "ddpnode").symlink_to(COMMAND)
    launch = "env", f"PATH={tmp_path}", "ddpnode", "run", "--nproc-per-node", 2, *program(look_around, "later")
    check([Process("srun", "-N2", "-w", "node0,node1", *launch)], [0, 0, 1, 1])
