// The functions that a program has added to a Trainer. They run on the training thread.
#pragma once

#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/metrics.hpp>
#include <ddpnode/trainer_options.hpp>
#include <functional>
#include <utility>
#include <vector>

namespace ddpnode::detail {

template <class... Arguments>
struct CallbackList : std::vector<std::function<void(Arguments...)>> {
  void run(Arguments... arguments) const {
    for (const auto& callback : *this) {
      const Span span("trainer", "callback");
      callback(arguments...);
    }
  }
};

/// Pairs of calls around an evaluation. They nest: the first to enter is the last to leave.
class EvaluationHooks {
 public:
  using Work = std::function<void()>;

  void add(Work enter, Work leave) { hooks_.emplace_back(std::move(enter), std::move(leave)); }

  /// Whatever throws, each pair that was entered is left once.
  void around(const Work& work) {
    try {
      enter();
      work();
      leave();
    } catch (...) {
      leave();
      throw;
    }
  }

  /// From the work of around(): does something as if no pair had been entered.
  void outside(const Work& work) {
    leave();
    work();
    enter();
  }

 private:
  void enter() {
    for (; entered_ < hooks_.size(); ++entered_) {
      if (const Work& call = hooks_[entered_].first) call();
    }
  }

  void leave() {
    while (entered_ > 0) {
      if (const Work& call = hooks_[--entered_].second) call();
    }
  }

  std::vector<std::pair<Work, Work>> hooks_;
  std::size_t entered_ = 0;
};

struct LoopCallbacks {
  CallbackList<const Progress&> step;
  CallbackList<const Progress&, const Metrics&> epoch;
  CallbackList<const Progress&, const Metrics&> report;
  CallbackList<Metrics&> metrics;
  CallbackList<> new_parameters;  ///< the model has gained some
  CallbackList<> end_of_fit;
  EvaluationHooks evaluation;

  // Without any, nothing can have changed the model or called stop(), so the loop need not look.
  [[nodiscard]] bool any_after_steps() const { return !step.empty() || !report.empty(); }
  [[nodiscard]] bool any_after_epochs() const { return !epoch.empty() || !report.empty() || !metrics.empty(); }
};

}  // namespace ddpnode::detail
