// Where the Trainer's loop stands. A checkpoint holds it.
#pragma once

#include <ddpnode/detail/loop/metric_log.hpp>
#include <ddpnode/sampler.hpp>

namespace ddpnode::detail {

struct LoopCounters {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  std::int64_t end_position = 0;  ///< with `seed`, what `position` refers to
  std::uint64_t seed = 0;
  std::vector<double> first_learning_rates{};
  MetricSums epoch_sums{};
  Metrics last_epoch{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoopCounters, step, epoch, position, end_position, seed, first_learning_rates,
                                   epoch_sums, last_epoch)

/// With what a checkpoint may lack.
struct LoopState : LoopCounters {
  bool finished = false;                ///< by Trainer::finish()
  std::vector<int> layout{};            ///< the ranks of each node, if `position` depends on that
  std::map<std::string, bool> modes{};  ///< from changed_modes()
  bool is_unsaved = false;              ///< not stored

  /// With the part of the current one.
  [[nodiscard]] double epochs() const {
    return static_cast<double>(epoch) +
           static_cast<double>(position) / static_cast<double>(std::max<std::int64_t>(end_position, 1));
  }

  /// Takes the order of samples from `sampler`. If `position` was one in another order, the epoch begins again.
  void follow(const DistributedSampler& sampler, std::uint64_t sampler_seed, const Job& job) {
    std::vector<int> new_layout;
    for (int node = 0; sampler.is_node_local() && node < job.topology().node_count(); ++node)
      new_layout.push_back(static_cast<int>(job.topology().ranks_on(node).size()));
    const bool has_moved = !layout.empty() && layout != new_layout;
    if (position > 0 && (has_moved || end_position != sampler.end_position() || seed != sampler_seed)) {
      if (job.topology().is_global_master()) {
        job.log().warning(has_moved ? "the layout of the shards" : "the data set's size or the seed",
                          " has changed, so epoch ", epoch + 1, " begins again");
      }
      position = 0;
      epoch_sums = {};
    }
    end_position = sampler.end_position();
    seed = sampler_seed;
    layout = std::move(new_layout);
  }

  void end_step(std::int64_t next_position) {
    ++step;
    position = next_position;
    is_unsaved = true;
  }

  void end_epoch(const Metrics& metrics) {
    ++epoch;
    position = 0;
    epoch_sums = {};
    last_epoch = metrics;
    is_unsaved = true;
  }
};
inline void to_json(nlohmann::json& json, const LoopState& state) {
  json = static_cast<const LoopCounters&>(state);
  if (state.finished) json["finished"] = true;
  if (!state.layout.empty()) json["layout"] = state.layout;
  if (!state.modes.empty()) json["modes"] = state.modes;
}
inline void from_json(const nlohmann::json& json, LoopState& state) {
  state = {json.get<LoopCounters>(), json.value("finished", false), json.value("layout", std::vector<int>()),
           json.value("modes", std::map<std::string, bool>())};
}

}  // namespace ddpnode::detail
