// Names the ranks that hold a launch up, has their keepers say where they are, and decides when that is a failure.
#pragma once

#include <cmath>
#include <ddpnode/detail/base/stall.hpp>

#include "rank_link.hpp"

namespace ddpnode::detail {

class HangWatch {
 public:
  /// `asked` is the value of --stall-timeout. `link` and `log` must outlive this.
  HangWatch(RankLink& link, const LogSink& log, std::optional<Seconds> asked)
      : link_(link), log_(log), timeout_(stall_timeout_or_default(asked)), ends_stuck_(asked.has_value()) {}

  /// Warns, or returns a trouble that has lasted too long. With `is_hurried`, a silent or stopped rank gets no more
  /// time than the limit for silence.
  std::optional<Trouble> look(bool is_hurried) {
    const std::optional<Trouble> trouble = link_.health().trouble();
    if (named_ && (!trouble || trouble->kind != named_->kind)) {
      if (!trouble && next_warning_) log_.write(LogLevel::info, "the job goes on");
      link_.forget_stacks();
      next_warning_.reset();
    }
    named_ = trouble;
    if (!trouble) return std::nullopt;
    const bool is_still = trouble->kind <= Trouble::Kind::stopped;
    const Seconds first_warning = is_still ? silence_limit : std::min(Seconds(30), timeout_ / 2);
    const bool is_due = trouble->lasted >= next_warning_.value_or(first_warning);
    const Seconds limit = !is_still                         ? (ends_stuck_ ? timeout_ : Seconds::max())
                          : is_hurried || trouble->is_final ? silence_limit
                                                            : std::max(silence_limit, timeout_);
    // A debugger takes seconds to find a stack, and a restart does not wait for that.
    if (trouble->kind == Trouble::Kind::stopped && trouble->lasted >= silence_limit / 2 && !next_warning_)
      link_.ask_where(trouble->ranks.front(), false);
    if (trouble->lasted >= limit) return std::exchange(named_, std::nullopt);
    if (!is_due) return std::nullopt;
    next_warning_ = trouble->lasted + std::min(trouble->lasted, Seconds(600));
    log_.write(LogLevel::warning,
               concat(describe(*trouble), "; still waiting",
                      limit == Seconds::max() ? "" : concat(", for ", human_seconds(limit.count()), " in all")));
    show_where(*trouble);
    return std::nullopt;
  }

  void show_where(const Trouble& trouble) {
    if (trouble.kind != Trouble::Kind::silent) link_.ask_where(trouble.ranks.front(), true);
  }

  [[nodiscard]] std::string describe(const Trouble& trouble) const {
    const std::string time = human_seconds(std::floor(trouble.lasted.count()));
    const bool is_one = trouble.ranks.size() == 1;
    const std::string has_been = name(trouble) + (is_one ? " has been " : " have been ");
    if (trouble.kind == Trouble::Kind::stopped) return concat(has_been, "stopped for ", time);
    if (trouble.kind == Trouble::Kind::silent) {
      const bool is_lost = link_.health().is_unreachable(trouble.ranks.front());
      return concat(has_been, "silent for ", time,
                    is_lost            ? ": the host is down or cut off"
                    : trouble.is_final ? ": the host has dropped the connection"
                                       : ": the host answers, but the processes are frozen");
    }
    if (trouble.kind == Trouble::Kind::deadlock) return concat("all ranks have waited for each other for ", time);
    return concat("other ranks have waited ", time, " for ", name(trouble), ", which ", is_one ? "has" : "have",
                  " read and written nothing in that time");
  }

 private:
  [[nodiscard]] std::string name(const Trouble& trouble) const {
    Words names;
    for (const std::int64_t rank : trouble.ranks) names.push_back(link_.name_of(rank));
    return join_some(names);
  }

  RankLink& link_;
  const LogSink& log_;
  Seconds timeout_;
  bool ends_stuck_;
  std::optional<Trouble> named_;
  std::optional<Seconds> next_warning_;  // once there has been one
};

}  // namespace ddpnode::detail
