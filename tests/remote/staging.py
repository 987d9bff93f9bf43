#!/usr/bin/env python3
"""The command stages URLs, and keeps its cache right."""

import gzip
import io
import tarfile
import unittest
import zipfile
import zlib

from kit import DATA, DIGITS, SECRET, Case

TREE = {"a/data": DATA, "digits": DIGITS}


def packed(kind):
    out = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(out, "w") as archive:
            for name, data in TREE.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=out, mode="w:gz" if kind == "tar.gz" else "w") as archive:
            for name, data in TREE.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


class Staging(Case):
    def test_each_archive_from_each_kind_of_server(self):
        for kind in ("tar", "tar.gz", "zip"):
            data = packed(kind)
            for way in ({}, {"ranges": False}, {"ranges": False, "headers": {"Content-Length": None, "ETag": None}}):
                server = self.serve(lambda ask, data=data, way=way: ask.give(data, **way))
                self.assertTrue(self.stage(f"{server.url}/set.{kind}") == TREE, (kind, way))

    def test_a_new_signature_reuses_the_tree_and_a_new_version_does_not(self):
        data, etag = DIGITS, '"one"'
        server = self.serve(lambda ask: ask.give(data, {"ETag": etag}))
        url = server.url.replace("//", f"//me:{SECRET}@") + f"/a%20b?sig={SECRET}"
        self.assertEqual(self.stage(url), {"a b": DIGITS})
        self.assertEqual(self.stage(url + "2"), {"a b": DIGITS})
        self.assertIn("reused", self.log)
        data = DIGITS[::-1]
        self.assertEqual(self.stage(url + "&part=2"), {"a b": data})
        etag = '"two"'
        self.assertEqual(self.stage(url), {"a b": data})
        for data, etag in ((DIGITS, None), (DIGITS[::-1], None)):  # noqa: B007
            self.assertEqual(self.stage(url), {"a b": data})

    def test_a_range_of_shards_and_a_missing_one(self):
        server = self.serve(lambda ask: ask.reply(404) if "/s2" in ask.path else ask.give(ask.path[:3].encode()))
        self.assertEqual(self.stage(f"{server.url}/s{{0..1}}?sig={SECRET}"), {"s0": b"/s0", "s1": b"/s1"})
        self.stage(f"{server.url}/s{{0..3}}?sig={SECRET}", fails="/s2")

    def test_an_encoded_answer_is_decoded_unless_its_name_says_so(self):
        for name, coding, body, expected in [
            ("a.csv", "gzip", gzip.compress(DATA), DATA),
            ("b", "deflate", zlib.compress(DIGITS), DIGITS),
            ("c.gz", "gzip", gzip.compress(DIGITS), None),
            ("d.csv", "UTF-8", DIGITS, None),
        ]:
            for ranges in (True, False):
                headers = {"Content-Encoding": coding}
                server = self.serve(lambda ask, way=(body, headers, ranges): ask.give(*way))
                self.assertTrue(
                    self.stage(f"{server.url}/{name}", "--unpack", "never") == {name: expected or body}, name
                )
        server = self.serve(lambda ask: ask.give(DIGITS, {"Content-Encoding": "gzip"}))
        self.stage(server.url + "/a", fails="Content-Encoding")

    def test_the_name_that_a_download_gets(self):
        def answer(ask):
            if ask.path == "/latest":
                return ask.reply(302, headers={"Location": "/v2/my%20set.zip"})
            ask.give(DIGITS, {"Content-Disposition": names.get(ask.path, (None,))[0]})

        names = {
            "/1": ('attachment; filename="a;b.zip"', "a;b.zip"),
            "/get.php": ("attachment; filename=x; FILENAME*=UTF-8''caf%C3%A9.csv", "café.csv"),
            "/3": ('attachment; filename="../..\\up.txt"', "up.txt"),
            "/4": ('attachment; filename=".."', "4"),
            "/mine.csv": ("inline; filename=theirs.csv", "mine.csv"),
            "/mine.zip": ("inline; filename=blob.bin", "mine.zip"),
            "/files/set.tar.gz/content": (None, "set.tar.gz"),
            "/files/notes.md/content": (None, "notes.md"),
            "/v1.2/download": (None, "download"),
            "/latest": (None, "my set.zip"),
        }
        url = self.serve(answer).url
        tree = self.stage(*(url + path for path in names), "--unpack", "never")
        self.assertEqual(set(tree), {name for _, name in names.values()})
        server = self.serve(lambda ask: ask.give(packed("zip"), {"Content-Disposition": "attachment; filename=a.zip"}))
        self.assertTrue(self.stage(server.url + "/4711") == TREE)

    def test_a_web_page_is_no_data(self):
        page = b"\n<!DOCTYPE html><title>Sign in</title>"
        for name, kind, body, is_data in [
            ("uc", "text/html", page, False),
            ("uc", None, page, False),
            ("a.txt", "text/html; charset=utf-8", b"<script>login()</script>", False),
            ("a.tar", "application/x-tar", page, False),
            ("a.html", "text/html", page, True),
            ("crawl.txt", "text/plain", page, True),
            ("table", "text/html", DIGITS, True),
        ]:
            url = self.serve(lambda ask, body=body, kind=kind: ask.give(body, {"Content-Type": kind})).url
            tree = self.stage(f"{url}/{name}", "--unpack", "never", fails=None if is_data else "web page")
            self.assertEqual(tree, {name: body} if is_data else None)

    def test_urls_joined_as_webdataset_does(self):
        url = self.serve(lambda ask: ask.give(DIGITS)).url.replace("//", f"//me:{SECRET}::{{a,b}}@")
        (self.folder / "local").write_bytes(b"x")
        tree = self.stage(f"./local::{url}/a{{0..1}}::{url}/b::c")
        self.assertEqual(set(tree), {"local", "a0", "a1", "b::c"})

    def test_a_mistyped_url_keeps_its_secret(self):
        server = self.serve(lambda ask: ask.reply(400))
        self.env |= {"http_proxy": server.url, "AWS_ENDPOINT_URL": server.url}  # wherever it might be taken to lead
        host = server.url.removeprefix("http://")
        for start in ("a/", "1/", "a#", "1?", "a@b/"):
            self.stage(f"http://me:{start}{SECRET}@{host}/a", fails="no valid URL")
        self.stage(f"s3://me:1/{SECRET}@bucket/a", fails="only a bucket and a key")
        self.stage(f"http:/me:{SECRET}@{host}/a", fails="lost a slash")
        self.stage(f"pipe:curl -u me:{SECRET} {server.url}/a", fails="pipe: is not read")
        self.stage("--from-file", f"{server.url}/list?sig={SECRET}", fails="not supported here")
        self.assertEqual(server.requests, [])

    def test_a_change_leaves_no_tree(self):
        server = self.serve(lambda ask: ask.give(headers={"ETag": f'"{ask.number > 1}"'}))
        self.stage(server.url + "/a", fails="changed while it was read")
        self.assertEqual(list((self.folder / "scratch").rglob("tree")), [])


if __name__ == "__main__":
    unittest.main()
