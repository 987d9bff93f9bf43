// An optimiser's state and options, keyed by parameter name. LibTorch's own serialisation keys them by address,
// restores them by position without checks, and in 1.13 drops the options.
#pragma once

#include <ddpnode/train/saved_state.hpp>
#include <sstream>
#include <typeinfo>

namespace ddpnode::detail {

/// Calls `visit(name, field)` for each option, or each part of a parameter's state, that the type has.
template <class Fields, class Visit>
void for_each_field(Fields& fields, Visit visit) {
#define DDPNODE_FIELD(name) \
  if constexpr (requires { fields.name(); }) visit(#name, fields.name())
  DDPNODE_FIELD(lr);
  DDPNODE_FIELD(lr_decay);
  DDPNODE_FIELD(momentum);
  DDPNODE_FIELD(dampening);
  DDPNODE_FIELD(nesterov);
  DDPNODE_FIELD(weight_decay);
  DDPNODE_FIELD(betas);
  DDPNODE_FIELD(eps);
  DDPNODE_FIELD(amsgrad);
  DDPNODE_FIELD(alpha);
  DDPNODE_FIELD(centered);
  DDPNODE_FIELD(initial_accumulator_value);
  DDPNODE_FIELD(step);
  DDPNODE_FIELD(momentum_buffer);
  DDPNODE_FIELD(exp_avg);
  DDPNODE_FIELD(exp_avg_sq);
  DDPNODE_FIELD(max_exp_avg_sq);
  DDPNODE_FIELD(square_avg);
  DDPNODE_FIELD(grad_avg);
  DDPNODE_FIELD(sum);
#undef DDPNODE_FIELD
}

/// What Optimizer::state() files a parameter under: its address, which LibTorch 1.13 turns into text.
template <class States>
typename States::key_type state_key(const States&, const torch::Tensor& parameter) {
  if constexpr (std::is_same_v<typename States::key_type, std::string>) {
    std::ostringstream text;
    text << parameter.unsafeGetTensorImpl();
    return text.str();
  } else {
    return parameter.unsafeGetTensorImpl();
  }
}

/// The names of the parameters that a Checkpointer knows, by address.
using ParameterNames = std::map<const void*, std::string>;

template <class Options, class State>
class OptimizerState {
 public:
  OptimizerState(std::string type, torch::optim::Optimizer& optimizer, const ParameterNames& names)
      : type_(std::move(type)), optimizer_(optimizer) {
    for (const auto& group : optimizer.param_groups()) {
      auto& named = groups_.emplace_back();
      for (const torch::Tensor& parameter : group.params()) {
        const auto name = names.find(parameter.unsafeGetTensorImpl());
        if (name == names.end()) {
          fail("it has a parameter, ", describe_entry(entry_of("", parameter)),
               ", that is in no tracked module and is no tracked tensor: track that too");
        }
        named.emplace(name->second, parameter);
      }
    }
  }

  [[nodiscard]] SavedState capture() const {
    SavedState saved{{{"type", type_}, {"groups", nlohmann::json::array()}}};
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      nlohmann::json fields = {{"parameters", nlohmann::json::object()}};
      for_each_field(options_of(group), [&](const char* name, auto& option) { fields["options"][name] = option; });
      for (const auto& named : groups_[group]) {
        nlohmann::json& counters = fields["parameters"][named.first];
        const auto state = optimizer_.state().find(state_key(optimizer_.state(), named.second));
        if (state == optimizer_.state().end()) continue;
        counters = nlohmann::json::object();
        for_each_field(static_cast<State&>(*state->second), [&]<class Field>(const char* name, Field& field) {
          if constexpr (!std::is_same_v<Field, torch::Tensor>) {
            counters[name] = field;
          } else if (field.defined()) {
            saved.tensors.emplace_back(concat(named.first, '/', name), field);
          }
        });
      }
      saved.value["groups"].push_back(std::move(fields));
    }
    return saved;
  }

  [[nodiscard]] Restoration plan(const nlohmann::json& saved, const std::vector<TensorEntry>& entries) const {
    if (json_text(saved, "type") != type_)
      fail("it was saved as ", json_text(saved, "type"), " but is ", type_, " now");
    const nlohmann::json& groups = json_array(saved, "groups");
    if (groups.size() != groups_.size()) {
      fail("it was saved with ", counted(groups.size(), "parameter group"), " but has ", groups_.size(), " now");
    }
    std::map<std::string, std::size_t> positions;
    for (const TensorEntry& entry : entries) positions.emplace(entry.name, positions.size());
    std::vector<torch::Tensor> targets(entries.size());
    std::vector<Options> options;
    std::vector<std::pair<torch::Tensor, State>> states;

    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for_each_field(options.emplace_back(options_of(group)), [&](const char* name, auto& option) {
        json_member(json_member(groups[group], "options"), name).get_to(option);
      });
      const nlohmann::json& parameters = json_member(groups[group], "parameters");
      for (const auto& item : parameters.items()) {
        if (!groups_[group].contains(item.key())) fail("'", item.key(), "' is no longer in parameter group ", group);
      }
      for (const auto& named : groups_[group]) {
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
            field = targets[at->second] = torch::empty_like(named.second.detach(), scalar_type_of(entry));
          }
        });
      }
    }
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (!targets[i].defined()) fail("it has no use for '", entries[i].name, "'");
    }
    return {targets, [self = *this, options, states] { self.install(options, states); }};
  }

 private:
  [[nodiscard]] Options& options_of(std::size_t group) const {
    return static_cast<Options&>(optimizer_.param_groups()[group].options());
  }

  void install(const std::vector<Options>& options, const std::vector<std::pair<torch::Tensor, State>>& states) const {
    for (std::size_t group = 0; group < options.size(); ++group) options_of(group) = options[group];
    optimizer_.state().clear();
    for (const auto& [parameter, state] : states) {
      optimizer_.state()[state_key(optimizer_.state(), parameter)] = std::make_unique<State>(state);
    }
  }

  std::string type_;
  torch::optim::Optimizer& optimizer_;
  std::vector<std::map<std::string, torch::Tensor>> groups_;
};

template <class Options, class State>
Tracked tracked_as(const char* type, torch::optim::Optimizer& optimizer, const std::function<ParameterNames()>& names) {
  const auto now = [type, &optimizer, names] { return OptimizerState<Options, State>(type, optimizer, names()); };
  return {[now] { return now().capture(); },
          [now](const nlohmann::json& saved, const std::vector<TensorEntry>& entries) {
            return now().plan(saved, entries);
          }};
}

/// Throws for a kind of optimiser whose state it does not know.
inline Tracked tracked(torch::optim::Optimizer& optimizer, const std::function<ParameterNames()>& names) {
  using namespace torch::optim;
  Optimizer* const it = &optimizer;
  if (dynamic_cast<SGD*>(it)) return tracked_as<SGDOptions, SGDParamState>("SGD", *it, names);
  if (dynamic_cast<Adam*>(it)) return tracked_as<AdamOptions, AdamParamState>("Adam", *it, names);
  if (dynamic_cast<AdamW*>(it)) return tracked_as<AdamWOptions, AdamWParamState>("AdamW", *it, names);
  if (dynamic_cast<RMSprop*>(it)) return tracked_as<RMSpropOptions, RMSpropParamState>("RMSprop", *it, names);
  if (dynamic_cast<Adagrad*>(it)) return tracked_as<AdagradOptions, AdagradParamState>("Adagrad", *it, names);
  fail("a checkpoint can hold SGD, Adam, AdamW, RMSprop and Adagrad, but not ", c10::demangle(typeid(optimizer).name()),
       ": track its tensors and values one by one instead");
}

/// Its count of steps, which is protected. The learning rates are among the optimiser's options.
inline Tracked tracked(torch::optim::LRScheduler& scheduler) {
  struct Access : torch::optim::LRScheduler {
    static auto step_count() { return &Access::step_count_; }
  };
  return tracked(scheduler.*Access::step_count());
}

}  // namespace ddpnode::detail
