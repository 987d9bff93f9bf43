// Without MPI, every rank of a job calls stage_alone(), and each would list the source and check the tree. So on each
// node one process, the leader, takes a lock and stages. Those that were already waiting when it began take its
// outcome.
//
// A process that comes later may have changed the source just before, so it waits for the next leader. Processes that
// start at about the same time thus need two rounds, however many they are. Only those of one job, with the same
// options, share an outcome.
#pragma once

#include <ddpnode/detail/stage_in/stager.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

template <class = WhenUsed>
class JointCall {
 public:
  /// `call` is of this process alone. `options` are completed().
  JointCall(const Call& call, SourceRequest request, StageOptions options)
      : call_(call), request_(std::move(request)), options_(std::move(options)) {}

  Staged run() {
    for (const auto path = lock_path(); path;) {
      std::optional<FileLock> lock;
      File other;
      const auto unusable = failure_of([&] {
        lock = FileLock::try_take(*path, FileLock::Mode::exclusive);
        if (!lock) other = File(*path, O_RDWR | O_CREAT, 0600);
      });
      if (unusable) break;
      if (lock) return lead(*lock);
      if (auto staged = follow(other)) return std::move(*staged);
    }
    return stage();
  }

 private:
  [[nodiscard]] Staged stage() const { return Stager(call_, request_, options_).run(); }

  /// In the best scratch place. Nothing if that cannot hold locks: staging will then find another, or say why not.
  [[nodiscard]] std::optional<fs::path> lock_path() const {
    const std::string request = to_wire(Recipe{request_, options_}, own_scheduler_job(), options_.link, options_.verify,
                                        options_.cache_limit.value_or(UINT64_MAX), call_.timeout());
    std::optional<fs::path> path;
    call_.together([&] {
      path = call_.run_io([request, scratch = options_.scratch, sources = request_.sources](Activity& activity) {
        const auto places = find_scratch_places(scratch, activity);
        const Cache cache(choose_scratch(places, 0));
        for (const std::string& source : sources) {  // but not for each of thousands of shards
          if (sources.size() == 1 || classify_name(source).packing == Packing::none)
            require_outside(cache.root(), source, activity);
        }
        const auto create = [&] { activity.step("mkdir", cache.root().native(), [&] { cache.create(); }); };
        const bool usable = cache.is_local() && !failure_of(create);
        return usable ? std::optional(cache.call_lock_of(hex(text_hash(request)))) : std::nullopt;
      });
    });
    return path;
  }

  /// It leaves in the lock when it began, whether it has staged, and the name of the entry or the error.
  Staged lead(FileLock& lock) const {
    const auto start = Clock::now();  // the same clock in all processes of a host
    lock.start_pulse();
    try {
      Staged staged = stage();
      lock.end_with(to_wire(start, true) + staged.name);
      return staged;
    } catch (const Error& error) {
      // Followers share the error, or each would wait for the same time-out. A cancel is this process's alone.
      lock.end_with(options_.stop.stop_requested() ? "" : to_wire(start, false) + error.what());
      throw;
    }
  }

  /// Nothing if the leader began too early or was killed, or if its tree has been removed since.
  [[nodiscard]] std::optional<Staged> follow(const File& lock) const {
    std::optional<std::string> outcome;
    call_.together([&] {
      wait_for_holder(call_, lock.path(), label_, [&] { return (outcome = FileLock::last_words(lock)).has_value(); });
    });
    WireReader wire(*outcome);
    if (wire.empty() || wire.get<Clock::time_point>() < start_) return std::nullopt;
    if (!wire.get<bool>()) fail(wire.rest());

    const std::string name(wire.rest());
    const auto place = call_.run_io([name, scratch = options_.scratch](Activity& activity) {
      return find_entry(find_scratch_places(scratch, activity), name, activity);
    });
    if (!place) return std::nullopt;
    Staged staged{.cache = Cache(*place), .name = name, .is_writer = true, .reused = true};
    const auto build_lock = take_build_lock(call_, &staged.cache, name, label_);
    const auto exists = [name](const Cache& cache) { return status_of(cache.tree_of(name)); };
    if (!staged.cache.run_step(call_, "stat", exists)) return std::nullopt;
    take_into_use(call_, staged, options_, label_);
    call_.log().write(LogLevel::info, describe_staging(true, label_, since(start_), *staged.manifest));
    return staged;
  }

  const Call& call_;
  SourceRequest request_;
  std::string label_ = request_.label();
  StageOptions options_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace ddpnode::detail
