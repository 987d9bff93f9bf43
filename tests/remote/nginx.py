#!/usr/bin/env python3
"""http:// and https:// sources, against nginx."""

import os
import select
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from kit import DATA, DIGITS, SECRET, Case
from servers import listens, need, reserved_ports, running

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  log_format connections '$connection $uri'; access_log access.log connections;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{plain}; listen 127.0.0.1:{tls} ssl;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    root files; absolute_redirect off;
    location /whole/ {{ alias files/; max_ranges 0; }}
    location /chunked/ {{ alias files/; sub_filter_types *; sub_filter absent other; sub_filter_last_modified on; }}
    location /private/ {{ alias files/; if ($http_authorization != "Bearer {secret}") {{ return 401; }} }}
    location /hidden/ {{ alias files/; if ($http_authorization != "Bearer {secret}") {{ return 404; }} }}
    location /members/ {{ alias files/; if ($http_authorization != "Bearer {secret}") {{ return 302 /login; }} }}
    location /login {{ default_type text/html; return 200 "<html>"; }}
    location /public/ {{ alias files/; if ($http_authorization) {{ return 400; }} }}
    location /up {{ return 301 https://127.0.0.1:{tls}/data; }}
    location /down {{ return 302 http://127.0.0.1:{plain}/data; }}
  }}
}}
"""


class Nginx(Case):
    @classmethod
    def setUpClass(cls):
        cls.root = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.files = cls.root / "files"
        (cls.files / "bucket").mkdir(parents=True)
        for name, data in {"data": DATA, "digits": DIGITS, "empty": b"", "bucket/key": DATA}.items():
            (cls.files / name).write_bytes(data)
            os.utime(cls.files / name, (1e9, 1e9))  # a new file is asked for twice
        certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        certify += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1,DNS:other.localhost"
        subprocess.run(certify.split(), cwd=cls.root, check=True, capture_output=True, timeout=60)
        plain, tls = cls.enterClassContext(reserved_ports("127.0.0.1", 2))
        (cls.root / "nginx.conf").write_text(CONFIG.format(plain=plain, tls=tls, secret=SECRET))
        command = ["nginx", "-e", "stderr", "-p", str(cls.root), "-c", "nginx.conf"]
        cls.enterClassContext(running(command, cls.root, lambda: listens("127.0.0.1", tls)))
        cls.http, cls.https, cls.tls_port = f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{tls}", tls

    def setUp(self):
        super().setUp()
        self.env["SSL_CERT_FILE"] = self.certificate = str(self.root / "cert.pem")

    def test_each_way_to_serve(self):
        for server in (self.http, self.https):
            for folder, access in {"": "ranges", "/whole": "stream", "/chunked": "stream"}.items():
                self.assertEqual(self.read(f"{server}{folder}/data").label, access)
                self.read(f"{server}{folder}/empty", b"")
            self.assertIsNone(self.identity(server + "/gone"))

    def test_certificates(self):
        self.identity(self.https.replace("127.0.0.1", "localhost") + "/data", fails="certificate of localhost")
        del self.env["SSL_CERT_FILE"]
        self.identity(self.https + "/data", fails="certificate of 127.0.0.1.* cannot be verified")
        self.identity(self.https + "/data", SSL_CERT_FILE="gone.pem", fails="gone.pem")
        self.read(self.https + "/data", CURL_CA_BUNDLE=self.certificate)
        self.env["AWS_ENDPOINT_URL"] = self.https
        self.identity("s3://bucket/key", fails="cannot be verified")
        self.read("s3://bucket/key", AWS_CA_BUNDLE=self.certificate)

    def test_redirects(self):
        self.read(self.http + "/up")
        self.identity(self.https + "/down", fails="from https to http")

    def test_a_token(self):
        self.identity(self.https + "/private/data", fails="401")
        self.read(self.https + "/private/data", DDPNODE_BEARER_TOKEN=SECRET)

    def test_another_machine_gets_the_token_only_once_it_refuses(self):
        other = self.https.replace("127.0.0.1", "other.localhost")
        for folder in ("public", "private", "hidden", "members"):
            self.read(f"{other}/{folder}/data", DDPNODE_BEARER_TOKEN=SECRET)

    def test_a_rewrite_within_one_second(self):
        file, url = self.files / "twice", self.http + "/twice"
        for data in (b"old", b"new"):
            file.write_bytes(data)
            self.assertEqual(self.stage(url), {"twice": data})

    def test_a_change(self):
        (self.files / "moving").write_bytes(DIGITS)
        os.utime(self.files / "moving", (1e9, 1e9))
        url, change = self.http + "/moving", f"touch -d 2001-01-01 {self.files}/moving"
        self.drive(url, "identity", url, "at", url, 0, 1, "run", change, "at", url, 1, 1, fails="changed while")

    def test_a_forked_child_leaves_the_connection_alone(self):
        url, log = self.https + "/digits", self.root / "access.log"
        self.drive(url, "identity", url, "at", url, 0, 1, "fork", "at", url, 1, 1)
        self.identity(self.http + "/gone")  # nginx has one thread, so it has now logged the others
        connections = [line for line in log.read_text().splitlines() if line.endswith("/digits")]
        self.assertEqual(len(connections), 3)
        self.assertEqual(connections[1], connections[2])

    def test_through_a_proxy(self):
        def tunnel(ask):
            ask.reply(200, headers={"Content-Length": None, "ETag": f'"proxy-{ask.number}"'})
            with socket.create_connection(("127.0.0.1", self.tls_port)) as server:
                other = {server: ask.connection, ask.connection: server}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

        proxy = self.serve(tunnel)
        self.read(self.https + "/private/data", HTTPS_PROXY=proxy.url, DDPNODE_BEARER_TOKEN=SECRET)
        self.assertEqual({request.headers["Authorization"] for request in proxy.requests}, {None})


if __name__ == "__main__":
    need("nginx", "openssl")
    unittest.main()
