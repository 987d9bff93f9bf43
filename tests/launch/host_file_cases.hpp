// Host files in the syntax of Open MPI and MPICH, and as people save them.
#pragma once

#include <ddpnode/detail/cluster/host_file.hpp>
#include <ddpnode/detail/cluster/login.hpp>
#include <launch/environments.hpp>
#include <support/helpers.hpp>

namespace test::launch {

using namespace std::string_literals;
using namespace ddpnode::detail;

inline std::string text_of(const std::vector<Host>& hosts) {
  Words words;
  for (const Host& host : hosts) {
    words.push_back(concat(login_of(host), ':', host.slots));
  }
  return join_words(words);
}

inline void check_host_files(const std::map<std::string, std::string>& meanings, const HostFileSetting& setting = {}) {
  for (const auto& meaning : meanings) {
    INFO(meaning.first);
    CHECK(text_of(parse_host_file(meaning.first, setting)) == meaning.second);
  }
}

inline void check_refusals(const std::map<std::string, std::string>& reasons, const HostFileSetting& setting = {}) {
  for (const auto& reason : reasons) {
    INFO(reason.first.substr(0, 100));
    CHECK(error_of([&] { parse_host_file(reason.first, setting); }) == Containing{reason.second});
  }
}

TEST_CASE("host files as people save them") {
  for (const std::string& text :
       {"a\na\nb"s, "\xef\xbb\xbf"s + "a\r\na\r\nb\r\n", "\xef\xbb\xbf# für uns\r\na:2 \t\r\n\r\nb \r\n"s,
        "a # 1\ra\rb\r"s, "# mine\n\n  a:2  # two\n\t\nb\n"s, "a\nA\nb\n"s, "a\tslots=2 max_slots=9\nb\n"s,
        "a\xc2\xa0slots=2\nb"s}) {
    CHECK(text_of(parse_host_file(text)) == "a:2 b:1");
  }
  CHECK(text_of(parse_host_file("n[1,3]:2\n10.0.0.1:4\n")) == "n1:2 n3:2 10.0.0.1:4");
  for (const std::string& text : {"\xff\xfe"s + "a\0\r\0\n\0b\0"s, "\xfe\xff\0#\0\n\0b"s, "#\0\n\0a\0"s}) {
    CHECK(error_of([&] { parse_host_file(text); }) == Containing{"is UTF-16: save it as UTF-8"});
  }
  CHECK(error_of([] { parse_host_file("# none\n"); }) == "it names no host");
  CHECK(same_host("Node1.site.org", "node1"));
  CHECK_FALSE(same_host("node10", "node1"));
}

TEST_CASE("host files of Open MPI and MPICH") {
  for (const char* key : {"slots", "cpu", "count", "max_slots", "max-slots", "slots_max", "slots-max", "max_cpu",
                          "cpu-max", "max-count", "count_max", "SLOTS"}) {
    for (const char* equals : {"=", " = ", "= ", "\t="}) check_host_files({{concat("a ", key, equals, 4), "a:4"}});
  }
  check_host_files({{"a max_slots=9 slots=2", "a:2"},
                    {"a\na max_slots=9", "a:2"},
                    {"a slots=8 type=gpu gpus=4 model=\"big\"\nb type=cpu", "a:8 b:1"},
                    {"me@a slots=2\nb username=you port=2222\nc:3 user=first.last", "me@a:2 you@b:1 first.last@c:3"},
                    {"a:4 binding=user:0,1,2\nb:2 binding=core", "a:4 b:2"},
                    {"a slots=0\nb", "b:1"},
                    {"^n2\nn[1-3]\n^me@n3.site.org", "n1:1"},
                    {"// mine\na /* big */ slots=2 // two\n/* b\nc # */ d\n# /*\ne", "a:2 d:1 e:1"},
                    {"rank 0=a slot=1:0-2\nrank 1 = b slot=0,1\nrank 2=a slot=3", "a:2 b:1"},
                    {"fe80::1 slots=2\nme@10.0.0.1:3", "fe80::1:2 me@10.0.0.1:3"},
                    {"a\nA.site.org\nb.x.org\nb.y.org\nc.org\nc", "a:2 b.x.org:1 b.y.org:1 c.org:2"}});
  CHECK(parse_host_file("a port=2222")[0].port == 2222);

  const HostFileSetting job{.allocation = [] { return std::vector<Host>{{"a", 8}, {"b", 8}, {"c", 4}}; }};
  check_host_files({{"+n2\n+n0 slots=2", "c:4 a:2"}, {"+e:1\na", "a:1 b:8"}, {"+E slots=2\n^b", "a:2 c:2"}}, job);
  check_refusals({{"+n3", "the job has 3 hosts"}, {"+e:3\nb", "line 1: '+e:3' asks for more"}, {"+x", "not a"}}, job);
  check_refusals({{"+n0", "hosts of a scheduler's job"}});
}

TEST_CASE("a user goes to ssh where mpiexec can pass it on, and what it cannot is named") {
  const auto settled = [](const char* text, Scheduler scheduler, const MpiLibrary& mpi) {
    std::vector<Host> hosts = parse_host_file(text);
    const auto warning = settle_logins(hosts, scheduler, mpi, "a");
    return text_of(hosts) + warning.value_or("");
  };
  CHECK(settled("me@a\nme@b", Scheduler::file, open_mpi5) == "a:1 me@b:1");
  CHECK(settled("me@a\nme@b port=2", Scheduler::lsf, mpich) == "a:1 b:1");
  CHECK(settled("me@b", Scheduler::file, open_mpi4) == Containing{"User me for b: ~/.ssh/config"});
  CHECK(settled("b port=2222", Scheduler::file, mpich) == Containing{"Port 2222 for b"});
  CHECK(error_of([&] { settled("fe80::1", Scheduler::file, mpich); }) == Containing{"give that host's name"});
}

TEST_CASE("localhost gets the name by which the other hosts know it") {
  check_host_files({{"localhost:2\nb", "me:2 b:1"},
                    {"b\n127.0.0.1\n::1\nme.site.org\nLOCALHOST", "b:1 me:4"},
                    {"localhost slots=2\n127.0.0.1", "localhost:3"},
                    {"^localhost\nme\nb", "b:1"},
                    {"localhost2\nb", "localhost2:1 b:1"}},
                   {.own_host = "me"});
}

TEST_CASE("no heading, column or alias becomes a host") {
  for (const char* line :
       {"Host,Slots", "host slots", "Total 4", "Nodes: 2", "Our cluster", "10.0.0.1 a", "n2 a100", "a 4", "\"a\",2",
        "a;b", "a:2 b:1", "a slots 4", "a slots=2 gpu", "a type= slots=2", "slots=2"}) {
    check_refusals({{concat("n1\r\n/* two\r\nlines */\r\n", line, " # why\r\nn3"),
                     concat("line 4: '", line, "' is not one host with its settings")}});
  }
  check_host_files({{"10-0-0-1 slots=8\n10-0-0-3\n28 slots=1", "10-0-0-1:8 10-0-0-3:1 28:1"},
                    {"server\nnode\nrank", "server:1 node:1 rank:1"}});
  check_refusals({{"2\na\nb", "line 1: '2' is a number"},
                  {"2026-01-31\na", "line 1: '2026-01-31' is a number"},
                  {"Hosts:\na", "line 1: '' is not a count"},
                  {"[nodes]\na", "line 1: 'nodes' is not a number or a rising range"},
                  {"a\n\"b\"", "line 2: '\"b\"' is not a host name"},
                  {"a slot=4", "line 1: it is unclear whether 'slot=4' counts the slots of a"},
                  {"a:2 slots=3", "line 1: 'a' has two counts"},
                  {"a slots=4 max_slots=2", "line 1: a has 4 slots, but at most 2"},
                  {"a\r\n\r\nb slots=-1\r\n", "line 3: '-1' is not a count"},
                  {"a slots=1,5", "'1,5' is not a count"},
                  {"a:2.5", "'2.5' is not a count"},
                  {"a slots=", "'' is not a count"},
                  {"a\n/* b\nc", "line 2: a /* is not closed"},
                  {"-oProxyCommand@a", "is not a user's name"},
                  {"a user=$(id)", "is not a user's name"},
                  {"me@-a", "'-a' is not a host name"},
                  {"::1\0x"s, "it is no text"},
                  {"a port=0", "is not a whole number from 1"}});
}

TEST_CASE("the limit on hosts covers the whole file") {
  check_refusals({{"a[1-2]\nb[1-1048575]", "line 2: the file has more than 1048576 hosts"},
                  {"a:1048576\na", "line 2: a has more than 1048576 slots"},
                  {std::string(300, 'a') + "[1-9]", "a name has more than 255"}});
}

}  // namespace test::launch
