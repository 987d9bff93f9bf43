#!/usr/bin/env python3
"""s3:// sources, against a mock that checks signatures and gives those answers of AWS that SeaweedFS does not."""

import gzip
import hashlib
import hmac
import re
import unittest
from urllib.parse import parse_qsl, quote, quote_plus, unquote
from xml.sax.saxutils import escape

from kit import DIGITS, SECRET, Case

ODD = "a b+c&d%20é=<€>?#𝄞"


def signature(ask, scope, signed):
    """After AWS's description of Signature Version 4."""
    path, _, query = ask.path.partition("?")
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(query, True))
    headers = "".join(f"{name}:{ask.headers[name]}\n" for name in signed.split(";"))
    parts = [
        "GET",
        quote(unquote(path)),
        "&".join(map("=".join, pairs)),
        headers,
        signed,
        ask.headers["x-amz-content-sha256"],
    ]
    text = ["AWS4-HMAC-SHA256", ask.headers["x-amz-date"], scope, hashlib.sha256("\n".join(parts).encode()).hexdigest()]
    key = f"AWS4{SECRET}".encode()
    for step in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


class S3(Case):
    def setUp(self):
        super().setUp()
        self.keys, self.headers = {"set/a": DIGITS}, {}
        self.region, self.names_region_in_header, self.encodes = "us-east-1", True, True
        self.forbidden = lambda key: False  # None stands for a listing
        self.users = set()
        self.server = self.serve(self.answer)
        self.env |= {"AWS_ENDPOINT_URL": self.server.url, "AWS_ACCESS_KEY_ID": "me", "AWS_SECRET_ACCESS_KEY": SECRET}

    def answer(self, ask):
        def refuse(status, code, more="", headers=None):  # AWS, too, quotes the request
            ask.reply(
                status, f"<Error><Code>{code}</Code>{more}<Message>{ask.headers}</Message></Error>".encode(), headers
            )

        form = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
        login = re.fullmatch(form, ask.headers.get("Authorization", ""))
        self.users.add((login and login[1], ask.headers["x-amz-security-token"]))
        if login:
            unsigned = {name.lower() for name in ask.headers if name.lower().startswith("x-amz-")} - set(
                login[3].split(";")
            )
            if unsigned or signature(ask, login[2], login[3]) != login[4]:
                return refuse(403, "SignatureDoesNotMatch")
            if login[2].split("/")[1] != self.region and self.names_region_in_header:
                return refuse(301, "PermanentRedirect", headers={"x-amz-bucket-region": self.region})
            if login[2].split("/")[1] != self.region:
                return refuse(400, "AuthorizationHeaderMalformed", f"<Region>{self.region}</Region>")
        path, _, query = ask.path.partition("?")
        if ask.headers["Host"].startswith("bucket."):
            path = "/bucket" + path
        bucket, _, key = unquote(path[1:]).partition("/")
        if bucket != "bucket":
            return refuse(404, "NoSuchBucket")
        if self.forbidden(key or None):
            return refuse(403, "AccessDenied")
        if not key:
            return ask.reply(200, self.listing(dict(parse_qsl(query, True))).encode())
        return ask.give(self.keys[key], self.headers) if key in self.keys else refuse(404, "NoSuchKey")

    def listing(self, query):
        """Two names a page, after an empty first one."""
        prefix = query["prefix"]
        cut = re.escape(prefix) + ("[^/]*/?" if "delimiter" in query else ".*")
        names = sorted({found[0] for key in self.keys if (found := re.match(cut, key))})
        first = int(query.get("continuation-token", "-2").removeprefix("+/= &"))
        xml = "<EncodingType>url</EncodingType>" if self.encodes else ""
        for name in names[max(first, 0) : first + 2]:
            text = quote_plus(name, "/") if self.encodes else escape(name).encode("ascii", "xmlcharrefreplace").decode()
            if "delimiter" in query and name.endswith("/") and name != prefix:
                xml += f"<CommonPrefixes><Prefix>{text}</Prefix></CommonPrefixes>"
            else:
                xml += f"<Contents><Key>{text}</Key><ETag>&quot;one&#x22;</ETag>"
                xml += f"<Size>{len(self.keys[name])}</Size></Contents>"
        if first + 2 < len(names):
            xml += f"<IsTruncated>true</IsTruncated><NextContinuationToken>+/= &amp;{first + 2}</NextContinuationToken>"
        return f'<ListBucketResult xmlns="x"><Prefix>{escape(prefix)}</Prefix>{xml}</ListBucketResult>'

    def test_each_form_of_url(self):
        self.keys |= {"set": b"", "both": DIGITS, "both/a": b"", "empty": b""}
        kinds = dict.fromkeys(["bucket", "bucket/", "bucket/set", "bucket/set/", "bucket/both/"], "folder")
        kinds |= dict.fromkeys(["bucket/set/a", "bucket/both", "bucket/empty"], "file")
        for path, kind in kinds.items():
            self.assertEqual(self.identity("s3://" + path).kind, kind, path)
        for path in ["bucket/se", "bucket/set/a/", "other", "other/a"]:
            self.assertIsNone(self.identity("s3://" + path), path)
        self.drive(f"s3://me:{SECRET}@bucket/a", fails="only a bucket and a key")
        self.identity("s3://a?b/c", fails="no name of a bucket")
        self.identity("s3://bucket/../a", fails="a part of its key")

    def test_pages_markers_and_odd_keys(self):
        names = ["", "a/", "a/1", "b/", "c/", "c/d/", "e", "f/", ODD]
        self.keys = {f"{ODD}/{name}": b"" if name[-1:] in "/" else DIGITS for name in names}
        folder = f"s3://bucket/{ODD}"
        for self.encodes in (True, False):
            found = {entry.label: entry.kind for entry in self.below(folder)}
            self.assertEqual(
                found, {ODD: "file", "a/1": "file", "b": "folder", "c/d": "folder", "e": "file", "f": "folder"}
            )
            self.assertEqual(self.drive(folder, "list", folder), ["a", ODD, "b", "c", "e", "f"])
            self.assertEqual(self.drive(folder, "below", folder, "at", f"{folder}/{ODD}", 2, 3)[-1], "234")

    def test_keys_that_are_no_paths(self):
        for key in ("set/../a", "set//a", "set/./a"):
            self.keys = {key: b"1"}
            self.drive("s3://bucket/set", "below", "s3://bucket/set", fails="no path of a file")

    def test_broken_listings(self):
        again = "<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken></ListBucketResult>"
        for body, error in [
            ("<html></html>", "no S3 listing"),
            ("<IsTruncated>true</IsTruncated></ListBucketResult>", "cut short"),
            (again, "same page"),
            ("<Contents><Key>b</Key><Size>1</Size></Contents></ListBucketResult>", "not below it"),
        ]:
            self.listing = lambda query, body=body: body
            self.drive("s3://bucket/set", "below", "s3://bucket/set", fails=error)

    def test_page_tokens_that_go_round(self):
        self.listing = lambda query: (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{query.get('continuation-token') != 'True'}"
            "</NextContinuationToken></ListBucketResult>"
        )
        for call in ("identity", "list", "below"):
            self.drive("s3://bucket/set/", call, "s3://bucket/set/", fails="same page")

    def test_a_signature_of_any_length(self):
        self.keys = {"a" * length: DIGITS for length in range(1, 66)}  # each place in a block of SHA-256
        urls = [f"s3://bucket/{key}" for key in self.keys]
        self.assertEqual(len(self.drive(urls, *(word for url in urls for word in ("identity", url)))), len(urls))

    def test_the_bucket_in_the_host_or_the_path(self):
        port = self.server.server_port
        for style, host, expected in [
            ("virtual", "localhost", "bucket.localhost"),
            ("virtual", "127.0.0.1", "127.0.0.1"),
            ("path", "localhost", "localhost"),
        ]:
            (self.folder / "config").write_text(f"[default]\ns3 =\n  addressing_style = {style}\n")
            self.server.requests.clear()
            tree = self.stage("s3://bucket/set/", AWS_CONFIG_FILE="config", AWS_ENDPOINT_URL=f"http://{host}:{port}")
            self.assertEqual(tree, {"a": DIGITS})
            self.assertEqual({request.headers["Host"] for request in self.server.requests}, {f"{expected}:{port}"})

    def test_anonymous_access_on_request(self):
        self.assertEqual(self.user_with(AWS_NO_SIGN_REQUEST="YES", AWS_SESSION_TOKEN=SECRET), {(None, None)})
        self.assertEqual(self.user_with(AWS_NO_SIGN_REQUEST="no"), {("me", None)})
        self.user_with(AWS_NO_SIGN_REQUEST="perhaps", fails="yes or no")
        self.forbidden = lambda key: True
        self.user_with(AWS_NO_SIGN_REQUEST="1", fails="as AWS_NO_SIGN_REQUEST is set")

    def test_an_encoded_key_is_decoded_or_refused(self):
        self.keys, self.headers = {"set/a": gzip.compress(DIGITS)}, {"Content-Encoding": "gzip"}
        self.assertEqual(self.stage("s3://bucket/set/a"), {"a": DIGITS})
        self.stage("s3://bucket/set/", fails="Content-Encoding gzip")

    def test_the_region_is_corrected_once_for_each_source(self):
        self.region = "eu-north-1"
        url = "s3://bucket/set/a"
        for self.names_region_in_header in (True, False):
            self.server.requests.clear()
            self.assertEqual(self.drive(url, "identity", url, "at", url, 1, 1, "at", url, 2, 1)[1:], ["1", "2"])
            self.assertEqual(len(self.server.requests), 5)

    def test_partial_rights(self):
        self.forbidden = lambda key: key is None
        self.read("s3://bucket/set/a", DIGITS)
        self.identity("s3://bucket/set", fails="403 AccessDenied. The keys came from the environment")
        self.forbidden = lambda key: key == "set"
        self.assertEqual(self.identity("s3://bucket/set").kind, "folder")
        self.forbidden = lambda key: key is not None
        self.identity("s3://bucket/set/a", fails="403 AccessDenied")

    def test_a_redirect_gets_no_keys(self):
        other = self.serve(lambda ask: ask.give(DIGITS))
        named = self.serve(lambda ask: ask.reply(307, headers={"Location": other.url}))
        self.read("s3://bucket/a", DIGITS, AWS_ENDPOINT_URL_S3=named.url, AWS_SESSION_TOKEN=SECRET)
        self.assertNotRegex("".join(str(request.headers) for request in other.requests), "(?i)authorization|x-amz")

    def user_with(self, **options):
        self.users.clear()
        self.identity("s3://bucket/set/a", **options)
        return self.users

    def test_keys_from_variables(self):
        self.assertEqual(self.user_with(AWS_SESSION_TOKEN=f"{SECRET}+/=\r"), {("me", f"{SECRET}+/=")})
        self.assertEqual(self.user_with(AWS_SESSION_TOKEN=f"{SECRET}\nX: 1", fails="line break"), set())
        self.user_with(AWS_SECRET_ACCESS_KEY="wrong", AWS_SESSION_TOKEN=SECRET, fails="403 SignatureDoesNotMatch")
        self.user_with(AWS_SECRET_ACCESS_KEY=None, fails="AWS_SECRET_ACCESS_KEY is missing")
        self.user_with(AWS_REGION="a/b", fails="no name of an AWS region")
        del self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"]
        self.assertEqual(self.user_with(DDPNODE_BEARER_TOKEN=SECRET), {(None, None)})
        self.assertIsNone(self.server.requests[-1].headers["Authorization"])
        self.forbidden = lambda key: True
        self.user_with(fails="No keys were found")

    def test_keys_from_profiles(self):
        (self.folder / ".aws").mkdir()
        (self.folder / ".aws/credentials").write_text(
            f"\ufeff[default]\r\naws_access_key_id=first\r\n# aws_access_key_id = old\r\n"
            f"aws_secret_access_key={SECRET}\r\n"
            f"\r\n[ work ] ; since May\n  AWS_ACCESS_KEY_ID = second  # mine\n  aws_secret_access_key\t= '{SECRET}'\n"
            f"  aws_session_token = {SECRET}=="
        )
        (self.folder / "config").write_text(
            f"[profile  work]\ns3 =\n  endpoint_url = {self.server.url}/\n"
            "region = eu-west-1\naws_access_key_id = loses\n"
            f"[profile listed]\nservices = mine\n[services mine]\ns3 =\n  endpoint_url = {self.server.url}\n"
            "[profile sso]\nsso_session = a\n[profile role]\nrole_arn = a\n[profile tool]\ncredential_process = a\n"
        )
        self.env["AWS_CONFIG_FILE"] = "~/config"
        self.assertEqual(self.user_with(AWS_PROFILE="work"), {("me", None)})
        del self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"]
        self.assertEqual(self.user_with(), {("first", None)})
        for profile, error in {
            "sso": "sso_session",
            "role": "role_arn",
            "tool": "credential_process",
            "x": "in neither",
        }.items():
            self.assertEqual(self.user_with(AWS_PROFILE=profile, fails=f"profile '{profile}'.* {error}"), set())
        # Should the profile's endpoint be missed, the request ends at this proxy and not at AWS.
        self.env |= {"AWS_ENDPOINT_URL": None, "https_proxy": self.serve(lambda ask: ask.reply(403)).url}
        self.assertEqual(self.user_with(AWS_PROFILE="work"), {("second", f"{SECRET}==")})
        self.assertIn("/eu-west-1/", self.server.requests[-2].headers["Authorization"])
        self.assertEqual(self.user_with(AWS_PROFILE="listed"), {(None, None)})


if __name__ == "__main__":
    unittest.main()
