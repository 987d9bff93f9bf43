// Settings without which an MPI does not start reliably.
#pragma once

#include <ddpnode/launch/mpi_library.hpp>
#include <string>

namespace ddpnode::detail {

/// Whether the user or the site has given Open MPI's `parameter` a value, in a variable or in one of its usual files.
inline bool open_mpi_has_setting(const MpiLibrary& mpi, const Environment& env, const std::string& parameter) {
  const auto names_it = [&](std::string_view name) { return name.ends_with(parameter); };  // also its long name
  const auto is_variable = [&](const auto& one) { return one.first.starts_with("OMPI_MCA_") && names_it(one.first); };
  if (std::ranges::any_of(env, is_variable)) return true;
  for (const fs::path& file : {fs::path(lookup(env, "HOME").value_or("/")) / ".openmpi/mca-params.conf",
                               mpi.file.parent_path() / "../etc/openmpi-mca-params.conf"}) {
    for (const std::string& line : split_words(read_if_possible(file), "\n")) {
      const Words words = split_words(line, " \t=");
      if (!words.empty() && !words[0].starts_with('#') && names_it(words[0])) return true;
    }
  }
  return false;
}

/// The variables to add for ranks that `srun --mpi=pmix` starts. It reads files that may be on a shared file system.
///
/// There, some ranks of Open MPI 5 can leave MPI_Init while others still wait in it for the exchange of addresses.
/// Those have not set up MPI_COMM_WORLD yet, and the first message kills them. With the exchange in the background,
/// they set it up before they wait.
inline Environment settings_for_srun_pmix(const MpiLibrary& mpi, const Environment& env) {
  const std::string parameter = "pmix_base_async_modex";
  if (!mpi.is_open_mpi() || mpi.major < 5 || open_mpi_has_setting(mpi, env, parameter)) return {};
  return {{"OMPI_MCA_" + parameter, "1"}};
}

}  // namespace ddpnode::detail
