"""ddpnode.save and ddpnode.wait."""

import functools
import logging
import multiprocessing
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest
from harness import Process, eventually, meter, python, succeed, tell

import ddpnode

save_behind = functools.partial(ddpnode.save, background=True)


def load(path):
    import torch

    return torch.load(path, weights_only=True)


def copies():
    return sorted(file.name for file in Path(os.environ["DDPNODE_SCRATCH"]).rglob("*.pt"))


class Warnings(logging.Handler):
    def __init__(self):
        super().__init__("WARNING")
        self.seen = []
        logging.getLogger("ddpnode").addHandler(self)

    def emit(self, record):
        self.seen.append(record.getMessage())

    def wait_for(self, pattern):
        eventually(lambda: any(re.search(pattern, text) for text in self.seen))


def save_through_a_hang(folder, elsewhere):
    import torch

    warnings = Warnings()
    weights = torch.zeros(100_000)
    ddpnode.save(weights, f"{folder}/last.pt")
    ddpnode.wait()
    meter("stall_writes", 1)
    ddpnode.save(weights.add_(1), f"{folder}/last.pt")
    warnings.wait_for(f"the save goes on in the background. Meanwhile {folder}/last.pt is only on scratch")
    for _ in range(4):
        save_behind(weights.add_(1), f"{folder}/last.pt")
    ddpnode.save(weights, f"{elsewhere}/other.pt")
    weights.add_(100)
    warnings.wait_for(
        f"write of .*{folder}/.*last.pt.* has stalled .* on node0.*; meanwhile {folder}/last.pt is only on"
    )
    eventually(lambda: copies() == ["last.pt", "last.pt"])  # the one that hangs and the newest; other.pt has passed
    assert load(f"{os.environ['BACKING']}/{Path(folder).name}/last.pt")[0] == 0
    with pytest.raises(ddpnode.Error, match=f"^{folder}/last.pt is only on scratch, as /mnt/scratch/.* on node0; "):
        ddpnode.wait()
    with pytest.raises(ddpnode.Error, match=f"cannot use {folder}/last.pt yet: .* is only on scratch"):
        load(f"{folder}/last.pt")
    meter("stall_writes", 0)
    eventually(lambda: copies() == [])
    ddpnode.wait()


def test_training_goes_on_during_a_hang_and_the_newest_arrives(shared, backing, tmp_path):
    python(save_through_a_hang, shared, tmp_path, host=0, DDPNODE_STALL_TIMEOUT=2).ends()
    assert os.listdir(backing) == ["last.pt"]
    assert load(backing / "last.pt").tolist() == load(tmp_path / "other.pt").tolist() == [5] * 100_000


def use_what_was_saved(folder, backing):
    import torch

    def saved(version, path="run7/last.pt"):
        save_behind({"version": version, "weights": torch.zeros(20_000)}, path)
        return path

    os.chdir(folder)
    os.symlink("run7", "latest")
    meter("rate", 1_000_000)
    ddpnode.save(torch.ones(100_000), "run7/last.pt")
    assert load(f"{backing}/run7/last.pt").sum() == 100_000  # as another rank would see it
    assert load(saved(1))["version"] == 1
    assert load(shutil.copy(saved(2), "best.pt"))["version"] == 2
    saved(3, "latest/last.pt")
    assert load("run7/last.pt")["version"] == 3
    os.replace(saved(4, "next.tmp"), "best.pt")
    saved(5)
    shutil.copytree("run7", "copy")
    os.remove(saved(6, "removed.pt"))
    saved(7, "gone/last.pt")
    shutil.rmtree("gone")
    Path(saved(8)).write_text("by hand")
    ddpnode.wait()
    assert sorted(os.listdir(backing)) == ["best.pt", "copy", "latest", "run7"] and copies() == []
    assert [load(path)["version"] for path in ("best.pt", "copy/last.pt")] == [4, 5]
    assert Path("run7/last.pt").read_text() == "by hand"


def test_a_program_finds_what_it_has_saved(shared, backing):
    assert python(use_what_was_saved, shared, backing, host=0).ends().err == ""


def save_like_pytorch(folder):
    import torch

    def permissions(path):
        status = os.stat(path)
        acls = [os.getxattr(path, name) for name in os.listxattr(path) if "acl" in name]
        return oct(status.st_mode), status.st_uid, status.st_gid, acls

    anyone = 2**32 - 1
    entries = (1, 7, anyone), (4, 5, anyone), (8, 7, 4242), (16, 7, anyone), (32, 0, anyone)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    is_root = os.geteuid() == 0
    changes = [
        lambda path: None,
        lambda path: os.chmod(path, 0o600),
        lambda path: os.chmod(path, 0o664),
        lambda path: os.chown(path, *((4242, 4243) if is_root else (-1, os.getgroups()[-1]))),
        lambda path: os.setxattr(path, "system.posix_acl_access", acl),
        lambda path: os.removexattr(path, "system.posix_acl_access"),
    ]
    os.chdir(folder)
    os.umask(0o077)
    for place in "plain", "project":
        os.mkdir(place)
    os.setxattr("project", "system.posix_acl_default", acl)
    for place in "plain", "project":
        for change in changes:
            for path, save in (f"{place}/theirs", torch.save), (f"{place}/ours", ddpnode.save):
                if os.path.exists(path):
                    change(path)
                save(1, path)
            assert permissions(f"{place}/ours") == permissions(f"{place}/theirs")
    torch.save(1, "project/new")
    with ddpnode.Checkpointer("project/run") as checkpoints:
        checkpoints.save(1, 1)
        assert permissions(checkpoints.newest() / "state.pt") == permissions("project/new")

    ddpnode.wait()
    os.chmod(".", 0o777)
    subprocess.run(["chmod", "-R", "a+rwX", os.environ["DDPNODE_SCRATCH"]], check=True)
    ddpnode.save(1, "protected")
    ddpnode.wait()
    os.chmod("protected", 0o444)
    if is_root:
        os.seteuid(4242)
    with pytest.raises(ddpnode.Error, match="cannot write .*protected: Permission denied"):
        ddpnode.save(2, "protected")
    os.seteuid(os.getuid())
    assert load("protected") == 1


def test_the_permissions_are_those_that_pytorch_leaves():
    with tempfile.TemporaryDirectory() as folder:  # no other user can enter pytest's own
        python(save_like_pytorch, folder, DDPNODE_SCRATCH=f"{folder}/scratch").ends()


def save_and_sleep(folder):
    checkpoints = ddpnode.Checkpointer(f"{folder}/run")
    meter("stall_writes", 1)
    checkpoints.save(1, "checkpoint")
    save_behind("file", f"{folder}/last.pt")
    tell(saved=True)
    eventually(lambda: Path(os.environ["BACKING"], Path(folder).name, "go").exists())
    tell(saving=True)
    save_behind("late", f"{folder}/late.pt")
    tell(accepted=True)


@pytest.mark.parametrize("comes_back", [True, False])
def test_sigterm_names_what_is_under_way_and_waits_for_it(shared, backing, comes_back):
    process = python(save_and_sleep, shared, host=0, DDPNODE_STALL_TIMEOUT=200 if comes_back else 3)
    eventually(lambda: process.told)
    process.popen.terminate()
    eventually(lambda: "got SIGTERM" in process.err)
    process.popen.terminate()  # as from both Slurm and the launcher
    assert f"{shared}/last.pt is only on scratch, as /mnt/scratch/" in process.err
    assert "the checkpoint of step 1 is only " in process.err
    if comes_back:
        (backing / "go").touch()
        eventually(lambda: {"saving": True} in process.told)
        meter("stall_writes", 0)
    process.ends(-signal.SIGTERM)
    if comes_back:
        assert (load(backing / "last.pt"), load(next(backing.glob("run/step-*/state.pt")))) == ("file", "checkpoint")
        assert {"accepted": True} not in process.told
    else:
        assert re.search(f"error: this process ends, but .*{shared}/last.pt is only on scratch", process.err)


def keep_the_newest_through_a_hang(folder):
    from ddpnode import _outbox

    warnings = Warnings()
    meter("stall_writes", 1)
    for step in range(4):
        save_behind(step, f"{folder}/{step}.pt")
        _outbox.remove(f"{folder}/{step - 1}.pt")
        warnings.wait_for(f"has stalled .* meanwhile {folder}/{step}.pt")  # so each has begun
    assert copies() == ["0.pt", "3.pt"]
    meter("stall_writes", 0)
    eventually(lambda: copies() == [])


def test_files_that_a_plug_in_removes_during_a_hang_leave_scratch(shared, backing):
    python(keep_the_newest_through_a_hang, shared, host=0, DDPNODE_STALL_TIMEOUT=2).ends()
    assert os.listdir(backing) == ["3.pt"]


def save_and_end(path, log):
    globals()["file"] = open(log, "w")  # never closed: Python's own end must still come
    print("buffered", file=globals()["file"])
    save_behind({"step": 7}, path)
    tell(saved=True)


def save_in_a_fork(path, log):
    child = multiprocessing.get_context("fork").Process(target=save_and_end, args=(path, log))
    child.start()
    child.join()
    raise SystemExit(child.exitcode)


@pytest.mark.parametrize("function", [save_and_end, save_in_a_fork])
def test_a_hang_that_outlasts_the_job(shared, backing, tmp_path, function):
    meter("stall", 1)
    process = python(function, shared / "last.pt", tmp_path / "log", host=1, DDPNODE_STALL_TIMEOUT=1).ends(1)
    assert process.told == [{"saved": True}] and not (backing / "last.pt").exists()
    copy = re.search(f"this process ends, but {shared}/last.pt is only on scratch, as ([^ ]*) on node1", process.err)[1]
    subprocess.run(["on", "node1", "cp", copy, tmp_path], check=True)
    assert load(tmp_path / "last.pt") == {"step": 7}
    assert function is save_in_a_fork or (tmp_path / "log").read_text() == "buffered\n"


@pytest.mark.parametrize("function", [save_and_end, save_in_a_fork])
def test_the_end_of_the_process_waits(shared, backing, tmp_path, function):
    meter("stall_writes", 1)
    process = python(function, shared / "new/last.pt", tmp_path / "log", host=1, DDPNODE_STALL_TIMEOUT=200)
    eventually(lambda: process.told and any(backing.glob("new/.*last.pt*")))
    meter("stall_writes", 0)
    assert process.ends().err == ""
    assert load(backing / "new/last.pt") == {"step": 7}
    assert subprocess.check_output(["on", "node1", "find", "/mnt/scratch", "-mindepth", "3"]) == b""


def test_a_save_in_an_exit_handler_is_waited_for(shared, backing):
    script = "import atexit, sys, torch; atexit.register(lambda: ddpnode.save(7, sys.argv[1], background=True))"
    script += "; import ddpnode"
    meter("latency_us", 50_000)
    Process(sys.executable, "-c", script, shared / "last.pt", host=0).ends()
    assert load(backing / "last.pt") == 7


def send(path):
    """`ddpnode.save`, without the time that PyTorch's import takes."""
    from ddpnode import _outbox

    _outbox.send(path, lambda local: local.write_text("sent"))


def run_script(text, tmp_path, *arguments, **variables):
    """For what depends on the main module, or on the order of its imports."""
    (tmp_path / "main.py").write_text(textwrap.dedent(text))
    tests = os.pathsep.join(sys.path)
    return Process(sys.executable, tmp_path / "main.py", *arguments, PYTHONPATH=tests, **variables)


def test_an_exit_handler_that_can_start_no_thread_still_saves(tmp_path):
    script = """
        import atexit, sys, threading, test_save
        atexit.register(test_save.send, sys.argv[1])
        atexit.register(threading.stack_size, 2**60)  # Python 3.12 refuses by itself
    """
    assert run_script(script, tmp_path, tmp_path / "file").ends().err.endswith(f" info: {tmp_path}/file is safe\n")
    assert (tmp_path / "file").read_text() == "sent"


def test_a_child_of_a_fork_server_waits_for_what_its_import_has_saved(shared, backing, tmp_path):
    script = """
        import multiprocessing, sys, test_save
        if __name__ == "__main__":
            multiprocessing.set_forkserver_preload(["ddpnode"])
            multiprocessing.get_context("forkserver").Process().start()
        else:
            test_save.send(sys.argv[1])
    """
    meter("latency_us", 100_000)
    run_script(script, tmp_path, shared / "file", host=0).ends()
    assert (backing / "file").read_text() == "sent"


def save_in_a_handler_during_the_first_save(folder):
    from ddpnode import _core

    def interrupted(name):
        _core.make_job_folder = make
        signal.raise_signal(signal.SIGUSR1)
        return make(name)

    make, _core.make_job_folder = _core.make_job_folder, interrupted
    signal.signal(signal.SIGUSR1, lambda *_: send(f"{folder}/inner"))
    send(f"{folder}/outer")


def test_a_signal_handler_can_save_during_the_first_save(tmp_path):
    python(save_in_a_handler_during_the_first_save, tmp_path).ends()
    assert (tmp_path / "inner").read_text() == (tmp_path / "outer").read_text() == "sent"


def interrupt_a_wait(path):
    save_behind(1, path)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        ddpnode.wait()
    meter("stall_writes", 0)
    meter("latency_us", 100_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:  # leaving the block kills the worker
        pool.apply(save_behind, (2, Path(path).with_name("b.pt")))


def test_neither_ctrl_c_in_a_wait_nor_the_end_of_a_pool_loses_a_save(shared, backing):
    meter("stall_writes", 1)
    python(interrupt_a_wait, shared / "a.pt", host=0).ends()
    assert (load(backing / "a.pt"), load(backing / "b.pt")) == (1, 2)


def meet_failures(folder):
    import torch

    def error_of(call, *arguments):
        with pytest.raises(ddpnode.Error) as raised:
            call(*arguments)
        return str(raised.value)

    unpicklable = error_of(ddpnode.save, lambda: 0, f"{folder}/a.pt")
    with pytest.raises(TypeError, match="unexpected keyword argument 'protocol'"):
        ddpnode.save(1, f"{folder}/a.pt", protocol=4)
    with pytest.raises(ValueError, match="pickle protocol must be"):
        ddpnode.save(1, f"{folder}/a.pt", pickle_protocol=99)
    no_room = error_of(ddpnode.save, torch.zeros(1_000_000), f"{folder}/a.pt")
    assert copies() == []

    os.mkdir(f"{folder}/b.pt")
    assert error_of(ddpnode.save, 1, f"{folder}/b.pt") == f"cannot save {folder}/b.pt: {folder}/b.pt is a folder"
    assert copies() == []
    save_behind(2, f"{folder}/b.pt")
    ddpnode.save(3, f"{folder}/c.pt")
    is_folder = error_of(ddpnode.wait)
    assert load(f"{folder}/c.pt") == 3
    subprocess.run(["rmdir", f"{folder}/b.pt"], check=True)
    ddpnode.wait()

    meter("rate", 4_000_000)
    for number in range(4):  # scratch has room for two
        save_behind(torch.full([100_000], float(number)), f"{folder}/many/{number}.pt")
    ddpnode.wait()
    assert [load(f"{folder}/many/{number}.pt")[0] for number in range(4)] == [0, 1, 2, 3]

    meter("quota", 1)
    over_quota = error_of(ddpnode.save, 4, f"{folder}/c.pt")
    assert re.search("c.pt is only on scratch, as .* on node2: .*quota exceeded", over_quota)
    assert (load(f"{folder}/c.pt"), copies()) == (3, ["c.pt"])  # the program has been told, so it may exit with 0
    tell(unpicklable=unpicklable, no_room=no_room, is_folder=is_folder)


def test_failures_are_named_and_lose_nothing(shared, backing):
    on_node = ["on", "node2", "sh", "-ec"]
    subprocess.run(
        [*on_node, "mkdir /mnt/scratch/small; mount -t tmpfs -o size=1m none /mnt/scratch/small"], check=True
    )
    try:
        (told,) = succeed([python(meet_failures, shared, host=2, DDPNODE_SCRATCH="/mnt/scratch/small")])
    finally:
        subprocess.run([*on_node, "umount --lazy /mnt/scratch/small"], check=True)
    assert told["unpicklable"].startswith(f"cannot save {shared}/a.pt: ") and "lambda" in told["unpicklable"]
    assert "No space left on device" in told["no_room"] and "DDPNODE_SCRATCH" in told["no_room"]
    assert told["is_folder"].endswith(f"on node2: {shared}/b.pt is a folder")
    assert (sorted(os.listdir(backing)), load(backing / "b.pt")) == (["b.pt", "c.pt", "many"], 2)
