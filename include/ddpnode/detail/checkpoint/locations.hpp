// Where a job's checkpoints go: one or two directories, and each node's scratch.
#pragma once

#include <ddpnode/detail/checkpoint/arrival_note.hpp>
#include <ddpnode/detail/checkpoint/job_marker.hpp>
#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/group/values.hpp>

namespace ddpnode::detail {

/// A directory that this job has taken.
struct OpenDirectory {
  fs::path path{};
  std::shared_ptr<JobMarker> marker{};
  std::string series{};
  bool is_new = false;
  bool has_checkpoints = false;
  std::int64_t last_arrival = 0;
};

inline void clean_up(const fs::path& folder, const LogSink& log, Activity& activity) {
  for (const std::string& problem : remove_unfinished(folder, true, activity))
    log.write(LogLevel::warning, problem + ". A killed job left it, and the next job will try again");
}

/// The series is the name of an empty file, made with the directory. When a user removes the directory to start
/// afresh, it tells the new one from the old one, whose checkpoints may still lie on scratch.
inline OpenDirectory open_directory(const fs::path& path, const LogSink& log, Activity& activity) {
  constexpr std::string_view mark = "series-";
  OpenDirectory directory{watched::real_path(activity, path)};
  watched::make_folders(activity, directory.path);
  directory.marker = std::make_shared<JobMarker>(directory.path, activity);
  clean_up(directory.path, log, activity);
  for (const std::string& name : watched::list_if_exists(activity, directory.path)) {
    if (is_checkpoint_name(name)) directory.has_checkpoints = true;
    if (name == arrival_note_name) directory.last_arrival = last_arrival(directory.path, activity);
    if (name.starts_with(mark) && is_hex_number(name.substr(mark.size()))) directory.series = name;
  }
  directory.is_new = directory.series.empty();
  if (directory.is_new) {
    directory.series = concat(mark, random_token());
    const fs::path file = directory.path / directory.series;
    activity.step("open", file.native(), [&] { File(file, O_WRONLY | O_CREAT).close(); });
  }
  return directory;
}

/// As one rank knows them. The directories stay taken, and scratch in use, for as long as this exists.
struct CheckpointLocations {
  CheckpointLocations() = default;

  /// Collective. Rank 0's directories count. One that cannot be opened is an error, unless the other can.
  CheckpointLocations(const Call& call, const std::vector<fs::path>& given, const fs::path& scratch_option) {
    call.together([&] {
      if (call.rank() == 0) open_directories(call, given);
    });
    nlohmann::json::from_msgpack(call.broadcast(encode_value(*this))).get_to(*this);
    open_scratch(call, scratch_option);
    // This is also a barrier: nodes may share a disk, and must be done cleaning it.
    call.together([&] {
      if (call.topology().is_node_master() && call.rank() != 0) require_shared(call);
    });
  }

  std::vector<fs::path> directories;
  std::string series;                            ///< of the first directory; empty if that could not be opened
  bool is_new = false;                           ///< the first directory
  std::int64_t last_arrival = 0;                 ///< in the first directory
  std::map<std::string, std::string> series_of;  ///< each directory that could be opened
  CheckpointScratch scratch;
  std::vector<std::shared_ptr<JobMarker>> markers;  ///< on rank 0 only
  bool had_checkpoints = false;                     ///< on rank 0 only

  // What rank 0 tells the others.
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(CheckpointLocations, directories, series, is_new, last_arrival, series_of)

 private:
  void open_directories(const Call& call, const std::vector<fs::path>& given) {
    std::vector<std::string> problems;
    for (const fs::path& path : given) {
      try {
        add_directory(call, fs::absolute(path));
      } catch (const DirectoryInUse&) {
        throw;
      } catch (const Error& error) {  // it may yet come back, so it still gets each checkpoint
        const fs::path normal = fs::absolute(path).lexically_normal();
        directories.push_back(normal.has_filename() ? normal : normal.parent_path());
        problems.push_back(concat("cannot use ", path, " for checkpoints: ", error.what()));
      }
    }
    if (problems.size() == given.size()) fail(problems.front());
    for (const std::string& problem : problems) call.log().write(LogLevel::warning, problem);
  }

  void add_directory(const Call& call, const fs::path& path) {
    const ReadRetries retries(call.log(), call.timeout());
    const OpenDirectory opened =
        call.run_io([path, retries, earlier = directories, log = call.log()](Activity& activity) {
          if (!earlier.empty() && watched::real_path(activity, path) == earlier.front())
            throw DirectoryInUse("the second checkpoint directory is the first");
          return retries.run(activity, [&] { return open_directory(path, log, activity); });
        });
    if (directories.empty()) {
      series = opened.series;
      is_new = opened.is_new;
      last_arrival = opened.last_arrival;
    }
    directories.push_back(opened.path);
    series_of[opened.path] = opened.series;
    markers.push_back(opened.marker);
    had_checkpoints = had_checkpoints || opened.has_checkpoints;
  }

  /// Every node writes to the directories, so they must be the same folders on all.
  void require_shared(const Call& call) const {
    call.run_io([all = series_of, retries = ReadRetries(call.log(), call.timeout())](Activity& activity) {
      for (const auto& one : all) {
        const Words names = retries.run(activity, [&] { return watched::list_if_exists(activity, one.first); });
        if (std::ranges::count(names, one.second) > 0) continue;
        fail(one.first, " is not the folder that rank 0 has under that name. Checkpoints need a folder on a file ",
             "system that all nodes share");
      }
    });
  }

  void open_scratch(const Call& call, const fs::path& option) {
    try {
      scratch = call.run_io([option, targets = directories, log = call.log(),
                             cleans = call.topology().is_node_master()](Activity& activity) {
        CheckpointScratch opened(option, targets, activity);
        if (!cleans) return opened;
        try {
          for (const fs::path& folder : opened.folders(activity)) clean_up(folder, log, activity);
        } catch (const SystemError& error) {  // that costs only space, and resume() must still look there
          log.write(LogLevel::warning, error.what());
        }
        return opened;
      });
    } catch (const Error& error) {
      call.log().write(LogLevel::warning, concat("checkpoints cannot use this node's scratch: ", error.what()));
      scratch = CheckpointScratch(error.what());
    }
  }
};

}  // namespace ddpnode::detail
