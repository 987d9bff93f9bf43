"""stage_in_background, and the options that choose. The C++ tests cover the kinds of sources."""

import hashlib
import http.server
import io
import logging
import os
import pickle
import random
import subprocess
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
from harness import TIMEOUT, meter, ranks, succeed, tell

import ddpnode


def make_tar(path, files, size):
    chance, folder = random.Random(1), path.with_suffix("")
    folder.mkdir()
    for number in range(files):
        (folder / f"{number:03}").write_bytes(chance.randbytes(size))
    with tarfile.open(path, "w") as archive:
        archive.add(folder, ".")
    return [digest(file.read_bytes()) for file in sorted(folder.iterdir())]


def digest(content):
    return hashlib.sha256(content).hexdigest()


class Digests:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data.files)

    def __getitem__(self, index):
        return digest(self.data.read(self.data.files[index]))


def load(data, method, indices=None):
    from torch.utils.data import DataLoader

    return list(DataLoader(Digests(data), None, sampler=indices, num_workers=1, multiprocessing_context=method))


def train_while_staging(source):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    data = ddpnode.stage_in_background(source, chunk_bytes=20_000)
    last = load(data, "spawn" if dist.get_rank() == 1 else "fork", [398, 399])
    is_early = not any(Path("/mnt/scratch").glob("*/cache/*"))
    dist.all_reduce(torch.ones(1))
    ddpnode.once_per_job(meter, "rate", 0)
    during = load(data, "fork")
    staged = data.wait()
    copy = pickle.loads(pickle.dumps(data))
    ddpnode.once_per_job(meter, "stall", 1)
    tell(last=last, is_early=is_early, during=during, after=load(copy, "fork"), same=staged.files == copy.files)
    with pytest.raises(ddpnode.Error, match="a copy for a worker"):
        copy.wait()


def test_workers_read_while_two_nodes_stage(shared, backing):
    digests = make_tar(backing / "set.tar", 400, 100_000)
    ddpnode.make_index(shared / "set.tar")
    meter("rate", 300_000)
    told = succeed(ranks([0, 0, 1], train_while_staging, shared / "set.tar"))
    assert told == [{"last": digests[-2:], "is_early": True, "during": digests, "after": digests, "same": True}] * 3


def fail_and_leave(folder):
    logging.basicConfig()
    data = ddpnode.stage_in_background(f"{folder}/set", limits={"bytes": 10**6 if os.environ["RANK"] == "1" else 10**9})
    with pytest.raises(ddpnode.CollectiveError, match="rank 1 on node1: .* more than the limit"):
        data.wait()
    tell(last=digest(pickle.loads(pickle.dumps(data)).read("039")))
    ddpnode.once_per_job(meter, "rate", 100_000)
    slow = ddpnode.stage_in_background(f"{folder}/set.tar", unpack="never", chunk_bytes=20_000)
    stop = threading.Event()
    threading.Timer(1.5, stop.set if os.environ["RANK"] == "1" else int).start()
    with pytest.raises(ddpnode.CollectiveError, match="it was cancelled"):
        slow.wait(stop=stop)
    ddpnode.stage_in_background(f"{folder}/set.tar", unpack="never", chunk_bytes=20_000)
    ddpnode.once_per_job(int)


def test_a_failure_reaches_all_and_the_end_of_the_job_cancels(shared, backing):
    digests = make_tar(backing / "set.tar", 40, 1_000_000)
    processes = ranks([0, 1], fail_and_leave, shared)
    assert succeed(processes) == [{"last": digests[-1]}] * 2
    for host, process in enumerate(processes):
        assert process.err.count("ERROR") == 1 and "Files are read from the source now" in process.err
        assert subprocess.check_output(["on", f"node{host}", "find", "/mnt/scratch", "-type", "f"]) == b""


def read_and_wait(source):
    data = ddpnode.stage_in_background(source)
    file = data.wait() / "a"
    seen = []
    for _ in range(2):
        if os.environ["RANK"] == "1":
            file.write_bytes(b"dog")
        seen.append(pickle.loads(pickle.dumps(data)).read("a").decode() + data.read("a").decode())
        seen.append((data.wait() / "a").read_text())
    tell(seen=seen)


def test_wait_repairs_what_read_has_found(shared, backing):
    (backing / "set").mkdir()
    (backing / "set/a").write_text("cat")
    assert succeed(ranks([0, 1], read_and_wait, shared / "set")) == [{"seen": ["catcat", "cat"] * 2}] * 2


def test_a_zip_on_the_web_is_read_early(tmp_path, monkeypatch):
    contents = [random.Random(number).randbytes(100_000) for number in range(30)]
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number:02}", content)
    has_read = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = whole.getvalue()[first : last + 1]
            if len(body) > 200_000:  # only staging asks for so much
                has_read.wait(TIMEOUT)
            self.send_response(206)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", len(body))
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole.getvalue())}")
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "*")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        data = ddpnode.stage_in_background(f"http://127.0.0.1:{server.server_port}/set.zip?signature=secret")
        assert pickle.loads(pickle.dumps(data)).read("07") == data.read("07") == contents[7]
        has_read.set()
        assert (data.wait() / "29").read_bytes() == contents[29]
        server.shutdown()


def test_choosing(tmp_path):
    make_tar(tmp_path / "a.tar", 3, 10)
    (tmp_path / "list").write_text(f"{tmp_path}/a/002\n")
    data = ddpnode.stage_alone([tmp_path / "*.tar"], from_file=tmp_path / "list", include=["00[02]"], exclude="a/002")
    assert data.files == ["002", "a/000"]
    assert ddpnode.stage((tmp_path / "a").iterdir(), join="all", overflow="link").bytes == 30
    for options, error in (
        ({"overflow": "drop"}, ValueError),
        ({"everywhere": "val"}, ValueError),
        ({"join": "a/b"}, ValueError),
        ({"include": [""]}, ValueError),
        ({"exclude": 7}, TypeError),
    ):
        with pytest.raises(error, match=next(iter(options))):
            ddpnode.stage_in_background(tmp_path, **options)
    with pytest.raises(ValueError, match="names nothing"):
        ddpnode.stage([])
