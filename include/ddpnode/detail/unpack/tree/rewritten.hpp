// The files of a staged Python environment that using it rewrites. A change to one of them is no damage.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/path_text.hpp>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace ddpnode::detail {

/// The paths that a conda-unpack script lists, each on a line such as `('lib/libssl.so', '/old/prefix', 'binary'),`.
template <class = WhenUsed>
std::set<std::string, std::less<>> paths_in_conda_unpack(std::string_view script) {
  std::set<std::string, std::less<>> paths;
  const std::size_t list = script.find("\n_prefix_records = [");
  const std::size_t list_end = script.find("\n]", list);
  for (std::size_t line = script.find("\n(", list); line < list_end; line = script.find("\n(", line + 1)) {
    const std::string_view quoted = script.substr(line + 2);
    if (!quoted.empty()) paths.emplace(quoted.substr(1, quoted.find(quoted.front(), 1) - 1));
  }
  return paths;
}

/// Thread-safe. It reads nothing until it is asked, so an unchanged tree costs nothing.
template <class = WhenUsed>
class RewrittenFiles {
 public:
  explicit RewrittenFiles(fs::path tree) : tree_(std::move(tree)) {}

  [[nodiscard]] bool contains(std::string_view path) {
    // Python compiles a module again when its time differs, which only tars and folders pass on.
    if (path.ends_with(".pyc") && base_name(folder_of(path)) == "__pycache__") return true;
    return any_list_above(path, [](const Paths& list, std::string_view below) { return list.contains(below); });
  }

  /// Whether using an environment explains that `path` is new.
  [[nodiscard]] bool may_be_added(std::string_view path) {
    if (base_name(path) == "__pycache__" || base_name(folder_of(path)) == "__pycache__") return true;
    return any_list_above(path, [](const Paths& list, std::string_view) { return !list.empty(); });
  }

 private:
  using Paths = std::set<std::string, std::less<>>;

  template <class Test>
  bool any_list_above(std::string_view path, Test test) {
    const std::scoped_lock lock(mutex_);
    for (std::string_view folder = path; !folder.empty();) {
      folder = folder_of(folder);
      if (test(listed_in(folder), path.substr(folder.empty() ? 0 : folder.size() + 1))) return true;
    }
    return false;
  }

  /// By the conda-unpack of the environment at `folder`, if there is one. The script is itself checked like any file.
  const Paths& listed_in(std::string_view folder) {
    const auto [found, is_new] = lists_.try_emplace(std::string(folder));
    if (!is_new) return found->second;
    const fs::path script = tree_ / folder / "bin/conda-unpack";
    if (const auto status = status_of(script); status && S_ISREG(status->st_mode)) {
      found->second = paths_in_conda_unpack(read_file(script));
    }
    return found->second;
  }

  fs::path tree_;
  std::mutex mutex_;
  std::map<std::string, Paths> lists_;
};

}  // namespace ddpnode::detail
