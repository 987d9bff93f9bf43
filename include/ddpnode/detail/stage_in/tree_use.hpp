// The last steps of staging: a finished tree is opened, marked as in use, and given its link.
#pragma once

#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/scratch/cache.hpp>
#include <ddpnode/detail/scratch/link.hpp>
#include <ddpnode/detail/stage_in/tree_address.hpp>
#include <ddpnode/stage_options.hpp>
#include <memory>
#include <vector>

namespace ddpnode::detail {

/// What staging leaves this rank with.
struct Staged {
  Cache cache;
  std::string name;
  bool is_writer = false;  ///< whether this is the one rank of its disk that wrote or checked the tree
  bool reused = false;
  TreeAddress address{};  ///< of the finished tree
  std::shared_ptr<const Manifest> manifest{};
  /// Its locks and claims. They end with the last copy of these.
  std::vector<std::shared_ptr<void>> holds{};

  [[nodiscard]] fs::path tree() const { return cache.tree_of(name); }
};

/// Runs `work(activity)` when the last copy of the result is destroyed, unless that is in the child of a fork.
template <class = WhenUsed>
std::shared_ptr<void> on_release(const Call& call, std::function<void(Activity&)> work) {
  return {nullptr, [log = call.log(), timeout = call.timeout(), work = std::move(work), owner = ::getpid()](void*) {
            if (::getpid() != owner) return;
            if (const auto failure = failure_of([&] { run_watched(log, timeout, work); })) {
              log.write(LogLevel::warning, *failure);
            }
          }};
}

/// Runs `claim(activity)`. A disk that is too full for a claim can still be read, so that is only a warning.
template <class = WhenUsed>
void claim_or_warn(const Call& call, const std::function<void(Activity&)>& claim) {
  try {
    call.run_io(claim);
  } catch (const SystemError& error) {
    if (error.code() != ENOSPC && error.code() != EDQUOT) throw;
    call.log().write(LogLevel::warning, concat("other jobs cannot tell that this one uses the data: ", error.what()));
  }
}

/// Every rank looks for itself. Not collective.
template <class = WhenUsed>
void open_tree(const Call& call, Staged& staged) {
  // A network file system may remember "not found" for a while.
  for (const auto start = Clock::now(); !staged.cache.is_local() && since(start) < Seconds(90);
       call.rest(Seconds(0.1))) {
    if (staged.cache.run_step(call, "stat", [tree = staged.tree()](const Cache&) { return status_of(tree); })) break;
  }
  if (staged.is_writer && !staged.cache.is_local()) {
    const Claims claims = claims_on(staged.tree());
    claim_or_warn(call, [claims, token = call.job_id()](Activity& activity) { claims.add_process(token, activity); });
    staged.holds.push_back(
        on_release(call, [claims, token = call.job_id()](Activity& activity) { claims.withdraw(token, activity); }));
  }
  staged.manifest = staged.cache.run_step(call, "open", [name = staged.name](const Cache& cache) {
    const File tree(cache.tree_of(name), O_RDONLY | O_DIRECTORY);
    return std::make_shared<const Manifest>(cache.manifest_of(name));
  });
  if (!staged.is_writer) return;
  staged.holds.push_back(staged.cache.run_step(call, "lock", [name = staged.name](const Cache& cache) {
    cache.mark_used(name);
    return cache.use(name);
  }));
}

/// Not collective.
template <class = WhenUsed>
void enforce_limit(const Call& call, const Staged& staged, std::uint64_t limit) {
  const std::uint64_t total = call.run_io([cache = staged.cache, name = staged.name, limit](Activity& activity) {
    return cache.evict(limit, name, activity);
  });
  if (total <= limit) return;
  call.log().write(LogLevel::warning, concat("the trees in use in ", staged.cache.root(), " take ", human_bytes(total),
                                             ", more than the cache limit of ", human_bytes(limit)));
}

/// Every member points `path` at its own tree. Collective.
template <class = WhenUsed>
void link_everywhere(const Call& call, Staged& staged, const fs::path& path) {
  const TreeLink link(path, staged.tree());
  const std::string& token = call.job_id();
  call.together([&] {
    if (!staged.is_writer && !call.masters().is_member()) return;
    staged.holds.push_back(on_release(call, [link, token](Activity& activity) { link.withdraw(token, activity); }));
    claim_or_warn(call, [link, token](Activity& activity) {
      link.claim(activity, [&](const Claims& claims) { claims.add_process(token, activity); });
    });
    call.run_io([link, token](Activity& activity) { link.require_free({own_scheduler_job(), token}, activity); });
  });
  call.together([&] { call.run_io([link](Activity& activity) { link.point(activity); }); });
  call.together([&] { call.run_io([link](Activity& activity) { link.require_pointed(activity); }); });
}

/// What unpacking has warned of, and the files that programs have added. Every use repeats it. Not collective.
template <class = WhenUsed>
void warn_of_content(const Call& call, const Staged& staged, const std::string& label) {
  const auto [warnings, added] = staged.cache.run_step(call, "read", [name = staged.name](const Cache& cache) {
    return std::pair(cache.warnings_of(name), Baseline::of(cache.folder_of(name)).added);
  });
  // The nodes' trees are the same, unless they are shards.
  if (call.rank() == 0 || staged.address.is_shard) {
    for (const std::string& line : split_words(warnings, "\n"))
      call.log().write(LogLevel::warning, concat("staging ", label, ": it has ", line));
  }
  if (added.empty()) return;
  call.log().write(LogLevel::warning, concat(staged.tree(), " holds what is not from ", label, ": ", join_some(added),
                                             ". A program that lists the folder will find it"));
}

/// Collective. Writers must hold the entry's build lock or its use lock.
template <class = WhenUsed>
void take_into_use(const Call& call, Staged& staged, const StageOptions& options, const std::string& label) {
  call.together([&] {
    open_tree(call, staged);
    if (staged.is_writer) warn_of_content(call, staged, label);
    if (staged.is_writer && options.cache_limit) enforce_limit(call, staged, *options.cache_limit);
  });
  if (!options.link.empty()) link_everywhere(call.uncancellable(), staged, options.link);
}

/// "reused /lustre/a.tar in 0.25 s: 200 files, 12.0 MB"
inline std::string describe_staging(bool reused, const fs::path& source, Seconds time, const Manifest& manifest) {
  return concat(reused ? "reused " : "staged ", source, " in ", human_seconds(time.count()), ": ",
                counted(manifest.header().files, "file"), ", ", human_bytes(manifest.header().bytes));
}

}  // namespace ddpnode::detail
