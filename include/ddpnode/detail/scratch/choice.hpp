// Which folder of a node is its scratch. Pure functions.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/base/system.hpp>
#include <filesystem>
#include <string>
#include <vector>

namespace ddpnode::detail {

enum class Medium : std::uint8_t { disk, memory, network };

/// A folder that could be scratch, and what looking at it found.
struct ScratchPlace {
  std::filesystem::path path{};
  std::string origin{};         ///< what named it, such as "TMPDIR"
  bool forced = false;          ///< the user named it, so it is used whatever it is
  bool lsf_may_delete = false;  ///< LSF deletes a TMPDIR that it made for a task when that task ends

  std::string problem{};  ///< why it cannot be used, if it cannot
  std::string file_system{};
  Medium medium = Medium::disk;
  std::uint64_t free_bytes = 0;
  bool memory_limited = false;  ///< free_bytes is what the job's memory limit leaves
};

/// The places to look at, best first.
inline std::vector<ScratchPlace> scratch_candidates(const std::filesystem::path& option, const Environment& env) {
  if (!option.empty()) return {{option, "the scratch option", true}};
  if (const auto path = lookup_path(env, "DDPNODE_SCRATCH")) return {{*path, "DDPNODE_SCRATCH", true}};

  std::vector<ScratchPlace> places;
  const auto add = [&](const char* variable, const std::string& prefix = "", bool lsf_may_delete = false) {
    if (const auto value = lookup_path(env, variable)) {
      places.push_back({prefix + *value, prefix.empty() ? variable : "a site convention", false, lsf_may_delete});
    }
  };
  add("SLURM_TMPDIR");
  add("LOCAL_SCRATCH");
  add("PBS_JOBFS");
  add("SLURM_JOB_ID", "/lscratch/");
  add("USER", "/mnt/bb/");
  add("SLURM_JOB_ID", "/scratch/");
  add("__LSF_JOB_TMPDIR__", "", true);
  add("TMPDIR", "", lookup(env, "LSB_JOBID").has_value());
  places.push_back({"/tmp", "the default"});
  return places;
}

inline std::string describe(const ScratchPlace& place) {
  const std::string name = concat(place.path, " (from ", place.origin, ") ");
  if (!place.problem.empty()) return name + place.problem;
  if (place.medium == Medium::network && !place.forced) {
    return concat(name, "is on a network file system, ", place.file_system);
  }
  return concat(name, "has ", human_bytes(place.free_bytes), " free",
                place.memory_limited ? " within the job's memory limit, which files in memory count against" : "");
}

inline bool is_usable(const ScratchPlace& place) {
  return place.problem.empty() && (place.forced || place.medium != Medium::network);
}

/// The first local place with room for `needed` bytes, a disk before memory. Throws, listing all, if none has.
inline ScratchPlace choose_scratch(const std::vector<ScratchPlace>& places, std::uint64_t needed) {
  const auto drawback = [](const ScratchPlace& place) {
    return (place.lsf_may_delete ? 2 : 0) + (place.medium == Medium::memory ? 1 : 0);
  };
  std::string findings;
  for (const int accepted : {0, 1, 2, 3}) {
    for (const ScratchPlace& place : places) {
      if (drawback(place) != accepted) continue;
      if (is_usable(place) && place.free_bytes >= needed) return place;
      findings += concat(findings.empty() ? "" : "; ", describe(place));
    }
  }
  const char* const advice = "another folder with DDPNODE_SCRATCH, or ask the scheduler for more local space";
  if (std::none_of(places.begin(), places.end(), is_usable))
    fail("no usable scratch folder: ", findings, ". Name ", advice);
  fail("no space on scratch for ", human_bytes(needed), ": ", findings,
       ". See what is there with `ddpnode cache list`, name ", advice);
}

}  // namespace ddpnode::detail
