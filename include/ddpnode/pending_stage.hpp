// The result of stage_in_background().
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/staged_data.hpp>
#include <functional>
#include <string>
#include <string_view>

namespace ddpnode {

/// A tree that may still be on its way to this node. Cheap to copy.
class PendingStage {
 public:
  /// For the library's own use.
  PendingStage(FileList files, std::function<std::string(std::string_view)> read, std::function<StagedData()> wait)
      : files_(std::move(files)), read_(std::move(read)), wait_(std::move(wait)) {}

  /// What StagedData::files() will be.
  [[nodiscard]] FileList files() const { return files_; }

  /// The bytes of one of those: from scratch if they have come and are sound, else from the source. For any thread, at
  /// any time until the Job ends, even if staging has failed. Not collective; throws Error.
  [[nodiscard]] std::string read(std::string_view name) const { return read_(name); }

  /// Waits for the whole tree, and repairs any damage that read() has found. Collective; if staging has failed, it
  /// throws the same CollectiveError on all ranks.
  StagedData wait() const { return wait_(); }  // NOLINT(modernize-use-nodiscard): it is also called only to wait

 private:
  FileList files_;
  std::function<std::string(std::string_view)> read_;
  std::function<StagedData()> wait_;
};

}  // namespace ddpnode
