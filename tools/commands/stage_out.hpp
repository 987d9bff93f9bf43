#pragma once

#include <ddpnode/stage_out.hpp>
#include <memory>
#include <string>

#include "command.hpp"

namespace ddpnode::command {

inline void add_stage_out(Program& program) {
  struct Arguments {
    std::string local;
    std::string destination;
    StageOutOptions options;
  };
  const auto given = std::make_shared<Arguments>();
  CLI::App& command =
      program.add("stage-out", "Publish a file or folder on the shared file system, whole or not at all",
                  "srun ddpnode stage-out /tmp/model.pt '/lustre/run7/model-{rank}.pt'", [given] {
                    print(stage_out(given->local, given->destination, given->options).native());
                    return 0;
                  });
  command.add_option("LOCAL", given->local, "The file or folder to send; it is only read")->required();
  command
      .add_option("DEST", given->destination,
                  "Its new name. A file sent to a folder goes inside it. {rank} and {host} expand")
      ->required();
  command.add_flag("--replace", given->options.replace,
                   "Let a folder that has files take the place of DEST and all that it holds");
  add_stall_timeout(command, given->options.stall_timeout);
}

}  // namespace ddpnode::command
