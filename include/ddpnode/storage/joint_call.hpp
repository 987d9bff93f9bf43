// Without MPI, every rank of a job asks for the data by itself, and each would list the source and check the tree.
// So one on each node takes a lock and works, and those who were waiting when it began take its outcome.
//
// One who comes later may have changed the source just before, so it waits for the next round. Those who start at about
// the same time thus need two rounds, however many they are. Only processes of one job, with the same options, join.
#pragma once

#include <ddpnode/storage/stager.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

template <class = WhenUsed>
class JointCall {
 public:
  /// `crew` is this process alone. `source` and `options.link` are absolute.
  JointCall(const Crew& crew, fs::path source, StageOptions options)
      : crew_(crew), source_(std::move(source)), options_(std::move(options)) {}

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
  static constexpr std::string_view success = "staged ";
  static constexpr std::string_view failure = "failed ";

  [[nodiscard]] Staged stage() const { return Stager(crew_, source_, options_).run(); }

  /// In the best scratch place. Nothing if that cannot hold locks: staging will then find another, or say why not.
  [[nodiscard]] std::optional<fs::path> lock_path() const {
    std::string call = concat(own_scheduler_job(), '\0', source_, '\0', options_.link, '\0', options_.verify,
                              options_.allow_unterminated, static_cast<int>(options_.unpack), crew_.timeout().count());
    put(call, options_.limits);
    std::optional<fs::path> path;
    crew_.together([&] {
      path = crew_.run_io([call, scratch = options_.scratch, source = source_](Activity& activity) {
        const auto places = find_scratch_places(scratch, activity);
        const Cache cache(choose_scratch(places, 0));
        require_outside(cache.root(), source, activity);
        const auto create = [&] { activity.step("mkdir", cache.root().native(), [&] { cache.create(); }); };
        const bool usable = cache.is_local() && !failure_of(create);
        return usable ? std::optional(cache.call_lock_of(hex(text_hash(call)))) : std::nullopt;
      });
    });
    return path;
  }

  Staged lead(FileLock& lock) const {
    std::string outcome;
    put(outcome, Clock::now());  // the same clock in all processes of a host
    lock.start_pulse();
    try {
      Staged staged = stage();
      lock.end_with(concat(outcome, success, staged.name));
      return staged;
    } catch (const Error& error) {
      // Else each would sit out the same time-out, one after another.
      lock.end_with(concat(outcome, failure, error.what()));
      throw;
    }
  }

  /// Nothing if the leader began too early or was killed, or if its tree has been removed since.
  [[nodiscard]] std::optional<Staged> follow(const File& lock) const {
    std::optional<std::string> outcome;
    crew_.together([&] {
      wait_for_holder(crew_, lock.path(), source_, [&] { return (outcome = FileLock::last_words(lock)).has_value(); });
    });
    WireReader wire(*outcome);
    if (wire.empty() || wire.get<Clock::time_point>() < start_) return std::nullopt;
    if (wire.rest().starts_with(failure)) fail(wire.rest().substr(failure.size()));

    const std::string name(wire.rest().substr(success.size()));
    const auto place = crew_.run_io([name, scratch = options_.scratch](Activity& activity) {
      return find_entry(find_scratch_places(scratch, activity), name, activity);
    });
    if (!place) return std::nullopt;
    Staged staged{.cache = Cache(*place), .name = name, .is_writer = true, .reused = true};
    const auto turn = take_turn(crew_, &staged.cache, name, source_);
    if (!crew_.run_io([tree = staged.tree()](Activity& activity) { return look_at(activity, tree); })) {
      return std::nullopt;
    }
    take_into_use(crew_, staged, options_);
    crew_.log().write(LogLevel::info, describe_staging(true, source_, since(start_), *staged.manifest));
    return staged;
  }

  const Crew& crew_;
  fs::path source_;
  StageOptions options_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace ddpnode::detail
