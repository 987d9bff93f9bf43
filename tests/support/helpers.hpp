#pragma once

#include <doctest/doctest.h>

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <string>
#include <string_view>

namespace test {

namespace fs = std::filesystem;

/// The text of the ddpnode::Error that `work` throws, or "no error".
template <class Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const ddpnode::Error& error) {
    return error.what();
  }
  return "no error";
}

/// CHECK(text == Containing{"part"}) shows both sides when it fails.
struct Containing {
  std::string part;
  friend bool operator==(const std::string& text, const Containing& wanted) {
    return text.find(wanted.part) != std::string::npos;
  }
  friend std::ostream& operator<<(std::ostream& out, const Containing& wanted) {
    return out << "..." << wanted.part << "...";
  }
};

/// A new folder that is removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() : TemporaryFolder(fs::temp_directory_path()) {}
  explicit TemporaryFolder(const fs::path& parent)
      : path_(parent / ("ddpnode-test-" + ddpnode::detail::random_token())) {
    fs::create_directory(path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

}  // namespace test
