#pragma once

#include <ddpnode/once.hpp>

#include "support/helpers.hpp"
#include "support/test_job.hpp"

namespace test {

/// A temporary folder that all ranks of one host know. Making and destroying it are collective.
class SharedFolder {
 public:
  SharedFolder() : path_(ddpnode::once_per_job(job(), [&] { return owner_.emplace().path().native(); })) {}
  SharedFolder(const SharedFolder&) = delete;
  SharedFolder& operator=(const SharedFolder&) = delete;
  ~SharedFolder() { job().barrier(); }

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  std::optional<TemporaryFolder> owner_;
  fs::path path_;
};

}  // namespace test
