// An optimiser's parameter groups by name, and how they and their options have changed since the program set them up.
#pragma once

#include <ddpnode/detail/optim/fields.hpp>
#include <ddpnode/detail/state/saved_state.hpp>
#include <ddpnode/detail/transport/module_state.hpp>

namespace ddpnode::detail {

/// The parameters that a Checkpointer knows, by address.
using KnownParameters = std::map<const void*, NamedTensor>;

/// An optimiser before training.
struct OptimizerStart {
  std::set<const void*> parameters{};
  std::vector<nlohmann::json> options{};  ///< an object for each group. After a resume, those of the first run
};

/// What a tracked optimiser needs beside itself.
struct OptimizerSetting {
  std::function<KnownParameters()> known;
  std::shared_ptr<OptimizerStart> start = std::make_shared<OptimizerStart>();
};

class ParameterGroups {
 public:
  ParameterGroups(torch::optim::Optimizer& optimizer, const OptimizerSetting& setting)
      : optimizer_(optimizer), known_(setting.known()), start_(setting.start) {
    for (const auto& group : optimizer.param_groups()) {
      auto& named = groups_.emplace_back();
      for (const torch::Tensor& parameter : group.params()) {
        const auto known = known_.find(parameter.unsafeGetTensorImpl());
        if (known == known_.end()) {
          fail("it has a parameter, ", describe_entry(entry_of("", parameter)),
               ", that is in no tracked module and is no tracked tensor: track that too");
        }
        named.push_back(known->second);
      }
    }
  }

  [[nodiscard]] std::size_t size() const { return groups_.size(); }
  const std::vector<NamedTensor>& operator[](std::size_t group) const { return groups_[group]; }

  /// A group that install() has yet to add has the optimiser's defaults.
  [[nodiscard]] torch::optim::OptimizerOptions& options(std::size_t group) const {
    return group < optimizer_.param_groups().size() ? optimizer_.param_groups()[group].options()
                                                    : optimizer_.defaults();
  }

  /// Adds what has changed in a group, whose `options` are these now, to what is `saved` of it.
  void save_changes(std::size_t group, const nlohmann::json& options, nlohmann::json& saved) const {
    if (group >= start_->options.size()) {
      saved["added"] = nlohmann::json::array();
    } else if (start_->options[group] != options) {
      saved["first_options"] = start_->options[group];
    }
    for (const auto& [name, parameter] : groups_[group]) {
      if (!start_->parameters.contains(parameter.unsafeGetTensorImpl())) saved["added"].push_back(name);
    }
  }

  /// Checks the type, and takes in the groups and parameters that the saved run had added. Returns the saved groups.
  /// Only an optimiser whose options are all known `can_add_groups`.
  const nlohmann::json& grow_to(const nlohmann::json& saved, const std::string& type, bool can_add_groups) {
    if (json_text(saved, "type") != type) fail("it was saved as ", json_text(saved, "type"), " but is ", type, " now");
    const nlohmann::json& groups = json_array(saved, "groups");
    std::map<std::string, torch::Tensor> free;
    for (const auto& known : known_) free.emplace(known.second.name, known.second.tensor);
    for (const auto& group : groups_) {
      for (const NamedTensor& parameter : group) free.erase(parameter.name);
    }
    for (std::size_t group = 0; group < groups.size() && group <= size(); ++group) {
      if (!groups[group].contains("added")) continue;
      if (group == size() && !can_add_groups) {
        fail("parameter group ", group, " was added during the run, and only for LibTorch's own optimisers can a ",
             "checkpoint make it again: add it from the start, with its parameters frozen until they are needed");
      }
      if (group == size()) groups_.emplace_back();
      for (const auto& name : groups[group]["added"].get<std::vector<std::string>>()) {
        if (const auto parameter = free.extract(name)) groups_[group].push_back({name, parameter.mapped()});
      }
    }
    if (groups.size() != size())
      fail("it was saved with ", counted(groups.size(), "parameter group"), " but has ", size(), " now");
    return groups;
  }

  /// Notes where the program's options are not those that the saved run began with.
  void compare_options(std::size_t group, const nlohmann::json& saved, const nlohmann::json& options) {
    if (group >= start_->options.size()) return;
    const nlohmann::json& first = first_options_.emplace_back(saved.value("first_options", options));
    for (const auto& option : start_->options[group].items()) {
      const std::string& name = option.key();
      if (!options.contains(name) || first.value(name, option.value()) == option.value()) continue;
      overruled_.push_back(
          concat(name, " of parameter group ", group, " is ", options[name].dump(), ", not ", option.value().dump()));
    }
  }

  /// For Restoration.
  [[nodiscard]] std::string warning() const {
    if (overruled_.empty()) return "";
    return concat("goes on with its saved options, though the program's have changed: ", join_some(overruled_, 4),
                  ". To change them, set them after resume(), or in a Trainer use a schedule or a callback");
  }

  /// Gives the optimiser what grow_to() has taken in.
  void install() const {
    auto& groups = optimizer_.param_groups();
    for (std::size_t group = 0; group < size(); ++group) {
      const std::vector<torch::Tensor> parameters = tensors_of(groups_[group]);
      if (group == groups.size()) optimizer_.add_param_group(torch::optim::OptimizerParamGroup(parameters));
      groups[group].params() = parameters;
    }
    std::ranges::copy(first_options_, start_->options.begin());
  }

 private:
  torch::optim::Optimizer& optimizer_;
  KnownParameters known_;
  std::shared_ptr<OptimizerStart> start_;
  std::vector<std::vector<NamedTensor>> groups_;
  std::vector<nlohmann::json> first_options_;
  std::vector<std::string> overruled_;
};

/// For Tracked::note_start. `options_of` gives a group's as a JSON object.
inline std::function<void()> start_noter(torch::optim::Optimizer& optimizer, const OptimizerSetting& setting,
                                         nlohmann::json (*options_of)(torch::optim::OptimizerOptions&)) {
  return [&optimizer, start = setting.start, options_of] {
    *start = {};
    for (const torch::Tensor& parameter : parameters_of(optimizer))
      start->parameters.insert(parameter.unsafeGetTensorImpl());
    for (auto& group : optimizer.param_groups()) start->options.push_back(options_of(group.options()));
  };
}

}  // namespace ddpnode::detail
