// One rank's hold on the places where a job's checkpoints go. Needs no LibTorch.
#pragma once

#include <ddpnode/comm/agreement.hpp>
#include <ddpnode/comm/values.hpp>
#include <ddpnode/train/checkpoint_store.hpp>
#include <ddpnode/train/lease.hpp>

namespace ddpnode::detail {

/// A directory that this job has taken.
struct OpenDirectory {
  fs::path path{};
  std::shared_ptr<Lease> lease{};
  std::string series{};
  bool is_new = false;
  bool has_checkpoints = false;
};

/// The series is the name of an empty file, made with the directory. When a user removes the directory to start
/// afresh, it tells the new one from the old one, whose checkpoints may still lie on scratch.
inline OpenDirectory open_directory(const fs::path& path, Activity& activity) {
  constexpr std::string_view mark = "series-";
  OpenDirectory directory{real_path(activity, path)};
  create_folders(activity, directory.path);
  directory.lease = std::make_shared<Lease>(directory.path, activity);
  remove_unfinished(directory.path, true, activity);
  for (const std::string& name : names_if_any(activity, directory.path)) {
    if (is_checkpoint_name(name)) directory.has_checkpoints = true;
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

class CheckpointSite {
 public:
  /// Collective. Rank 0's directories count. One that cannot be opened is an error, unless the other can.
  CheckpointSite(const Call& call, const std::vector<fs::path>& directories, Retention retention)
      : settings_{.retention = retention, .stall_timeout = call.timeout(), .log = call.context().log} {
    Context& context = call.context();
    std::vector<std::string> shared;
    together(call, [&] {
      if (context.topology.is_global_master()) shared = open_all(call, directories);
    });
    using Findings = std::pair<std::vector<std::string>, bool>;
    std::tie(shared, is_new_) =
        decode_value<Findings>(broadcast_bytes(call, context.world, encode_value(Findings(shared, is_new_)), 0));
    series_ = shared.front();
    settings_.directories.assign(shared.begin() + 1, shared.end());
    settings_.prunes = context.topology.is_global_master();
    if (context.topology.is_node_master()) open_scratch(call);
    agree(call);  // nodes may share a disk, and must be done cleaning it
    if (context.topology.is_global_master()) store();
  }

  [[nodiscard]] const StoreSettings& settings() const { return settings_; }
  [[nodiscard]] const std::string& series() const { return series_; }
  [[nodiscard]] bool is_new() const { return is_new_; }
  [[nodiscard]] bool had_checkpoints() const { return had_checkpoints_; }

  /// Rank 0 has one from the start; another rank only if it drains what an earlier job left on its node.
  CheckpointStore& store() { return store_ ? *store_ : store_.emplace(settings_); }

  /// A folder on this node's scratch that goes once this job has a checkpoint in its directory, unless a user has
  /// renamed it.
  void remove_when_safe(fs::path folder) {
    if (is_checkpoint_name(folder.filename().native())) stale_.push_back(std::move(folder));
  }
  void remove_stale() {
    if (stale_.empty()) return;
    store().change(
        [&](Conveyor& conveyor) { conveyor.garbage.insert(conveyor.garbage.end(), stale_.begin(), stale_.end()); });
    stale_.clear();
    store().drain([] {});
  }

  /// Throws if a job that began before this one turns out to be alive. The earlier job warns and stops pruning.
  void check_for_rivals() {
    for (const auto& lease : leases_) {
      const auto rival = lease->rival();
      if (!rival) continue;
      store().change([](Conveyor& conveyor) { conveyor.may_prune = false; });
      if (rival->came_first) fail(rival->complaint);
      if (!std::exchange(has_rival_, true)) settings_.log.write(LogLevel::warning, rival->complaint);
      return;
    }
    if (std::exchange(has_rival_, false)) store().change([](Conveyor& conveyor) { conveyor.may_prune = true; });
  }

  /// CheckpointStore::drain(), which watches for stalls itself, so other ranks are told to be patient.
  void drain(Context& context) {
    if (store_) store_->drain([&] { keep_peers_waiting(context); });
  }

  static void keep_peers_waiting(Context& context) {
    context.monitor.advance();
    if (context.heartbeat || context.broken || context.ended || !mpi_is_running()) return;
    context.monitor.pump();
  }

  /// Drains, unless a failure to has been reported, and lets go of the directories. Returns what went wrong.
  std::optional<std::string> close() {
    std::optional<std::string> failure;
    if (store_ && owes_drain) failure = failure_of([&] { store_->drain([] {}); });
    store_.reset();
    leases_.clear();
    settings_.scratch = CheckpointScratch();
    return failure;
  }

  bool owes_drain = false;

 private:
  /// The series, then the directories' real paths.
  std::vector<std::string> open_all(const Call& call, const std::vector<fs::path>& directories) {
    std::vector<std::string> result(1);
    std::vector<std::string> problems;
    for (const fs::path& given : directories) {
      result.push_back(fs::absolute(given).lexically_normal());
      if (result.back().size() > 1 && result.back().ends_with('/')) result.back().pop_back();
      try {
        const OpenDirectory directory =
            call.run_io([path = fs::absolute(given), first = result[1], second = result.size() > 2,
                         retries = ReadRetries(settings_.log, call.timeout())](Activity& activity) {
              if (second && real_path(activity, path) == first)
                throw DirectoryInUse("the second checkpoint directory is the first");
              return retries.run(activity, [&] { return open_directory(path, activity); });
            });
        if (result.size() == 2) {
          result.front() = directory.series;
          is_new_ = directory.is_new;
        }
        result.back() = directory.path;
        leases_.push_back(directory.lease);
        had_checkpoints_ = had_checkpoints_ || directory.has_checkpoints;
      } catch (const DirectoryInUse&) {
        throw;
      } catch (const Error& error) {
        problems.push_back(concat("cannot use ", given, " for checkpoints: ", error.what()));
      }
    }
    if (problems.size() == directories.size()) fail(problems.front());
    for (const std::string& problem : problems) settings_.log.write(LogLevel::warning, problem);
    return result;
  }

  void open_scratch(const Call& call) {
    try {
      settings_.scratch =
          call.run_io([option = call.context().options.scratch, settings = settings_](Activity& activity) {
            const CheckpointScratch scratch(option, settings.directories, activity);
            try {
              for (const fs::path& folder : scratch.folders(activity)) remove_unfinished(folder, true, activity);
            } catch (const SystemError& error) {  // that costs only space, and resume() must still look there
              settings.log.write(LogLevel::warning, error.what());
            }
            return scratch;
          });
    } catch (const Error& error) {
      settings_.log.write(LogLevel::warning, concat("checkpoints cannot use this node's scratch: ", error.what()));
      settings_.scratch = CheckpointScratch(error.what());
    }
  }

  StoreSettings settings_;
  std::string series_;
  bool is_new_ = false;
  bool had_checkpoints_ = false;
  bool has_rival_ = false;
  std::vector<fs::path> stale_;
  std::vector<std::shared_ptr<Lease>> leases_;
  std::optional<CheckpointStore> store_;
};

}  // namespace ddpnode::detail
