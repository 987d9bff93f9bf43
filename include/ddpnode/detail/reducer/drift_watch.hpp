// Finds drift in a hand-written loop that never saves, when the job ends.
#pragma once

#include <ddpnode/detail/base/exit_code.hpp>
#include <ddpnode/detail/transport/drift.hpp>

namespace ddpnode::detail {

/// A parameter has drifted if the ranks differ in it both at the last reduction and when the wrapper goes. Either alone
/// is in order: ranks may perturb weights for one backward, and one rank may load others to evaluate them.
/// It looks at a few elements of each, and only on a CPU, since a GPU would make the host wait.
class DriftWatch {
 public:
  /// All ranks must start the same watches, in the same order. `parameters` must live until close().
  static std::shared_ptr<DriftWatch> start(Context& context, const std::vector<NamedTensor>& parameters) {
    auto watch = std::make_shared<DriftWatch>();
    watch->parameters_ = &parameters;
    watch->note_reduction();
    context.before_end.emplace_back([&context, watch] { watch->compare(context); });
    return watch;
  }

  void note_reduction() { at_reduction_ = c10::fmap(*parameters_, hash_first_bytes); }

  void close() {
    for (std::size_t index = 0; parameters_ != nullptr && index < parameters_->size(); ++index) {
      const NamedTensor& parameter = (*parameters_)[index];
      const auto& [name, now] = after_.emplace_back(concat('\'', parameter.name, '\''), hash_first_bytes(parameter));
      before_.emplace_back(name, index < at_reduction_.size() ? at_reduction_[index] : now);  // else it was added since
    }
    parameters_ = nullptr;
  }

 private:
  static std::uint64_t hash_first_bytes(const NamedTensor& parameter) {
    const at::Tensor& tensor = parameter.tensor;
    if (!tensor.is_cpu() || !tensor.is_non_overlapping_and_dense()) return 0;
    return hash_bytes({static_cast<const char*>(tensor.data_ptr()), std::min<std::size_t>(tensor.nbytes(), 256)});
  }

  void compare(Context& context) {
    close();
    if (context.has_named_drift) return;
    const MpiCall call(context, "the end of the job");
    const auto earlier = find_drift(call, call.name(), before_);
    auto names = earlier ? find_drift(call, call.name(), after_) : std::nullopt;
    if (!names) return;
    std::erase_if(*names, [&](const std::string& name) { return std::ranges::count(*earlier, name) == 0; });
    try {
      refuse_drift(call, *names, advice_on_drift);
    } catch (const CollectiveError& error) {
      if (context.topology.is_global_master()) context.log.write(LogLevel::error, error.what());
      forbid_exit_code_0();
    }
  }

  const std::vector<NamedTensor>* parameters_ = nullptr;
  std::vector<std::uint64_t> at_reduction_;
  Digests before_;
  Digests after_;
};

}  // namespace ddpnode::detail
