"""stage, stage_alone, stage_out and pack. The C++ tests cover sources and the cache."""

import hashlib
import logging
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from harness import Process, eventually, meter, ports, python, ranks, succeed, tell

import ddpnode

ODD_NAME = os.fsdecode(b"b/caf\xe9 {rank}.bin")


def make_folder(folder, size):
    """Returns its files' checksums."""
    chance = random.Random(1)
    for name in "a/1.bin", "a/2.bin", "a/3.bin", ODD_NAME:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(chance.randbytes(size // 4))
    return checksums(folder)


def make_tar(path, size):
    sums = make_folder(path.with_suffix(""), size)
    with tarfile.open(path, "w") as archive:
        archive.add(path.with_suffix(""), ".")
    return sums


def checksums(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


class Sizes:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data.files)

    def __getitem__(self, index):
        return os.path.getsize(os.path.join(self.data, self.data.files[index]))


def stage_twice(source):
    logging.basicConfig(level="INFO")
    data = ddpnode.stage(source)
    again = ddpnode.stage(Path(source))
    tell(sums=checksums(data), files=list(data.files), reused=[data.reused, again.reused], bytes=data.bytes)
    for method in ("fork", "spawn") if ddpnode.job().rank == 1 else ():
        from torch.utils.data import DataLoader

        loader = DataLoader(Sizes(data), batch_size=None, num_workers=1, multiprocessing_context=method)
        assert sum(loader) == data.bytes


def test_the_job_reads_the_source_once(shared, backing):
    sums = make_tar(backing / "set.tar", 40_000_000)
    processes = ranks([0, 0, 1, 2], stage_twice, shared / "set.tar")
    told = succeed(processes)
    assert told == [{"sums": sums, "files": sorted(sums), "reused": [False, True], "bytes": 40_000_000}] * 4
    assert 1 <= meter("bytes_read") / (backing / "set.tar").stat().st_size <= 1.02
    assert f"INFO:ddpnode:staged {shared}/set.tar in " in processes[0].err


def stage_with_options(folder, go):
    job = ddpnode.job()
    with pytest.raises(ddpnode.CollectiveError, match="missing.tar"):
        ddpnode.stage(f"{folder}/missing.tar")
    with pytest.raises(ddpnode.CollectiveError, match="ranks disagree"):
        ddpnode.stage(f"{folder}/set", shard=job.rank == 0)
    with pytest.raises(ddpnode.CollectiveError, match="limit"):
        ddpnode.stage(f"{folder}/set.tar", limits={"entries": 2})
    whole = ddpnode.stage(f"{folder}/set.tar", unpack="never", scratch="/mnt/scratch/other", threads=1, chunk_bytes=999)
    assert whole.files == ["set.tar"] and str(whole).startswith("/mnt/scratch/other/")
    share = ddpnode.stage(f"{folder}/set", shard=True, link="/mnt/scratch/link", remove_at_end=True, verify=True)
    assert os.path.samefile("/mnt/scratch/link", share)
    if job.rank == 1:  # outlives the rank that wrote the tree
        eventually(Path(go).exists)
    tell(sums=checksums(share), path=share)


def test_errors_and_options(shared, backing, tmp_path):
    sums = make_tar(backing / "set.tar", 40_000)
    processes = ranks([0, 0, 1], stage_with_options, shared, tmp_path / "go")
    first, second = succeed([processes[0], processes[2]])
    (tmp_path / "go").touch()
    assert succeed([processes[1]]) == [first]
    assert len(first["sums"]) == len(second["sums"]) == 2 and first["sums"] | second["sums"] == sums
    for host, facts in enumerate([first, second]):
        python(assert_gone, facts["path"], host=host).ends()


def assert_gone(path):
    assert not Path(path).exists()


def stage_with_interruptions(source):
    def say_when_reading():  # it runs only if the GIL is released
        eventually(lambda: meter("bytes_read") > 2_000_000)
        tell(reading=True)

    ddpnode.job()
    threading.Thread(target=say_when_reading, daemon=True).start()
    try:
        ddpnode.stage(source, chunk_bytes=200_000)
    except (KeyboardInterrupt, ddpnode.CollectiveError) as error:
        tell(error=repr(error), left=[str(file) for file in Path("/mnt/scratch").rglob("*.bin")])
    ddpnode.once_per_job(meter, "rate", 0)
    tell(sums=checksums(ddpnode.stage(source)))


def test_ctrl_c_on_one_rank_cancels_all_and_leaves_nothing(shared, backing):
    sums = make_tar(backing / "set.tar", 40_000_000)
    meter("rate", 1_000_000)
    processes = ranks([0, 1], stage_with_interruptions, shared / "set.tar")
    eventually(lambda: all(process.told for process in processes))
    processes[1].popen.send_signal(signal.SIGINT)
    _, cancelled, first, _, interrupted, second = succeed(processes)
    assert "it was cancelled" in cancelled["error"] and interrupted["error"] == "KeyboardInterrupt()"
    assert cancelled["left"] == interrupted["left"] == []
    assert first == second == {"sums": sums}


def stage_until_a_rank_dies(source):
    with pytest.raises(ddpnode.Error) as raised:
        ddpnode.stage(source, chunk_bytes=200_000)
    tell(error=str(raised.value), left=[str(file) for file in Path("/mnt/scratch").rglob("*.bin")])


def test_a_rank_that_dies_in_the_exchange_is_named(shared, backing):
    make_tar(backing / "set.tar", 40_000_000)
    meter("rate", 1_000_000)
    first, victim, last = ranks([0, 1, 2], stage_until_a_rank_dies, shared / "set.tar")
    eventually(lambda: meter("bytes_read") > 2_000_000)
    victim.kill()
    told = succeed([first, last])
    assert len(told) == 2
    for facts in told:
        assert f"has lost rank 1 on node1 in stage of {shared}/set.tar" in facts["error"] and facts["left"] == []


def test_a_rank_that_only_its_neighbour_misses_is_named_by_all(shared, backing):
    # This server sends no ranges, so rank 0 reads everything. It sends to rank 1, and has no message with rank 2.
    make_tar(backing / "set.tar", 40_000_000)
    meter("rate", 1_000_000)
    port = next(ports)
    server = Process(sys.executable, "-u", "-m", "http.server", port, f"--directory={shared}")
    eventually(lambda: "Serving" in server.out)
    url = f"http://head:{port}/set.tar"
    *others, victim = ranks([0, 1, 2], stage_until_a_rank_dies, url, no_proxy="*")
    eventually(lambda: subprocess.check_output(["on", "node2", "find", "/mnt/scratch", "-name", "*.bin"]))
    victim.kill()
    told = succeed(others)
    assert len(told) == 2
    for facts in told:
        assert f"rank 1 on node1 has lost rank 2 on node2 in stage of {url}" in facts["error"] and facts["left"] == []


def test_pack_stage_alone_and_stage_out(tmp_path, caplog):
    caplog.set_level("INFO", "ddpnode")
    sums = make_folder(tmp_path / "set", 4000)
    ddpnode.pack(tmp_path / "set", os.fsencode(tmp_path / "set.tar.zst"), level=1)
    data = ddpnode.stage_alone(tmp_path / "set.tar.zst")
    assert [record.getMessage().split()[0] for record in caplog.records] == ["packed", "staged"]
    assert (checksums(data), data.bytes, data.skipped, data.reused) == (sums, 4000, 0, False)
    assert data / "a" == data.path / "a" == Path(data, "a") == Path(f"{data}/a")

    files = pickle.loads(pickle.dumps(data)).files
    assert (files[-1], files[:2], ODD_NAME in files, len(files)) == (ODD_NAME, ["a/1.bin", "a/2.bin"], True, 4)
    with pytest.raises(IndexError, match="no file number 4 among 4"):
        files[4]

    sent = ddpnode.stage_out(data, tmp_path / "out-{rank}-{host}", rank=7)
    assert sent == tmp_path / f"out-7-{socket.gethostname()}" and checksums(sent) == sums
    with pytest.raises(ddpnode.Error, match="exists"):
        ddpnode.stage_out(data / "a", sent)
    assert sorted(os.listdir(ddpnode.stage_out(data / "a", sent, replace=True))) == ["1.bin", "2.bin", "3.bin"]


def test_staging_again_takes_no_more_descriptors(tmp_path):
    make_folder(tmp_path / "set", 4000)
    data = ddpnode.stage(tmp_path / "set", shard=True)
    assert not data.is_shard and not pickle.loads(pickle.dumps(data)).files.is_shard

    def locks():
        targets = [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
        return sorted(target for target in targets if target.startswith(str(data.path.parents[2])))

    before = locks()
    for _ in range(3):
        ddpnode.stage(tmp_path / "set", shard=True)
    assert locks() == before != []


def test_a_stop_event_cancels(tmp_path):
    make_folder(tmp_path / "set", 4000)
    stop = threading.Event()
    stop.set()
    with pytest.raises(ddpnode.Error, match="cancelled"):
        ddpnode.pack(tmp_path / "set", tmp_path / "set.tar.zst", stop=stop)
    with pytest.raises(ddpnode.Error, match="cancelled"):
        ddpnode.stage_out(tmp_path / "set", tmp_path / "out", stop=stop)
    with pytest.raises(ddpnode.Error, match="cancelled"):
        ddpnode.stage_alone(tmp_path / "set", stop=stop)
    assert set(os.listdir(tmp_path)) <= {"set", "scratch"}


def test_a_name_that_is_no_utf_8_stays_text_in_a_message(tmp_path):
    with pytest.raises(ddpnode.Error, match=r"caf\\xe9.tar"):
        ddpnode.stage_alone(os.fsencode(tmp_path) + b"/caf\xe9.tar")
