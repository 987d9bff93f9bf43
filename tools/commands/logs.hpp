#pragma once

#include <ddpnode/launch/allocation.hpp>
#include <ddpnode/launch/log_merge.hpp>
#include <memory>
#include <set>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

inline std::vector<std::string> read_logs(const std::vector<std::string>& paths) {
  using namespace detail;
  std::vector<std::string> logs;
  for (const std::string& path : paths) {
    if (path == "-" || !fs::is_directory(path)) {
      logs.push_back(read_stream(path == "-" ? File(::dup(STDIN_FILENO), "standard input") : File(path, O_RDONLY)));
      continue;
    }
    std::set<fs::path> files;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (entry.path().extension() == ".log") files.insert(entry.path());
    }
    if (files.empty()) fail("the folder ", path, " has no .log file");
    for (const fs::path& file : files) logs.push_back(read_file(file));
  }
  return logs;
}

inline void print_merged(const std::vector<std::string>& logs) {
  const detail::File output(::dup(STDOUT_FILENO), "standard output");
  std::string block;
  for (const std::string_view line : detail::merge_logs(logs)) {
    block.append(line) += '\n';
    if (block.size() > 1U << 16U) output.write(std::exchange(block, {}));
  }
  output.write(block);
}

inline void add_logs(Program& program) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  CLI::App& command =
      program.add("logs", "Merge rank logs in time order", "ddpnode logs logs/rank-*.log | less", [paths] {
        print_merged(read_logs(*paths));
        return 0;
      });
  command.add_option("FILE", *paths, "A log, a folder of .log files, or - for standard input")->required();
}

}  // namespace ddpnode::command
