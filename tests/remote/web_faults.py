#!/usr/bin/env python3
"""http:// sources, against a server that fails in each way that real ones do."""

import base64
import socket
import struct
import time
import unittest
from email.utils import formatdate

from kit import DATA, DIGITS, SECRET, Case, Exchange

NO_VERSION = {"ETag": None}


class Versions(Case):
    def test_requests_pin_the_version_and_share_a_connection(self):
        server = self.serve(lambda ask: ask.give(DIGITS))
        url = server.url + "/a"
        lines = self.drive(url, "identity", url, "at", url, 3, 4, "at", url, 998, 9, "at", url, 1000, 1)
        self.assertEqual(lines[1:], ["3456", "89", ""])
        sent = [(request.headers["Range"], request.headers["If-Match"]) for request in server.requests]
        self.assertEqual(sent, [("bytes=0-511", None), ("bytes=3-6", None), ("bytes=998-999", '"one"')])
        self.assertEqual(server.requests[1].port, server.requests[2].port)

    def test_a_weak_etag_is_no_condition(self):
        server = self.serve(lambda ask: ask.give(headers={"ETag": 'W/"one"'}))
        self.read(server.url + "/a")
        self.assertEqual({request.headers["If-Match"] for request in server.requests}, {None})

    def test_each_change_is_an_error(self):
        def dated(day):
            return lambda ask: ask.give(headers={"ETag": None, "Last-Modified": f"0{day} Jan 2020 00:00:00 GMT"})

        for before, after in [
            (Exchange.give, lambda ask: ask.give(headers={"ETag": '"two"'})),
            (Exchange.give, lambda ask: ask.give(headers=NO_VERSION)),
            (Exchange.give, lambda ask: ask.give(DATA + b"more")),
            (Exchange.give, lambda ask: ask.reply(412)),
            (Exchange.give, lambda ask: ask.reply(404)),
            (dated(1), dated(2)),
        ]:
            for moment in (1, 5):
                server = self.serve(lambda ask, ways=(before, after), moment=moment: ways[ask.number >= moment](ask))
                self.read(server.url + "/a", fails="changed while it was read")

    def test_without_a_version_no_two_identities_agree(self):
        url = self.serve(lambda ask: ask.give(headers=NO_VERSION)).url + "/a"
        first, second = self.read(url), self.read(url)
        self.assertEqual(first.label, "stream")
        self.assertNotEqual(first.version, second.version)
        self.assertIn("neither an ETag nor a Last-Modified", self.log)

    def test_without_a_version_a_second_download_must_repeat_the_first(self):
        def answer(ask):
            ask.give(DATA if ask.number < 2 else DATA[::-1], NO_VERSION, cut=500_000 if ask.number == 1 else None)

        self.read(self.serve(answer).url + "/a", fails="changed while it was read")

    def test_a_version_counts_only_once_its_second_is_over(self):
        written = formatdate(usegmt=True)
        server = self.serve(lambda ask: ask.give(headers={"Last-Modified": ask.date_time_string()}))
        self.assertEqual(self.identity(server.url + "/a").label, "ranges")
        first, second = server.requests
        self.assertGreaterEqual(second.time - first.time, 1)

        def from_a_cache(ask):
            ask.date_time_string = lambda: written
            ask.give(headers={"Last-Modified": written})

        self.assertLess(int(self.identity(self.serve(from_a_cache).url + "/a").version), 0)

    def test_only_parameters_that_choose_the_content_count(self):
        url = self.serve(Exchange.give).url + "/a?"
        same = [
            "v=1",
            f"v=1&X-Amz-Date=1&X-Amz-Signature={SECRET}",
            f"Expires=2&v=1&Signature={SECRET}",
            "sig=3&se=4&v=1",
        ]
        self.assertEqual(len({self.identity(url + query).inode for query in same}), 1)
        others = ["", "v=1", "v=2", "v=1&se=4", "v=1&versionId=3&X-Amz-Signature=1"]
        self.assertEqual(len({self.identity(url + query).inode for query in others}), len(others))
        self.drive([url + "v=1", url + "v=2"], fails="differ only in their queries")


class Servers(Case):
    def test_missing_empty_and_unnamed(self):
        server = self.serve(lambda ask: ask.give(b"") if ask.path == "/empty" else ask.reply(404))
        self.assertIsNone(self.identity(server.url + "/gone"))
        self.assertEqual(self.read(server.url + "/empty", b"").size, "0")
        server.requests.clear()
        self.assertEqual(self.drive(server.url + "/a", "identity", server.url + "/b"), ["missing"])
        self.drive(server.url + "/a", "list", server.url, fails="--join")
        self.assertEqual(server.requests, [])

    def test_names_are_sent_as_typed_but_for_spaces_and_accents(self):
        server = self.serve(Exchange.give)
        self.identity(server.url + "/a b/é%2F+?q=%2b+#part")
        self.assertEqual(server.requests[0].path.lower(), "/a%20b/%c3%a9%2f+?q=%2b+")

    def test_bad_urls(self):
        self.drive("gs://bucket/a", fails="sources like gs:// are not supported")
        self.drive(f"http://user:{SECRET}/@127.0.0.1/a", fails="no valid URL")

    def test_without_ranges_it_is_one_download_and_one_more_to_go_back(self):
        server = self.serve(lambda ask: ask.give(DIGITS, ranges=False))
        url = server.url + "/a"
        lines = self.drive(url, "identity", url, "at", url, 1, 2, "at", url, 995, 9, "at", url, 4, 2, "at", url, 506, 2)
        self.assertEqual(lines[1:], ["12", "56789", "45", "67"])
        self.assertIn("|stream|", lines[0])
        self.assertEqual(len(server.requests), 3)

    def test_without_a_length(self):
        def answer(ask):
            ask.give(headers={"Content-Length": None}, ranges=False, cut=1000 if ask.number == 1 else None)

        self.assertEqual(self.read(self.serve(answer).url + "/a").size, str(len(DATA)))
        self.assertIn("ended after 1000 of", self.log)

    def test_without_a_length_or_an_end(self):
        def answer(ask):
            ask.reply(200, headers={"Content-Length": None})
            while True:
                ask.wfile.write(DATA)

        self.identity(self.serve(answer).url + "/a", timeout=2, fails="does not tell its size")

    def test_small_parts_and_wrong_parts(self):
        self.read(self.serve(lambda ask: ask.give(most=30_000)).url + "/a")
        wrong = {"Content-Range": f"bytes 0-99999/{len(DATA)}"}
        self.read(self.serve(lambda ask: ask.give(headers=wrong)).url + "/a", fails="another part")


class Retries(Case):
    def test_each_passing_failure(self):
        def reset(ask):
            ask.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            ask.wfile.write(b"HTTP/1.1 206 Partial")
            ask.close_connection = True
            ask.rfile.close()
            ask.connection.close()

        # Each fault meets a new connection: on one that was idle, libcurl itself tries again.
        faults = [lambda ask, status=status: ask.reply(status) for status in (408, 429, 500, 503)]
        for fault in [*faults, reset, lambda ask: ask.give(cut=0)]:
            server = self.serve(lambda ask, fault=fault: fault(ask) if ask.number in (0, 2) else ask.give())
            self.read(server.url + "/a")
            self.assertEqual(self.log.count("trying again"), 2, self.log)

    def test_a_short_body_goes_on_where_it_stopped(self):
        server = self.serve(lambda ask: ask.give(DIGITS, cut=90 if ask.number else None))
        self.read(server.url + "/a", DIGITS)  # more failures than there are retries
        self.assertEqual(
            [ask.headers["Range"] for ask in server.requests[1:]], [f"bytes={at}-999" for at in range(0, 1000, 90)]
        )

    def test_a_whole_body_in_place_of_a_part(self):
        url = self.serve(lambda ask: ask.give(DIGITS, ranges=ask.number != 2)).url + "/a"
        self.assertEqual(self.drive(url, "identity", url, "at", url, 1, 2, "at", url, 5, 2)[1:], ["12", "56"])
        self.assertIn("sent all of it", self.log)

    def test_a_silent_connection_is_replaced(self):
        self.read(self.serve(lambda ask: time.sleep(60) if ask.number == 1 else ask.give()).url + "/a", timeout=6)
        self.assertIn("has sent nothing", self.log)

    def test_retry_after(self):
        server = self.serve(lambda ask: ask.give() if ask.number else ask.reply(429, headers={"Retry-After": 1}))
        self.identity(server.url + "/a")
        self.assertGreaterEqual(server.requests[1].time - server.requests[0].time, 1)
        server = self.serve(lambda ask: ask.reply(503, headers={"Retry-After": 3600}))
        self.identity(server.url + "/a", fails="asks for a pause of 60 min")

    def test_after_429_one_range_serves_all_reads(self):
        server = self.serve(lambda ask: ask.reply(429) if 1 <= ask.number <= 4 else ask.give(most=700_000))
        self.read(server.url + "/a")
        ranges = [request.headers["Range"] for request in server.requests[5:]]
        self.assertEqual({asked.split("-")[1] for asked in ranges}, {str(len(DATA) - 1)})
        self.assertLess(len(ranges), 11)  # the number of reads

    def test_an_announced_limit_is_never_reached(self):
        data = DATA * 13
        server = self.serve(lambda ask: ask.give(data, {"X-RateLimit-Limit": 2}))
        self.assertEqual(self.read(server.url + "/a", data).label, "stream")
        self.assertEqual(len(server.requests), 3)

    def test_it_gives_up_with_the_reason(self):
        url = self.serve(lambda ask: ask.reply(500, ask.path.encode())).url
        self.identity(f"{url}/a?sig={SECRET}", timeout=1, fails=r"/a: 127.0.0.1 answered 500 \(tried")
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            self.identity(f"http://u:{SECRET}@127.0.0.1:{closed.getsockname()[1]}/a", fails="connect.*tried 5 times")

    def test_a_refusal_is_final(self):
        server = self.serve(lambda ask: ask.reply(403))
        self.identity(server.url + "/a", fails="403. If it needs a token, set DDPNODE_BEARER_TOKEN")
        self.assertEqual(len(server.requests), 1)


class Secrets(Case):
    def logins(self, server):
        return {request.headers["Authorization"] for request in server.requests}

    def test_a_login_stays_with_the_named_server(self):
        basic = "Basic " + base64.b64encode(f"me:{SECRET}@".encode()).decode()
        for user, query, login in [
            ("", "", f"Bearer {SECRET}"),
            (f"me:{SECRET}%40@", "", basic),
            ("", f"?sig={SECRET}", None),
        ]:
            other = self.serve(Exchange.give)
            named = self.serve(
                lambda ask, to=other.url: ask.reply(302, headers={"Location": to if ask.path == "/b" else "/b"})
            )
            self.read(named.url.replace("//", "//" + user) + "/a" + query, DDPNODE_BEARER_TOKEN=SECRET + "\r\n")
            self.assertEqual((self.logins(named), self.logins(other)), ({login}, {None}))
            self.assertNotIn(SECRET, "".join(f"{request.path}{request.headers}" for request in other.requests))

    def test_a_token_goes_to_one_server(self):
        self.env["DDPNODE_BEARER_TOKEN"] = SECRET
        public = self.serve(Exchange.give)
        private = self.serve(lambda ask: ask.give() if ask.headers["Authorization"] else ask.reply(401))
        urls = [public.url + "/a", private.url + "/b"]
        self.stage(*urls, fails=f"several servers.* DDPNODE_BEARER_HOST={private.url}")
        self.assertEqual(self.logins(private), {None})
        self.env["DDPNODE_BEARER_HOST"] = private.url
        self.assertEqual(set(self.stage(*urls)), {"a", "b"})
        self.stage(public.url + "/c")
        self.assertEqual(self.logins(public), {None})

    def test_a_token_leaves_this_machine_over_http_only_if_asked(self):
        self.env["DDPNODE_BEARER_TOKEN"] = SECRET
        server = self.serve(lambda ask: ask.give() if ask.headers["Authorization"] else ask.reply(401))
        other = server.url.replace("127.0.0.1", "other.localhost")  # libcurl itself resolves it to loopback
        self.identity(other + "/a", fails="not sent over plain http")
        self.assertEqual(self.logins(server), {None})
        self.read(other + "/a", DDPNODE_BEARER_HOST=other)
        proxy = self.serve(lambda ask: ask.reply(401))
        self.read(server.url + "/a", http_proxy=proxy.url)
        self.assertEqual(self.logins(proxy) - {None}, set())

    def test_a_token_of_two_lines_is_not_sent(self):
        server = self.serve(Exchange.give)
        self.identity(server.url + "/a", DDPNODE_BEARER_TOKEN=f"{SECRET}\r\nX-More: 1", fails="has a line break")
        self.assertEqual(server.requests, [])

    def test_a_target_is_kept_until_it_expires(self):
        named = self.serve(
            lambda ask: ask.reply(307, headers={"Location": f"{target.url}/?sig={SECRET}&n={ask.number}"})
        )
        target = self.serve(
            lambda ask: ask.reply(403) if ask.number > 2 and ask.path.endswith("3") else ask.give(DIGITS)
        )
        url = named.url + "/a"
        lines = self.drive(url, "identity", url, *(word for at in range(4) for word in ("at", url, at, 1)))
        self.assertEqual(lines[1:], list("0123"))
        self.assertEqual("".join(request.path[-1] for request in target.requests), "133344")

    def test_a_target_that_is_signed_for_a_range_is_never_kept(self):
        named = self.serve(lambda ask: ask.reply(307, headers={"Location": hub.url + ask.path}))
        hub = self.serve(lambda ask: ask.reply(302, headers={"Location": f"{store.url}/x?{ask.headers['Range']}"}))
        store = self.serve(
            lambda ask: ask.give() if ask.path in ("/x?None", f"/x?{ask.headers['Range']}") else ask.reply(403)
        )
        self.read(named.url + "/a")  # as two nodes, of which one reads on four threads
        for server in (named, hub):
            self.assertEqual([request.headers["Range"] is None for request in server.requests], [False, True] * 2)

    def test_bad_redirects(self):
        for location, error in [(f"/a?sig={SECRET}", "more than 10 times"), (f"file://{self.folder}/a", "no http")]:
            self.identity(
                self.serve(lambda ask, to=location: ask.reply(302, headers={"Location": to})).url + "/a", fails=error
            )

    def test_proxies(self):
        server, proxy = self.serve(Exchange.give), self.serve(lambda ask: ask.give(DIGITS))
        address = proxy.url.replace("//", f"//me:{SECRET}@")
        for variable in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            self.read(server.url + "/a", DIGITS, **{variable: address})
            self.read(server.url + "/a", DATA, **{variable: address}, no_proxy="127.0.0.1")
        self.assertEqual({request.path for request in proxy.requests}, {server.url + "/a"})
        self.assertTrue(all(request.headers["Proxy-Authorization"] for request in proxy.requests))
        self.identity(server.url + "/a", http_proxy=address + "bad", timeout=1, fails="proxy")
        refusing = self.serve(lambda ask: ask.reply(407)).url
        self.identity(server.url.replace("http", "https") + "/a", https_proxy=refusing, fails="the proxy answered 407")


if __name__ == "__main__":
    unittest.main()
