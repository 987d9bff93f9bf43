#pragma once

#include <ddpnode/pack.hpp>
#include <memory>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

inline void add_pack(Program& program) {
  struct Arguments {
    std::string folder;
    std::string archive;
    PackOptions options;
  };
  const auto given = std::make_shared<Arguments>();
  CLI::App& command = program.add("pack", "Write a folder to a .tar.zst that stages in parallel and that tar reads",
                                  "ddpnode pack /lustre/photos /lustre/photos.tar.zst", [given] {
                                    pack(given->folder, given->archive, given->options);
                                    print(given->archive);
                                    return 0;
                                  });
  command.add_option("FOLDER", given->folder, "The folder whose contents are packed")->required();
  command.add_option("OUT", given->archive, "The archive, NAME.tar.zst")->required();
  command.add_option("--level", given->options.level, "zstd's level (default: 3)")->check(CLI::Range(1, 19));
  add_stall_timeout(command, given->options.stall_timeout);
}

}  // namespace ddpnode::command
