// The reducer's side of a sharded optimiser. A rank needs only its share of the gradients, and the rest of .grad() is
// then meaningless. A loop that modifies gradients itself, or adds to reduced ones, would silently get wrong results.
// So the first step gets whole gradients, and shows whether the loop does that. If not, later steps get only shares,
// and the tensors' version counters turn any modification into an error.
#pragma once

#include <ddpnode/detail/optim/tied.hpp>
#include <ddpnode/detail/reducer/gradient_buckets.hpp>
#include <set>

namespace ddpnode::detail {

inline void require_shardable(torch::optim::Optimizer& optimizer, const std::vector<NamedTensor>& of_model) {
  if (dynamic_cast<Shardable*>(&optimizer) == nullptr) {
    fail("only ddpnode::FusedAdamW, FusedAdam and FusedSGD can be sharded, not ",
         c10::demangle(typeid(optimizer).name()));
  }
  for (const NamedTensor& parameter : of_model) {
    if (parameter.tensor.is_complex()) fail(parameter.name, " is complex, which cannot be sharded");
  }
  require_parameters_among(tensors_of(of_model), parameters_of(optimizer));
  if (!aliases_in(optimizer).empty())
    fail("parameters that are tied by set_data() cannot be sharded: register one tensor under both names");
}

class ShardedSteps final : public ShardHost {
 public:
  /// `timer`, `parameters` and `buckets` belong to the reducer, which owns this and may replace the buckets. A
  /// `known_loop`, such as the Trainer's, never modifies gradients, so even its first step gets only shares.
  ShardedSteps(Context& context, StepTimer& timer, const std::vector<NamedTensor>& parameters,
               const std::unique_ptr<GradientBuckets>& buckets, const torch::optim::Optimizer& optimizer,
               bool known_loop)
      : context_(context),
        timer_(timer),
        parameters_(parameters),
        buckets_(buckets),
        loop_(known_loop ? Loop::plain : Loop::unknown) {
    for (const at::Tensor& parameter : parameters_of(optimizer)) optimised_.insert(parameter.unsafeGetTensorImpl());
  }

  /// Whether this rank asks the next reduction for all gradients. A parameter of another optimiser needs that too.
  [[nodiscard]] bool needs_whole_gradients() const {
    return loop_ != Loop::plain || std::ranges::any_of(parameters_, [&](const NamedTensor& parameter) {
             return parameter.tensor.requires_grad() && !optimised_.contains(parameter.tensor.unsafeGetTensorImpl());
           });
  }
  [[nodiscard]] bool gradients_are_partial() const { return partial_; }

  /// What the ranks must have in common at a reduction.
  [[nodiscard]] std::string signature() const { return concat(", after ", counted(updates_, "sharded update")); }

  /// Throws if backward adds to partial gradients. It has just added to that of `arrived`, if any.
  void begin_backward(std::optional<std::size_t> arrived) {
    if (!std::exchange(seen_is_current_, false)) return;
    for (std::size_t index = 0; index < seen_.size(); ++index) {
      const at::Tensor& gradient = parameters_[index].tensor.grad();
      if (!buckets_->has_gradient_of(index) || !parameters_[index].tensor.requires_grad()) continue;
      if (gradient._version() != seen_[index].version + (index == arrived ? 1 : 0)) continue;
      if (partial_) {
        fail("backward adds to the gradient of ", parameters_[index].name,
             ", of which this rank has only a share. With a ",
             "sharded optimiser, call zero_grad() after each reduction, and accumulate under no_sync()");
      }
      saw_modification_ = true;
    }
    partial_ = false;
  }

  void note_reduction(bool whole) {
    partial_ = !whole;
    has_reduced_ = true;
    remember_gradients();
  }

  /// Throws if the program has modified partial gradients since remember_gradients(). Code that respects the shares,
  /// such as clipping, calls this before its own modification, and remember_gradients() after it.
  void check_gradients() {
    for (std::size_t index = 0; seen_is_current_ && index < seen_.size(); ++index) {
      const at::Tensor& gradient = parameters_[index].tensor.grad();
      if (!gradient.defined() || gradient_version(parameters_[index]) == seen_[index]) continue;
      if (partial_) {
        fail("the gradient of ", parameters_[index].name,
             " was changed, or taken with data() or detach(), but this rank has only a share of it. With a ",
             "sharded optimiser, clip with ddp.clip_grad_norm(), or else change gradients from the first step on");
      }
      saw_modification_ = true;
    }
  }

  void remember_gradients() {
    seen_ = c10::fmap(parameters_, gradient_version);
    seen_is_current_ = true;
  }

  [[nodiscard]] Context& context() const override { return context_; }

  std::shared_ptr<const Shares> prepare_update(const MpiCall& call) override {
    if (!std::exchange(has_reduced_, false))
      call.agree();  // the others may be in a backward that this rank has skipped
    if (buckets_->transport() == nullptr) fail("the last backward failed, so a sharded optimiser cannot step");
    check_gradients();
    if (loop_ == Loop::unknown && seen_is_current_) {
      loop_ = saw_modification_ ? Loop::modifies_gradients : Loop::plain;
      if (saw_modification_) {
        warn_once_per_job(
            context_,
            "this loop changes reduced gradients, so all ranks get them whole, which is half as much traffic "
            "again. To avoid that, clip with ddp.clip_grad_norm() and accumulate under no_sync()");
      }
    }
    buckets_->adopt_parameters();
    return buckets_->shares();
  }

  void update(const MpiCall& call, const std::function<void(const std::vector<at::Tensor>&)>& update) override {
    buckets_->update_parameters(update);
    const Span span("ddp", "wait for parameters");
    const Timed blocked(timer_, TimeUse::blocked);
    buckets_->transport()->finish(call);
    ++updates_;
    if (seen_is_current_) remember_gradients();  // the kernels count as a change
  }

 private:
  enum class Loop : std::uint8_t { unknown, plain, modifies_gradients };

  Context& context_;
  StepTimer& timer_;
  const std::vector<NamedTensor>& parameters_;
  const std::unique_ptr<GradientBuckets>& buckets_;
  std::set<const void*> optimised_;
  Loop loop_;
  bool saw_modification_ = false;
  bool partial_ = false;
  bool has_reduced_ = false;  // since the last update
  std::vector<GradientVersion> seen_;
  bool seen_is_current_ = false;  // no backward has begun since
  std::int64_t updates_ = 0;
};

}  // namespace ddpnode::detail
