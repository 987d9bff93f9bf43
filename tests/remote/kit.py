"""What the tests of URLs share: a clean environment, the driver and the command, and a server that misbehaves."""

import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BUILD = Path(os.environ["BUILD"])
DATA = random.Random(1).randbytes(1_000_003)
DIGITS = b"0123456789" * 100
SECRET = "hush-4711"  # in every token, password and signature, so that each run can look for it

Listed = namedtuple("Listed", "kind label size version inode")
Request = namedtuple("Request", "path headers port time")


class Case(unittest.TestCase):
    """Runs in an empty folder, which is also its home. No variable of the user's can lead to a real host."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        theirs = r"AWS_.*|.*_proxy|SSL_CERT_.*|CURL_.*|DDPNODE_.*"
        self.env = {name: value for name, value in os.environ.items() if not re.fullmatch(theirs, name, re.I)}
        self.env |= {"HOME": str(self.folder), "DDPNODE_SCRATCH": str(self.folder / "scratch")}
        self.env["AWS_ENDPOINT_URL"] = "unusable://"

    def execute(self, command, fails=None, **variables):
        """Returns the lines of stdout. With `fails`, it must end with an error that matches."""
        env = {name: value for name, value in (self.env | variables).items() if value is not None}
        done = subprocess.run(list(map(str, command)), cwd=self.folder, env=env, capture_output=True, timeout=100)
        self.log = done.stderr.decode(errors="replace")
        self.assertEqual(done.returncode, 1 if fails else 0, self.log)
        self.assertNotIn(SECRET, self.log + done.stdout.decode(errors="replace"))
        if fails:
            self.assertRegex(self.log, f"error: .*({fails})")
        return done.stdout.decode().split("\n")[:-1]

    def drive(self, urls, *calls, timeout=60, **options):
        urls = [urls] if isinstance(urls, str) else urls
        return self.execute([BUILD / "tests/remote/remote_driver", timeout, *urls, "--", *calls], **options)

    def identity(self, url, **options):
        lines = self.drive(url, "identity", url, **options)
        return Listed(*lines[0].split("|")) if lines and lines != ["missing"] else None

    def below(self, url):
        return [Listed(*line.split("|")) for line in self.drive(url, "below", url)]

    def read(self, url, expected=DATA, **options):
        lines = self.drive(url, "identity", url, "read", url, "got", **options)
        if not options.get("fails"):
            self.assertTrue((self.folder / "got").read_bytes() == expected, "wrong bytes")
            return Listed(*lines[0].split("|"))

    def stage(self, *arguments, **options):
        """The files of the tree, by name."""
        trace = self.folder / "trace.json"
        options |= {"DDPNODE_LOG_LEVEL": "debug", "DDPNODE_TRACE": str(trace)}
        lines = self.execute([BUILD / "bin/ddpnode", "stage", *arguments], **options)
        for file in filter(Path.is_file, [trace, *(self.folder / "scratch").rglob("*")]):
            self.assertFalse(SECRET.encode() in os.fsencode(file) + file.read_bytes(), f"{file} holds a secret")
        return tree_of(Path(lines[0])) if lines else None

    def serve(self, answer, address="127.0.0.1"):
        server = Mock(answer, address)
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server


def tree_of(root):
    return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()}


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        with self.server.lock:
            self.number = len(self.server.requests)
            self.server.requests.append(Request(self.path, self.headers, self.client_address[1], time.monotonic()))
        self.server.answer(self)

    do_CONNECT = do_GET

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None, cut=None):
        """A header of None is left out. With `cut`, it hangs up after that many bytes."""
        headers = {"Content-Length": len(body)} | (headers or {})
        self.send_response(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])
        self.close_connection = cut is not None or headers["Content-Length"] is None

    def give(self, data=DATA, headers=None, ranges=True, most=None, **options):
        """As a good server would, but for If-Match. A part has at `most` that many bytes."""
        headers = {"ETag": '"one"'} | (headers or {})
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (ranges and asked):
            return self.reply(200, data, headers, **options)
        first = int(asked[1])
        part = data[first : int(asked[2]) + 1][:most]
        if not part:
            return self.reply(416)
        self.reply(
            206, part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"} | headers, **options
        )


class Mock(ThreadingHTTPServer):
    """`answer` gets each Exchange, whose `number` counts from 0."""

    request_queue_size = 128

    def __init__(self, answer, address):
        super().__init__((address, 0), Exchange)
        self.answer, self.requests, self.lock = answer, [], threading.Lock()
        self.url = f"http://{address}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)
