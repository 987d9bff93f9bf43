// What `ddpnode cache` does with the checkpoints on scratch.
#pragma once

#include <ddpnode/storage/crew.hpp>
#include <ddpnode/storage/source.hpp>
#include <ddpnode/train/checkpoint_care.hpp>
#include <string>
#include <vector>

#include "command.hpp"

namespace ddpnode::command {

class CheckpointCare {
 public:
  /// `patience` is the stall time-out for the checkpoint directories.
  CheckpointCare(const detail::Crew& crew, const std::filesystem::path& scratch, Seconds patience)
      : crew_(crew),
        patience_(patience),
        all_(crew.run_io(detail::reading(crew.log(), crew.timeout(), [scratch](detail::CheckpointReader& reader) {
          return detail::find_scratch_checkpoints(scratch, reader);
        }))) {}

  /// Keeps those that `names` stand for: each is a checkpoint directory, or a checkpoint's folder on scratch. Returns
  /// the other names. One that `is_source(path)` is not looked up, so that its file system may hang.
  template <class IsSource>
  std::vector<std::string> select(const std::vector<std::string>& names, IsSource is_source) {
    using namespace detail;
    std::set<fs::path> chosen;
    const auto choose = [&](const fs::path& path) {
      bool any = false;
      for (ScratchCheckpoints& held : all_) {
        if (held.directories.empty() && held.is_for(path)) held.directories = {path};
        for (const ScratchCheckpoint& one : held.checkpoints) {
          if (!held.is_for(path) && one.found.folder != path) continue;
          chosen.insert(one.found.folder);
          any = true;
        }
      }
      return any;
    };
    std::vector<std::string> others;
    for (const std::string& name : names) {
      fs::path path = source_path(name);
      if (!all_.empty() && !is_source(path) && !choose(path)) {
        warn_of(failure_of(
            [&] { path = ask([path](CheckpointReader& reader) { return real_path(reader.activity(), path); }); }));
      }
      if (!choose(path) || is_source(path)) others.push_back(name);
    }
    for (ScratchCheckpoints& held : all_) {
      std::erase_if(held.checkpoints, [&](const ScratchCheckpoint& one) { return !chosen.contains(one.found.folder); });
    }
    std::erase_if(all_, [](const ScratchCheckpoints& held) { return held.checkpoints.empty(); });
    return others;
  }

  /// Prints a line for each, or adds it to `rows`.
  void list(nlohmann::ordered_json* rows) const {
    using namespace detail;
    for (const ScratchCheckpoints& found : all_) {
      const Findings findings = examine(found, Copies::by_manifest);
      const std::string source = found.directories.empty() ? "" : found.directories.front().native();
      for (const ScratchCheckpoint& one : findings.held.checkpoints) {
        if (rows == nullptr) {
          print_row(one, concat(source, '\t', counted(one.found.files.size(), "file"), '\t',
                                human_bytes(one.found.bytes), "\tcheckpoint, ", findings.describe(one)));
          continue;
        }
        rows->push_back(
            {{"hostname", crew_.log().host()},
             {"path", one.found.folder.native()},
             {"source", source},
             {"files", one.found.files.size()},
             {"bytes", one.found.bytes},
             {"in_use", findings.held.in_use},
             {"idle_seconds", one.age.count()},
             {"kind", "checkpoint"},
             {"step", one.found.summary.step},
             {"copy", one.copy.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(one.copy.native())}});
      }
    }
  }

  /// Removes those that no job uses, and that have a whole copy unless the user is ready to `discard` them.
  void clean(bool discard) const {
    using namespace detail;
    for (const ScratchCheckpoints& found : all_) {
      const Findings findings = examine(found, discard ? Copies::ignored : Copies::by_checksums);
      for (const ScratchCheckpoint& one : findings.held.checkpoints) {
        if (findings.held.in_use || findings.may_be_in_use) {
          print_row(one, "kept: " + findings.describe(one));
        } else if (one.copy.empty() && !discard) {
          print_row(one, concat("kept: ", findings.describe(one), ". --discard-checkpoints removes it"));
        } else {
          const bool removed = crew_.run_io([found, folder = one.found.folder](Activity& activity) {
            return remove_from_scratch(found, folder, activity);
          });
          print_row(one, removed ? "removed" : "kept: in use");
        }
      }
    }
  }

 private:
  enum class Copies : std::uint8_t { ignored, by_manifest, by_checksums };

  struct Findings {
    detail::ScratchCheckpoints held;
    bool may_be_in_use = false;  ///< the directory would tell, but cannot be read

    [[nodiscard]] std::string describe(const detail::ScratchCheckpoint& one) const {
      if (held.in_use) return "in use";
      if (may_be_in_use) return "perhaps in use, as its directory cannot be read";
      if (!one.copy.empty()) return "also in " + one.copy.native();
      if (held.directories.empty()) return "perhaps the only copy: name its checkpoint directory to find out";
      return one.may_have_copy ? "perhaps the only copy, as its directory cannot be read" : "the only copy";
    }
  };

  /// Runs `work(CheckpointReader&)` on a file system that may hang.
  template <class Work>
  std::invoke_result_t<Work&, detail::CheckpointReader&> ask(Work work) const {
    return detail::run_watched(crew_.log(), patience_, detail::reading(crew_.log(), patience_, std::move(work)));
  }

  bool warn_of(const std::optional<std::string>& failure) const {
    if (failure) crew_.log().write(LogLevel::warning, *failure);
    return failure.has_value();
  }

  [[nodiscard]] Findings examine(const detail::ScratchCheckpoints& found, Copies copies) const {
    using namespace detail;
    Findings findings{found};
    ScratchCheckpoints& held = findings.held;
    findings.may_be_in_use = !held.in_use && warn_of(failure_of([&] {
      held.in_use = ask([found](CheckpointReader& reader) { return is_used_without_lock(found, reader); });
    }));
    if (held.in_use || findings.may_be_in_use || copies == Copies::ignored) return findings;
    for (const fs::path& directory : held.directories) {
      const auto failure = failure_of([&] {
        held.checkpoints = ask([all = held.checkpoints, directory, copies](CheckpointReader& reader) mutable {
          find_copies(all, directory, copies == Copies::by_checksums, reader);
          return all;
        });
      });
      if (!warn_of(failure)) continue;
      for (ScratchCheckpoint& one : held.checkpoints) one.may_have_copy = true;
    }
    return findings;
  }

  void print_row(const detail::ScratchCheckpoint& one, const std::string& rest) const {
    print(detail::printable(detail::concat(crew_.log().host(), '\t', one.found.folder, '\t', rest)));
  }

  const detail::Crew& crew_;
  Seconds patience_;
  std::vector<detail::ScratchCheckpoints> all_;
};

}  // namespace ddpnode::command
