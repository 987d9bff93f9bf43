// Secrets in URLs and commands. Part of base.cpp.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <support/helpers.hpp>

namespace ddpnode::detail {

TEST_CASE("no part of a password is shown, whatever its characters") {
  const Words middles{"", "/", "#", "?", "@", ":", " ", "'", "@/", "/@", "@a.org/", "://", "%2F", "{a,b}", "?a=@"};
  for (const char* start : {"https://me:", "s3://me:", "http://first.last:", "postgres://:"}) {
    for (const char* front : {"", "4711", "hush"}) {
      for (const std::string& middle : middles) {
        const std::string url = concat(start, front, middle, "hush@example.org:9000/a.tar");
        const std::string shown =
            concat(shown_name(url), ' ', shown_line({"--data=" + url, concat("get ", url, ' ', url)}));
        CAPTURE(url);
        CAPTURE(shown);
        CHECK(shown.find("hush") == std::string::npos);
        CHECK(shown.find("4711") == std::string::npos);
      }
    }
  }
  CHECK(shown_name("https://hu/sh@example.org/a") == "https://...");
  CHECK(shown_name("https://me:hush") == "https://...");
}

TEST_CASE("an @ in a path or a key is no login") {
  for (const char* url : {"https://example.org/me@example.org/a", "http://127.0.0.1:9000/cat@2x.png",
                          "http://[::1]:80/set@1.0/a", "s3://bucket/me@example.org/a?", "http://head/a@b"}) {
    CHECK(shown_name(url) == url);
    CHECK(without_secrets(url) == url);
  }
  CHECK(shown_name("HTTP://me:hush@localhost:80/a%20b@c?mail=me@example.org") == "http://localhost:80/a b@c");
}

TEST_CASE("a command keeps all but its secrets") {
  CHECK(without_secrets("get https://me:x@a.org/b?sig=x, then http://c.org/d e#x") ==
        "get https://...@a.org/b?... then http://c.org/d e?...");
  CHECK(without_secrets("https://a.org/b,https://me:x@a.org/c") == "https://a.org/b,https://...@a.org/c");
  CHECK(without_secrets("env HF_TOKEN=x KEY='x y' a --api-key x -H \"Authorization: Bearer x\" {\"secret\": \"x\"}") ==
        "env HF_TOKEN=... KEY='...' a --api-key ... -H \"Authorization: Bearer ... {\"secret\": \"...\"}");
  CHECK(shown_line({"a", "--token", "x y", "--password=x y", "--use-auth", "--tokenizer=b", "tcp://head:29500"}) ==
        "a --token ... --password=... --use-auth --tokenizer=b tcp://head:29500");
  CHECK(without_secrets("http://... failed: write @ as %40") == "http://... failed: write @ as %40");
  CHECK(without_secrets("the key is missing") == "the key is missing");
}

}  // namespace ddpnode::detail
