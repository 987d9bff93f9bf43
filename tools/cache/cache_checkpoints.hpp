// What `ddpnode cache` does with the checkpoints on scratch.
#pragma once

#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/source/request.hpp>

#include "../command.hpp"
#include "checkpoint_care.hpp"

namespace ddpnode::command {

inline void print_row(const fs::path& path, const std::string& rest) {
  print(printable(concat(host_name(), '\t', path, '\t', rest)));
}

/// A tree or a checkpoint in `cache list`.
struct ListedEntry {
  fs::path path;
  std::string source;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  bool in_use = false;
  Seconds idle{0};

  /// Prints a line that ends in `state`, or adds an object that ends in `more` to `json`.
  void list(Words* json, const std::string& state, JsonMembers more) const {
    if (json == nullptr)
      return print_row(path, concat(source, '\t', counted(files, "file"), '\t', human_bytes(bytes), '\t', state));
    more.insert(more.begin(), {{"hostname", host_name()},
                               {"path", path.native()},
                               {"source", source},
                               {"files", files},
                               {"bytes", bytes},
                               {"in_use", in_use},
                               {"idle_seconds", idle.count()}});
    json->push_back(json_object(more));
  }
};

class CheckpointCare {
 public:
  /// `patience` is the stall time-out for the checkpoint directories.
  CheckpointCare(const Call& call, const fs::path& scratch, Seconds patience)
      : call_(call),
        patience_(patience),
        all_(call.run_io(reading(call.log(), call.timeout(), [scratch](CheckpointReader& reader) {
          return find_scratch_checkpoints(scratch, reader);
        }))) {}

  /// Keeps those that `names` stand for: each is a checkpoint directory, or a checkpoint's folder on scratch. Returns
  /// the other names. One that `is_source(path)` is not looked up, so that its file system may hang.
  template <class IsSource>
  Words select(const Words& names, IsSource is_source) {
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
    Words others;
    for (const std::string& name : names) {
      fs::path path = shown_name(full_name(name));
      if (!all_.empty() && !is_source(path) && !choose(path)) {
        warn_of(failure_of([&] {
          path = ask([path](CheckpointReader& reader) { return watched::real_path(reader.activity(), path); });
        }));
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
  void list(Words* rows) const {
    for (const ScratchCheckpoints& found : all_) {
      const Findings findings = examine(found, Copies::by_manifest);
      const std::string source = found.directories.empty() ? "" : found.directories.front().native();
      for (const ScratchCheckpoint& one : findings.held.checkpoints) {
        const nlohmann::json copy = one.copy.empty() ? nlohmann::json() : nlohmann::json(one.copy.native());
        ListedEntry{one.found.folder, source, one.found.files.size(), one.found.bytes, findings.held.in_use, one.age}
            .list(rows, "checkpoint, " + findings.describe(one),
                  {{"kind", "checkpoint"}, {"step", one.found.summary.step}, {"copy", copy}});
      }
    }
  }

  /// Removes those that no job uses, and that have a whole copy unless the user is ready to `discard` them.
  void clean(bool discard) const {
    for (const ScratchCheckpoints& found : all_) {
      const Findings findings = examine(found, discard ? Copies::ignored : Copies::by_checksums);
      for (const ScratchCheckpoint& one : findings.held.checkpoints) {
        if (findings.held.in_use || findings.may_be_in_use) {
          print_row(one.found.folder, "kept: " + findings.describe(one));
        } else if (one.copy.empty() && !discard) {
          print_row(one.found.folder, concat("kept: ", findings.describe(one), ". --discard-checkpoints removes it"));
        } else {
          const bool removed = call_.run_io([found, folder = one.found.folder](Activity& activity) {
            return remove_from_scratch(found, folder, activity);
          });
          print_row(one.found.folder, removed ? "removed" : "kept: in use");
        }
      }
    }
  }

 private:
  enum class Copies : std::uint8_t { ignored, by_manifest, by_checksums };

  struct Findings {
    ScratchCheckpoints held;
    bool may_be_in_use = false;  ///< the directory would tell, but cannot be read

    [[nodiscard]] std::string describe(const ScratchCheckpoint& one) const {
      if (held.in_use) return "in use";
      if (may_be_in_use) return "perhaps in use, as its directory cannot be read";
      if (!one.copy.empty()) return "also in " + one.copy.native();
      if (held.directories.empty()) return "perhaps the only copy: name its checkpoint directory to find out";
      return one.may_have_copy ? "perhaps the only copy, as its directory cannot be read" : "the only copy";
    }
  };

  /// Runs `work(CheckpointReader&)` on a file system that may hang.
  template <class Work>
  std::invoke_result_t<Work&, CheckpointReader&> ask(Work work) const {
    return run_watched(call_.log(), patience_, reading(call_.log(), patience_, std::move(work)));
  }

  bool warn_of(const std::optional<std::string>& failure) const {
    if (failure) call_.log().write(LogLevel::warning, *failure);
    return failure.has_value();
  }

  [[nodiscard]] Findings examine(const ScratchCheckpoints& found, Copies copies) const {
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

  const Call& call_;
  Seconds patience_;
  std::vector<ScratchCheckpoints> all_;
};

}  // namespace ddpnode::command
