// The course of a reduction. The ranks agree on the step before any gradient moves, buckets leave as backward
// fills them, and at the end the ranks tell each other which parameters they used.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include <ddpnode/base/trace.hpp>
#include <ddpnode/train/gradient_buckets.hpp>
#include <ddpnode/train/gradient_hooks.hpp>
#include <ddpnode/train/sample_weights.hpp>
#include <memory>
#include <optional>
#include <string>
#include <thread>

namespace ddpnode::detail {

class Reducer {
 public:
  /// Checks that all ranks have the same model, and gives them rank 0's state. Collective.
  Reducer(Context& context, const torch::nn::Module& module, DdpOptions options)
      : context_(context), options_(std::move(options)), parameters_(distinct(module.named_parameters())) {
    const Call call(context, "DistributedDataParallel");
    if (!parameters_.empty()) device_ = parameters_.front().tensor.device();
    agree(call, context.world, call.name() + describe_options(), torch_failure_of([&] { attach(); }));
    const std::vector<NamedTensor> state = state_of(module);
    require_same_state(call, state, 0);
    require_same(call, describe_gradients(), 0);
    std::any& made = context.state.try_emplace("models", 0).first->second;
    if (const int number = ++std::any_cast<int&>(made); number > 1) label_ = concat(" of model ", number);
    if (options_.broadcast_buffers) buffers_ = tensors_of(distinct(module.named_buffers()));
    agreed_buffer_bytes_ = buffer_bytes();
    buckets_ = std::make_unique<GradientBuckets>(call, parameters_, trainable(), device_, options_);
    buckets_->broadcast(call, tensors_of(state));
  }

  /// Runs backward if there is a loss, and reduces unless paused. See DistributedDataParallel::backward.
  void backward(const at::Tensor& loss, std::optional<std::int64_t> samples) {
    double seed = 1;
    const auto objection = torch_failure_of([&] {
      require_hooks();
      if (loss.defined() && loss.numel() != 1 && samples != 0) fail("the loss is ", describe(loss), ", not one number");
      if (samples) seed = weights_.add(*samples);
    });
    const auto differentiate = [&] {
      if (loss.defined() && loss.requires_grad() && seed != 0) loss.backward(torch::full_like(loss.detach(), seed));
    };
    if (paused()) {
      if (objection) fail("backward failed: ", *objection);
      differentiate();
      return;
    }
    begin(samples.has_value(), objection);
    phase_ = Phase::driven;
    end(torch_failure_of(differentiate));
  }

  /// Throws if the model has changed so that its gradients would go unnoticed.
  void require_hooks() const {
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      if (hooks_->reach(index, parameters_[index].tensor)) continue;
      fail(parameters_[index].name, " has changed its dtype or device; call to() before DistributedDataParallel");
    }
  }

  [[nodiscard]] bool paused() const { return pauses > 0; }
  [[nodiscard]] std::int64_t samples() const { return samples_; }

  int pauses = 0;
  std::int64_t step = 0;

 private:
  enum class Phase : std::uint8_t {
    idle,
    driven,  // by backward() above, which ends the reduction
    hooked,  // by the user's own loss.backward(); autograd's last callback ends it
    failed
  };

  void attach() {
    if (options_.bucket_bytes == 0U) fail("bucket_bytes must be above 0");
    for (const NamedTensor& parameter : parameters_) {
      if (parameter.tensor.device() == device_) continue;
      fail("the model must be on one device, but ", parameters_.front().name, " is on ", device_.str(), " and ",
           parameter.name, " on ", parameter.tensor.device().str());
    }
    hooks_.emplace(parameters_, [this](std::size_t index, bool arrived) { on_gradient(index, arrived); });
  }

  [[nodiscard]] std::string describe_options() const {
    return concat(" (", c10::DeviceTypeName(device_.type(), true), options_.backend.connect ? ", a back end" : "",
                  options_.bucket_bytes ? concat(", buckets of ", *options_.bucket_bytes, " bytes") : "",
                  options_.broadcast_buffers ? "" : ", own buffers",
                  options_.compression == Compression::bf16 ? ", bf16 compression)" : ")");
  }

  [[nodiscard]] std::vector<std::string> describe_gradients() const {
    std::vector<std::string> lines;
    for (const NamedTensor& parameter : parameters_) {
      const at::IntArrayRef strides = gradient_strides(parameter.tensor);
      lines.push_back(concat(parameter.tensor.requires_grad() ? "trainable " : "frozen ", parameter.name,
                             strides.empty() ? "" : " with strides " + list_of(strides)));
    }
    return lines;
  }

  /// The parameters that have, or now need, a place in the buckets.
  [[nodiscard]] std::vector<bool> trainable() const {
    std::vector<bool> flags(parameters_.size());
    for (std::size_t index = 0; index < flags.size(); ++index) {
      flags[index] = parameters_[index].tensor.requires_grad() || (buckets_ && buckets_->holds(index));
    }
    return flags;
  }

  [[nodiscard]] std::size_t buffer_bytes() const {
    std::size_t bytes = 0;
    for (const at::Tensor& buffer : buffers_) bytes += buffer.nbytes();
    return bytes;
  }

  [[nodiscard]] std::string step_name() const { return concat("backward of step ", step, label_); }

  void on_gradient(std::size_t index, bool arrived) {
    const at::NoGradGuard no_grad;
    if (phase_ == Phase::hooked && callback_.expired()) end("an earlier backward was cut short by an exception");
    if (phase_ == Phase::failed || (phase_ == Phase::idle && !paused())) begin_from_hook();
    if (!arrived) return;
    used_[index] = 1;
    if (!buckets_->holds(index)) return;
    if (phase_ == Phase::idle) {
      buckets_->adopt(index, 1);
    } else if (!buckets_->is_ready(index)) {
      buckets_->submit(index, factor_);
    } else {
      fail(parameters_[index].name, " got a second gradient within one backward, as happens when backward is nested. ",
           "Run it under no_sync(), then reduce with ddp.backward({})");
    }
  }

  void begin_from_hook() {
    if (!context_.threads_may_call_mpi && std::this_thread::get_id() != thread_) {
      fail("backward runs on a thread that may not call MPI: use ddp.backward(loss), or MPI_THREAD_MULTIPLE");
    }
    begin(false, std::nullopt);
    phase_ = Phase::hooked;
    const auto token = std::make_shared<char>();  // dies with the callback if backward throws
    callback_ = token;
    torch::autograd::Engine::get_default_engine().queue_callback([this, token] { end(std::nullopt); });
  }

  void begin(bool weighted, std::optional<std::string> objection) {
    const Call call(context_, step_name());
    const SampleWeights weights = std::exchange(weights_, {});
    if (phase_ != Phase::idle) objection = "an earlier backward failed midway; make a new DistributedDataParallel";
    if (!weighted && weights.counted()) objection = "backward got a sample count under no_sync(), but none after it";
    const std::vector<bool> wanted = trainable();
    std::string thawed;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (wanted[index] && !buckets_->holds(index)) thawed += ' ' + parameters_[index].name;
    }
    std::string signature = call.name() + (thawed.empty() ? "" : ", having unfrozen" + thawed);
    if (buffer_bytes() != agreed_buffer_bytes_) signature += concat(", with buffers now of ", buffer_bytes(), " bytes");
    agree(call, context_.world, signature, objection);
    agreed_buffer_bytes_ = buffer_bytes();
    const SampleWeights::Share share = weights.share(call);
    factor_ = share.factor;
    samples_ = share.samples;
    if (!thawed.empty()) buckets_ = std::make_unique<GradientBuckets>(call, parameters_, wanted, device_, options_);
    span_.emplace("ddp", "backward");
  }

  void end(const std::optional<std::string>& failure) {
    const at::NoGradGuard no_grad;
    span_.reset();
    const Span span("ddp", "wait for gradients");
    phase_ = Phase::failed;  // if anything below throws, some sums may never end
    const Call call(context_, step_name());
    agree(call, context_.world, "the end of " + call.name(), failure);
    buckets_->finish(call, used_anywhere(call), factor_);
    buckets_->broadcast(call, buffers_);
    ++step;
    phase_ = Phase::idle;
  }

  std::vector<std::uint8_t> used_anywhere(const Call& call) {
    const auto flags = std::make_shared<std::vector<std::uint8_t>>(used_.size());
    flags->swap(used_);
    if (context_.world.size() == 1 || flags->empty()) return *flags;
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, flags->data(), static_cast<int>(flags->size()), MPI_BYTE, MPI_BOR,
                             context_.world.get(), &request),
              "MPI_Iallreduce");
    call.wait(request, flags);
    return *flags;
  }

  Context& context_;
  DdpOptions options_;
  std::vector<NamedTensor> parameters_;
  std::vector<at::Tensor> buffers_;
  std::size_t agreed_buffer_bytes_ = 0;
  c10::Device device_ = c10::kCPU;
  std::string label_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::unique_ptr<GradientBuckets> buckets_;
  std::optional<GradientHooks> hooks_;

  Phase phase_ = Phase::idle;
  std::vector<std::uint8_t> used_ = std::vector<std::uint8_t>(parameters_.size());  // since the last reduction
  SampleWeights weights_;
  double factor_ = 1;
  std::int64_t samples_ = 0;
  std::weak_ptr<void> callback_;
  std::optional<Span> span_;
};

}  // namespace ddpnode::detail
