// Any optimiser, through the save() and load() that LibTorch gives each one.
#pragma once

#include <ddpnode/detail/state/parameter_groups.hpp>
#include <typeinfo>

namespace ddpnode::detail {

/// All that is known of any optimiser's options: {"lr": ...}, if they have one.
inline nlohmann::json rate_among(torch::optim::OptimizerOptions& options) {
  nlohmann::json known = nlohmann::json::object();
  failure_of([&] { known = {{"lr", options.get_lr()}}; });  // LibTorch's way to say that there is none is to throw
  return known;
}

/// The keys that have been written. An archive does not list them, but each is an attribute of the class that it
/// defines.
inline std::vector<std::string> keys_of(const torch::serialize::OutputArchive& archive) {
  const c10::ClassTypePtr type = archive.compilation_unit()->get_class("__torch__.Module");
  std::vector<std::string> keys(type->numAttributes());
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = type->getAttributeName(i);
  return keys;
}

/// An archive knows parameters only by position, and before LibTorch 2 it restores no learning rate. So names and
/// rates are kept beside it.
class ArchivedOptimizer {
 public:
  ArchivedOptimizer(torch::optim::Optimizer& optimizer, const OptimizerSetting& setting)
      : optimizer_(optimizer), groups_(optimizer, setting) {
    for (const torch::Tensor& parameter : parameters_of(optimizer)) {
      if (device_.is_cpu()) device_ = parameter.device();
    }
  }

  /// What is kept beside the archive. The archive itself differs between ranks, since it holds addresses.
  [[nodiscard]] nlohmann::json outline() const {
    nlohmann::json value{{"type", type()}, {"groups", nlohmann::json::array()}};
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const nlohmann::json options = rate_among(groups_.options(group));
      nlohmann::json& fields = value["groups"].emplace_back(options);
      fields["order"] = order_of(group);
      groups_.save_changes(group, options, fields);
    }
    return value;
  }

  [[nodiscard]] SavedState capture() const {
    SavedState saved{outline()};
    torch::serialize::OutputArchive archive;
    define_lbfgs_workspace();
    optimizer_.save(archive);
    if (!keys_of(archive).empty()) {
      saved.tensors.emplace_back("archive", as_tensor(archive));
    } else if (optimizer_.state().empty()) {
      saved.warning = concat(type(), "::save() writes nothing, so only the learning rates are saved. If it has state, ",
                             "override save() and load()");
    } else {
      fail(type(), " has state, but its save() writes nothing: override save() and load()");
    }
    return saved;
  }

  [[nodiscard]] Restoration plan(const nlohmann::json& saved, const std::vector<TensorEntry>& entries) {
    const nlohmann::json& groups = groups_.grow_to(saved, type(), /*can_add_groups=*/false);
    std::map<std::size_t, double> rates;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const auto order = json_array(groups[group], "order").get<std::vector<std::string>>();
      const std::vector<std::string> own = order_of(group);
      const auto [then, now] = std::ranges::mismatch(order, own);
      if (order != own) {
        fail("parameter group ", group, " had ", then == order.end() ? "nothing more" : "'" + *then + "'",
             " where it has ", now == own.end() ? "nothing more" : "'" + *now + "'", " now");
      }
      if (groups[group].contains("lr")) rates[group] = groups[group]["lr"].get<double>();
      groups_.compare_options(group, groups[group], groups[group]);
    }
    std::vector<torch::Tensor> archives;  // none, or one
    for (const TensorEntry& entry : entries) {
      if (entry.name != "archive") fail("it has no use for '", entry.name, "'");
      archives.push_back(empty_for(entry, torch::kCPU));
    }
    const auto commit = [self = *this, archives, rates] {
      self.groups_.install();
      for (const torch::Tensor& bytes : archives) self.load(bytes);
      for (const auto& [group, rate] : rates) self.groups_.options(group).set_lr(rate);
    };
    return {.targets = archives, .commit = commit, .warning = groups_.warning()};
  }

 private:
  [[nodiscard]] std::string type() const { return c10::demangle(typeid(optimizer_).name()); }

  [[nodiscard]] std::vector<std::string> order_of(std::size_t group) const {
    return c10::fmap(groups_[group], [](const NamedTensor& parameter) { return parameter.name; });
  }

  /// LBFGS has a list of tensors that it assigns before each use. An archive cannot hold those that it has not yet.
  void define_lbfgs_workspace() const {
    for (const auto& entry : optimizer_.state()) {
      auto* const state = dynamic_cast<torch::optim::LBFGSParamState*>(entry.second.get());
      if (state == nullptr || !state->al()) continue;
      std::ranges::replace_if(*state->al(), [](const torch::Tensor& one) { return !one.defined(); }, torch::zeros({}));
    }
  }

  static torch::Tensor as_tensor(torch::serialize::OutputArchive& archive) {
    const auto bytes = std::make_shared<std::string>();
    archive.save_to([&](const void* data, std::size_t size) {
      bytes->append(static_cast<const char*>(data), size);
      return size;
    });
    return torch::from_blob(bytes->data(), {std::ssize(*bytes)}, [bytes](void*) {}, torch::kByte);
  }

  /// Without a device, every rank's state would land on rank 0's GPU.
  void load(const torch::Tensor& bytes) const {
    try {
      torch::serialize::InputArchive archive;
      archive.load_from(static_cast<const char*>(bytes.data_ptr()), bytes.nbytes(), device_);
      optimizer_.load(archive);
    } catch (const c10::Error& error) {
      fail(type(), "::load() cannot read what was saved: ", error.what_without_backtrace());
    }
  }

  torch::optim::Optimizer& optimizer_;
  ParameterGroups groups_;
  torch::Device device_ = torch::kCPU;
};

}  // namespace ddpnode::detail
