// What a checkpoint holds of the Trainer's loop.
#pragma once

#include <ddpnode/detail/loop/metric_log.hpp>

namespace ddpnode::detail {

struct LoopCounters {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  std::int64_t end_position = 0;  ///< with `seed`, what `position` refers to
  std::uint64_t seed = 0;
  std::vector<double> first_learning_rates{};
  decltype(MetricSums::sums) epoch_sums{};
  Metrics last_epoch{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoopCounters, step, epoch, position, end_position, seed, first_learning_rates,
                                   epoch_sums, last_epoch)

/// With what a checkpoint may lack.
struct LoopState : LoopCounters {
  bool finished = false;                ///< by Trainer::finish()
  std::vector<int> layout{};            ///< the ranks of each node, if `position` depends on that
  std::map<std::string, bool> modes{};  ///< from changed_modes()
  bool scores_average = false;          ///< for load_weights()
};
inline void to_json(nlohmann::json& json, const LoopState& state) {
  json = static_cast<const LoopCounters&>(state);
  if (state.finished) json["finished"] = true;
  json["scores_average"] = state.scores_average;
  if (!state.layout.empty()) json["layout"] = state.layout;
  if (!state.modes.empty()) json["modes"] = state.modes;
}
inline void from_json(const nlohmann::json& json, LoopState& state) {
  state = {json.get<LoopCounters>(), json.value("finished", false), json.value("layout", std::vector<int>()),
           json.value("modes", std::map<std::string, bool>())};
}

}  // namespace ddpnode::detail
