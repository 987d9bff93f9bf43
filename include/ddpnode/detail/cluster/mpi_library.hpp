// Which MPI this program runs on, and the launchers that fit it.
#pragma once

#include <unistd.h>

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// Libraries that derive from MPICH share its mpiexec, Hydra, but may speak to more launchers. `none` is for a launch
/// of programs that use no MPI.
enum class MpiFamily : std::uint8_t { open_mpi, mpich, mpich_derived, cray, intel, none };

struct MpiLibrary {
  MpiFamily family = MpiFamily::open_mpi;
  int major = 0;
  std::string name{};       ///< such as "Open MPI 5.0.8"
  bool links_pmix = false;  ///< MPICH speaks PMIx only if it was built with it
  fs::path file{};

  [[nodiscard]] bool is_open_mpi() const { return family == MpiFamily::open_mpi; }
};

/// From the text of MPI_Get_library_version.
inline MpiLibrary identify_mpi(std::string_view version) {
  const std::string title = join_words(split_words(version.substr(0, version.find_first_of(",\n"))));
  const auto digit = std::min(title.find_first_of("0123456789"), title.size());
  const std::string number = title.substr(digit);
  const int major = parse_number<int>(number.substr(0, number.find('.'))).value_or(0);
  if (title.starts_with("Open MPI")) return {MpiFamily::open_mpi, major, "Open MPI " + number};
  if (title.starts_with("MPICH")) return {MpiFamily::mpich, major, "MPICH " + number};
  if (title.starts_with("Intel")) return {MpiFamily::intel, major, "Intel MPI " + number.substr(0, number.find(' '))};
  if (title.find("Spectrum MPI") != std::string::npos) return {MpiFamily::open_mpi, 4, title};
  return {title.find("CRAY MPICH") != std::string::npos ? MpiFamily::cray : MpiFamily::mpich_derived, major, title};
}

/// The loaded shared library whose file name matches (see matches_any), or an empty path.
inline fs::path loaded_library(std::string_view patterns) {
  for (const std::string& line : split_words(read_if_possible("/proc/self/maps"), "\n")) {
    const fs::path file = line.substr(std::min(line.find('/'), line.size()));
    if (matches_any(file.filename().native(), patterns)) return file;
  }
  return {};
}

/// The first of `folders` that has a program called `name`, joined with it.
inline std::optional<std::string> find_program(const std::string& name, const Words& folders) {
  for (const fs::path folder : folders) {
    if (::access((folder / name).c_str(), X_OK) == 0) return fs::absolute(folder / name).lexically_normal().native();
  }
  return std::nullopt;
}

inline Words search_path(const Environment& env) { return split_words(lookup(env, "PATH").value_or(""), ":"); }

/// DDPNODE_MPIEXEC, else the mpiexec that was installed with the library: the first on PATH may be another MPI's.
inline std::string find_mpiexec(const MpiLibrary& mpi, const Environment& env) {
  if (const auto chosen = lookup_path(env, "DDPNODE_MPIEXEC")) return *chosen;
  const Words names = mpi.is_open_mpi() ? Words{"mpiexec.openmpi", "mpiexec"} : Words{"mpiexec.hydra", "mpiexec"};
  Words folders;
  fs::path prefix = mpi.file.lexically_normal().parent_path().parent_path();
  for (int level = 0; level < 2 && !prefix.empty(); ++level, prefix = prefix.parent_path()) {
    folders.push_back(prefix / "bin");
  }
  add_words(folders, search_path(env));
  for (const std::string& folder : folders) {
    for (const std::string& name : names) {
      std::error_code ignored;  // Open MPI finds its daemon from this path, so /bin must become /usr/bin
      if (find_program(name, {folder})) return fs::weakly_canonical(folder, ignored) / name;
    }
  }
  return "mpiexec";
}

/// The values of `srun --mpi` with which the library can start, best first. Intel MPI speaks to Slurm only through the
/// library that I_MPI_PMI_LIBRARY names.
inline Words fitting_pmi_types(const MpiLibrary& mpi, const Environment& env) {
  if (mpi.family == MpiFamily::none) return {"none"};
  if (mpi.family == MpiFamily::intel) {
    const std::string library = fs::path(lookup(env, "I_MPI_PMI_LIBRARY").value_or("")).filename();
    if (library.starts_with("libpmix")) return {"pmix"};
    return library.empty() ? Words() : Words{"pmi2"};
  }
  if (mpi.is_open_mpi() || mpi.links_pmix) return {"pmix"};
  return mpi.family == MpiFamily::cray ? Words{"cray_shasta", "pmi2"} : Words{"pmi2"};
}

}  // namespace ddpnode::detail
