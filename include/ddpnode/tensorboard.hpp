// Curves for TensorBoard. For a Trainer, see log_to_tensorboard in callbacks.hpp.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/job.hpp>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

namespace ddpnode {

/// Writes a new event file into a folder, from a thread of rank 0, so a file system that hangs holds nobody up. On
/// other ranks it does nothing. No call is collective or throws: a failure to write is a warning at the end.
/// Thread-safe, and copies share the file. The last copy waits up to five seconds for it.
class TensorBoard {
 public:
  /// Creates the folder. With an empty path, nothing is written.
  TensorBoard(const Job& job, const std::filesystem::path& directory);

  /// Says where this run begins, 0 for a first run: TensorBoard then hides what earlier runs in the folder wrote about
  /// later steps. Call it in every run, before add().
  void resume_at(std::int64_t step) const;

  /// Adds a point to the curve of each name. A name such as "train/loss" puts its curve in the group "train".
  void add(std::int64_t step, const std::map<std::string, double>& scalars) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/report/tensorboard_impl.hpp>
#endif
