// Calls on a file system that may hang, as ddpnode/_core.pyi declares them.
#pragma once

#include <ddpnode/detail/group/secret.hpp>
#include <ddpnode/detail/scratch/job_folder.hpp>

#include "boundary.hpp"

namespace ddpnode::detail {

/// run_watched() under the default time-out. Ctrl-C abandons it too.
template <class Work>
auto watched_call(Work work) {
  return interruptibly([&](const Interruption& interruption) {
    return run_watched(Records::log(), stall_timeout_or_default(std::nullopt), work,
                       [&](const Activity&) { interruption.check(); });
  });
}

inline void bind_files(nb::module_& module) {
  const auto status = [](const fs::path& path) {
    return watched_call(
        [path](Activity& own) { return own.step("stat", path.native(), [&] { return status_of(path); }); });
  };
  module.def("exists", [status](const fs::path& path) { return status(path).has_value(); });
  module.def("is_folder", [status](const fs::path& path) { return is_folder(status(path)); });
  module.def("list_if_exists", [](const fs::path& folder) {
    return paths_to_python(watched_call([folder](Activity& own) { return watched::list_if_exists(own, folder); }));
  });
  module.def("remove_file", [](const fs::path& path) {
    watched_call([path](Activity& own) { own.step("unlink", path.native(), [&] { remove_file(path); }); });
  });

  module.def("job_secret", [](const fs::path& home) {
    const JobSecret secret = watched_call([home](Activity& own) { return job_secret(home, own); });
    return std::pair(path_to_python(secret.origin), bytes_to_python(secret.key));
  });

  module.def("make_job_folder", [](const std::string& name) {
    return interruptibly([&](const Interruption&) {
      return make_job_folder(Records::log(), stall_timeout_or_default(std::nullopt), {}, name);
    });
  });
  module.def("remove_job_folder_if_empty", [](const fs::path& folder) {
    interruptibly([&](const Interruption&) {
      remove_job_folder_if_empty(Records::log(), stall_timeout_or_default(std::nullopt), folder);
    });
  });
}

}  // namespace ddpnode::detail
