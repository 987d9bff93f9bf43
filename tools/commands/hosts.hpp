#pragma once

#include <ddpnode/launch/allocation.hpp>
#include <memory>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

struct HostsArguments {
  std::optional<std::string> host_file;
  bool slots = false;
  bool json = false;
};

inline void print_hosts(const HostsArguments& arguments) {
  using namespace detail;
  const std::vector<Host> hosts =
      arguments.host_file ? read_host_file(*arguments.host_file) : read_allocation(current_environment()).hosts;
  Words words;
  auto rows = nlohmann::ordered_json::array();
  for (const Host& host : hosts) {
    words.push_back(arguments.slots ? concat(host.name, ':', host.slots) : host.name);
    rows.push_back(arguments.slots ? nlohmann::ordered_json{{"hostname", host.name}, {"slots", host.slots}}
                                   : nlohmann::ordered_json(host.name));
  }
  arguments.json ? print_json(rows) : print(join_words(words));
}

inline void add_hosts(Program& program) {
  const auto arguments = std::make_shared<HostsArguments>();
  CLI::App& command = program.add("hosts", "Print the allocation's hosts, each once, on one line",
                                  "blaunch -z \"$(ddpnode hosts)\" nvidia-smi", [arguments] {
                                    print_hosts(*arguments);
                                    return 0;
                                  });
  command.add_option("--hostfile", arguments->host_file, "Read this file instead of asking the scheduler")
      ->type_name("FILE");
  command.add_flag("--slots", arguments->slots, "Add each host's tasks or slots, as HOST:COUNT");
  command.add_flag("--json", arguments->json, "Print a JSON array");
}

}  // namespace ddpnode::command
