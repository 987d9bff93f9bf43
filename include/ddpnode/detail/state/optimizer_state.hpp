// An optimiser's state and options, keyed by parameter name. LibTorch's own serialisation keys them by address,
// restores them by position without checks, and in 1.13 drops the options. So it serves only for other kinds.
#pragma once

#include <ddpnode/detail/optim/sharding.hpp>
#include <ddpnode/detail/state/archived_optimizer.hpp>
#include <ddpnode/detail/state/sharded_tensors.hpp>
#include <ddpnode/optimizers.hpp>
#include <typeinfo>

namespace ddpnode::detail {

template <class Options, class State>
class OptimizerState {
 public:
  OptimizerState(std::string type, torch::optim::Optimizer& optimizer, const OptimizerSetting& setting)
      : type_(std::move(type)), optimizer_(optimizer), groups_(optimizer, setting) {}

  static nlohmann::json fields_of(torch::optim::OptimizerOptions& options) {
    nlohmann::json fields;
    for_each_field(static_cast<Options&>(options), [&](const char* name, auto& option) { fields[name] = option; });
    return fields;
  }

  [[nodiscard]] SavedState capture() const {
    const std::shared_ptr<const Shares> shares = shares_of(optimizer_);
    SavedState saved{{{"type", type_}, {"groups", nlohmann::json::array()}}};
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const nlohmann::json options = fields_of(groups_.options(group));
      nlohmann::json fields = {{"options", options}, {"parameters", nlohmann::json::object()}};
      groups_.save_changes(group, options, fields);
      for (const auto& named : by_name(group)) {
        nlohmann::json& counters = fields["parameters"][named.first];
        auto* const state = find_state(optimizer_, named.second);
        if (state == nullptr) continue;
        counters = nlohmann::json::object();
        for_each_field(static_cast<State&>(*state), [&]<class Field>(const char* name, Field& field) {
          if constexpr (!std::is_same_v<Field, torch::Tensor>) {
            counters[name] = field;
          } else if (const Runs* const runs = runs_of(named.second, shares.get()); runs != nullptr && field.defined()) {
            add_shard(saved, concat(named.first, '/', name), field, *runs, named.second);
          } else if (field.defined()) {
            saved.tensors.emplace_back(concat(named.first, '/', name), field);
          }
        });
      }
      saved.value["groups"].push_back(std::move(fields));
    }
    return saved;
  }

  [[nodiscard]] Restoration plan(const nlohmann::json& saved, const std::vector<TensorEntry>& entries) {
    const nlohmann::json& groups = groups_.grow_to(saved, type_, /*can_add_groups=*/true);
    const std::shared_ptr<const Shares> shares = shares_of(optimizer_);
    std::map<std::string, std::size_t> positions;
    for (const TensorEntry& entry : entries) positions.emplace(entry.name, positions.size());
    std::vector<torch::Tensor> targets(entries.size());
    std::vector<torch::Tensor> parameter_of(entries.size());
    std::vector<Options> options;
    std::vector<std::pair<torch::Tensor, State>> states;

    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for_each_field(options.emplace_back(options_of(group)), [&](const char* name, auto& option) {
        json_member(json_member(groups[group], "options"), name).get_to(option);
      });
      groups_.compare_options(group, groups[group], json_member(groups[group], "options"));
      const nlohmann::json& parameters = json_member(groups[group], "parameters");
      const std::map<std::string, torch::Tensor> own = by_name(group);
      for (const auto& item : parameters.items()) {
        if (!own.contains(item.key())) fail("'", item.key(), "' is no longer in parameter group ", group);
      }
      for (const auto& named : own) {
        if (!parameters.contains(named.first)) fail("'", named.first, "' was not in parameter group ", group);
        const nlohmann::json& counters = parameters[named.first];
        if (counters.is_null()) continue;  // it has never had a gradient
        State& state = states.emplace_back(named.second, State()).second;
        for_each_field(state, [&]<class Field>(const char* name, Field& field) {
          if constexpr (!std::is_same_v<Field, torch::Tensor>) {
            json_member(counters, name).get_to(field);
          } else if (const auto at = positions.find(concat(named.first, '/', name)); at != positions.end()) {
            const TensorEntry& entry = entries[at->second];
            if (entry.shape != named.second.sizes().vec())
              fail("'", entry.name, "' has another shape than its parameter");
            parameter_of[at->second] = named.second;
            field = targets[at->second] = empty_state(named.second, shares.get(), scalar_type_of(entry));
          }
        });
      }
    }
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (!targets[i].defined()) fail("it has no use for '", entries[i].name, "'");
    }
    return {targets, [self = *this, options, states] { self.install(options, states); },
            [shares, parameter_of](std::size_t i, const torch::Tensor& whole) {
              return own_share(parameter_of[i], shares.get(), whole);
            },
            groups_.warning()};
  }

 private:
  [[nodiscard]] Options& options_of(std::size_t group) const { return static_cast<Options&>(groups_.options(group)); }

  /// A tied parameter comes once.
  [[nodiscard]] std::map<std::string, torch::Tensor> by_name(std::size_t group) const {
    std::map<std::string, torch::Tensor> parameters;
    for (const auto& [name, parameter] : groups_[group]) parameters.emplace(name, parameter);
    return parameters;
  }

  void install(const std::vector<Options>& options, const std::vector<std::pair<torch::Tensor, State>>& states) const {
    groups_.install();
    for (std::size_t group = 0; group < options.size(); ++group) options_of(group) = options[group];
    optimizer_.state().clear();
    for (const auto& [parameter, state] : states) {
      optimizer_.state()[state_key(optimizer_.state(), parameter)] = std::make_unique<State>(state);
    }
  }

  std::string type_;
  torch::optim::Optimizer& optimizer_;
  ParameterGroups groups_;
};

inline Tracked tracked_by_archive(torch::optim::Optimizer& optimizer, const OptimizerSetting& setting) {
  const auto now = [&optimizer, setting] { return ArchivedOptimizer(optimizer, setting); };
  return {.capture = [now] { return now().capture(); },
          .plan = [now](const nlohmann::json& saved,
                        const std::vector<TensorEntry>& entries) { return now().plan(saved, entries); },
          .runs_users_code = true,
          .outline = [now] { return now().outline(); },
          .note_start = start_noter(optimizer, setting, rate_among)};
}

/// Whether a class that derives from `Plain` keeps more than that does.
template <class Plain, class Options, class State>
bool has_more_state(Plain& optimizer) {
  auto* const shardable = dynamic_cast<Shardable*>(&optimizer);  // whose save() throws while it is sharded
  const std::shared_ptr<void> at_end(
      nullptr, [shardable, sharding = shardable ? std::exchange(shardable->sharding, nullptr) : nullptr](void*) {
        if (shardable != nullptr) shardable->sharding = sharding;
      });
  for (const auto& group : optimizer.param_groups()) {
    if (const auto& options = group.options(); typeid(options) != typeid(Options)) return true;
  }
  for (const auto& entry : optimizer.state()) {
    if (const auto& state = *entry.second; typeid(state) != typeid(State)) return true;
  }
  torch::serialize::OutputArchive own;
  torch::serialize::OutputArchive plain;
  optimizer.save(own);
  optimizer.Plain::save(plain);
  return keys_of(own) != keys_of(plain);
}

template <class Plain, class Options, class State>
Tracked tracked_as(const char* type, Plain& optimizer, const OptimizerSetting& setting) {
  const auto now = [type, &optimizer, setting] { return OptimizerState<Options, State>(type, optimizer, setting); };
  const std::type_info& kind = typeid(optimizer);
  const bool is_users =
      kind != typeid(Plain) && kind != typeid(FusedAdamW) && kind != typeid(FusedAdam) && kind != typeid(FusedSGD);
  const Tracked archived = tracked_by_archive(optimizer, setting);
  const auto capture = [now, is_users, archived, &optimizer] {
    if (!is_users || !has_more_state<Plain, Options, State>(optimizer)) return now().capture();
    if (shares_of(optimizer)) fail("it has state beyond that of its base class, so it must not be sharded");
    return archived.capture();
  };
  const auto plan = [now, is_users, archived, type](const nlohmann::json& saved,
                                                    const std::vector<TensorEntry>& entries) {
    return is_users && json_text(saved, "type") != type ? archived.plan(saved, entries) : now().plan(saved, entries);
  };
  const auto outline = [is_users, archived, &optimizer] {
    return is_users && !shares_of(optimizer) ? archived.outline() : std::nullopt;
  };
  return {.capture = capture,
          .plan = plan,
          .runs_users_code = is_users,
          .outline = outline,
          .note_start = is_users ? archived.note_start
                                 : start_noter(optimizer, setting, OptimizerState<Options, State>::fields_of)};
}

inline Tracked tracked(torch::optim::Optimizer& optimizer, const OptimizerSetting& setting) {
  using namespace torch::optim;
  Optimizer* const any = &optimizer;
  if (auto* it = dynamic_cast<SGD*>(any)) return tracked_as<SGD, SGDOptions, SGDParamState>("SGD", *it, setting);
  if (auto* it = dynamic_cast<Adam*>(any)) return tracked_as<Adam, AdamOptions, AdamParamState>("Adam", *it, setting);
  if (auto* it = dynamic_cast<AdamW*>(any))
    return tracked_as<AdamW, AdamWOptions, AdamWParamState>("AdamW", *it, setting);
  if (auto* it = dynamic_cast<RMSprop*>(any))
    return tracked_as<RMSprop, RMSpropOptions, RMSpropParamState>("RMSprop", *it, setting);
  if (auto* it = dynamic_cast<Adagrad*>(any))
    return tracked_as<Adagrad, AdagradOptions, AdagradParamState>("Adagrad", *it, setting);
  return tracked_by_archive(optimizer, setting);
}

/// Its count of steps, which is protected. The learning rates are among the optimiser's options.
inline Tracked tracked(torch::optim::LRScheduler& scheduler) {
  struct Access : torch::optim::LRScheduler {
    static auto step_count() { return &Access::step_count_; }
  };
  return tracked(ErasedValue(&(scheduler.*Access::step_count())));
}

}  // namespace ddpnode::detail
