// The steps of a reduction. Buckets are sent as backward fills them. When it ends, one message tells all ranks whether
// they are at the same step and have succeeded, how many samples they had, and which parameters they used.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include <bit>
#include <ddpnode/detail/reducer/clipping.hpp>
#include <ddpnode/detail/reducer/drift_watch.hpp>
#include <ddpnode/detail/reducer/sample_weights.hpp>
#include <ddpnode/detail/reducer/sharded_steps.hpp>
#include <ddpnode/detail/reducer/step_message.hpp>
#include <ddpnode/detail/reducer/wrapped_model.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <memory>
#include <optional>
#include <string>
#include <thread>

namespace ddpnode::detail {

/// Its hooks run on autograd's thread, while the caller of backward waits. So one thread at a time uses it.
///
/// backward() may reach the models of other Reducers, which then follow it: they only accumulate, and reduce after it,
/// with its sample counts. A rank that had no loss learns from the leader's message which ones those are.
class Reducer : NonCopyable {
 public:
  /// Checks that all ranks have the same model, and gives them rank 0's state. Collective.
  Reducer(Context& context, std::shared_ptr<const torch::nn::Module> module, BucketOptions options,
          bool broadcast_buffers)
      : context_(context),
        options_(std::move(options)),
        model_(context, std::move(module), broadcast_buffers,
               [this](std::size_t index, bool arrived) { on_gradient(index, arrived); }) {
    const MpiCall call(context, "DistributedDataParallel");
    const auto failure = torch_failure_of([&] {
      if (options_.bytes == 0U) fail("bucket_bytes must be above 0");
      model_.refresh();
    });
    device_ = model_.device();
    call.agree(call.name() + describe_options(), failure);
    const std::vector<NamedTensor> state = state_of(model_.module());
    require_same_state(call, state, 0);
    require_same(call, describe_gradients(parameters_), 0);
    number_ = static_cast<std::size_t>(context.ddp_models++);
    model_.take_used();  // gradients from before the wrapping do not count
    model_.note_synchronised();
    agreed_buffer_bytes_ = model_.buffer_bytes();
    make_buckets(call);
    broadcast(call, tensors_of(state));
    context.reducers.push_back(this);
  }
  ~Reducer() {
    std::erase(context_.reducers, this);
    if (!drift_watch_) return;
    if (model_.is_kept_alive()) failure_of([&] { model_.refresh(); });  // no backward may have shown what was added
    drift_watch_->close();
  }

  /// For a loop that may never compare the ranks. Call it on all of them.
  void watch_for_drift() {
    if (context_.world.size() > 1) drift_watch_ = DriftWatch::start(context_, parameters_);
  }

  /// Runs backward if there is a loss, and reduces unless paused. See DistributedDataParallel::backward.
  void backward(const at::Tensor& loss, std::optional<std::int64_t> samples, Piggyback* piggyback = nullptr) {
    recover();
    double weight = 1;
    auto failure = torch_failure_of([&] {
      model_.refresh();
      if (loss.defined() && loss.numel() != 1 && samples != 0) fail("the loss is ", describe(loss), ", not one number");
      if (sharded_) sharded_->begin_backward(std::nullopt);
      if (!samples && weights_.counted() && !paused()) fail(lost_count);
      if (samples && !weights_.counted() && paused()) note_carried_gradients();
      if (samples) weight = weights_.add(*samples);
    });
    const auto differentiate = [&] {
      const std::shared_ptr<void> leading = samples || !paused() ? lead() : nullptr;
      if (loss.defined() && loss.requires_grad() && weight != 0) loss.backward(torch::full_like(loss.detach(), weight));
    };
    if (paused()) {
      if (failure) fail("backward failed: ", *failure);
      const Span span("ddp", "backward");
      differentiate();
      return;
    }
    begin(piggyback != nullptr ? piggyback->expected_samples : 0);
    phase_ = Phase::driven;
    end(failure ? failure : torch_failure_of(differentiate), piggyback);
  }

  /// Notices what the program has done to the model. Throws if its gradients could not be reduced. Not collective.
  void refresh_model() { model_.refresh(); }

  /// Between steps: gives all ranks rank 0's values of the parameters that are new. Collective if there are any.
  bool share_new_parameters() {
    model_.refresh();
    const std::vector<NamedTensor> added = model_.new_parameters();
    if (added.empty()) return false;
    const MpiCall call(context_, "taking in new parameters" + label());
    call.agree();
    require_same_state(call, added, 0);
    broadcast_tensors(call, tensors_of(added), 0);
    model_.note_synchronised();
    share_buffers(call);
    return true;
  }

  /// Between steps: what each reduction does with the buffers. Collective.
  void share_buffers(const MpiCall& call) {
    model_.refresh();
    call.agree(concat(call.name(), ", with buffers of ", model_.buffer_bytes(), " bytes"));
    if (model_.broadcasts_buffers()) broadcast_tensors(call, model_.buffers(), 0);
  }

  /// See DistributedDataParallel::shard and ShardedSteps.
  void shard(torch::optim::Optimizer& optimizer, bool known_loop) {
    const at::NoGradGuard no_grad;
    const MpiCall call(context_, "shard");
    const auto failure = failure_of([&] {
      require_shardable(optimizer, parameters_);
      if (sharded_) fail("this model has a sharded optimiser already");
    });
    call.agree(concat("shard of ", counted(parameters_of(optimizer).size(), "parameter"), label()), failure);
    if (buckets_->transport() == nullptr && context_.world.size() == 1) return;
    options_.sharded = true;
    make_buckets(call);
    buckets_->adopt_parameters();
    sharded_ = std::make_shared<ShardedSteps>(context_, timer, parameters_, buckets_, optimizer, known_loop);
    auto& sharding = dynamic_cast<Shardable&>(optimizer).sharding;
    if (!sharding) sharding = std::make_shared<Sharding>();
    sharding->host = sharded_;
    reshard(call, optimizer, *sharding, buckets_->shares());
  }

  /// See DistributedDataParallel::clip_grad_norm.
  at::Tensor clip(double most) {
    const at::NoGradGuard no_grad;
    // With sharding, the norm comes from each rank's runs even if it has whole gradients, so all steps round alike.
    std::vector<at::Tensor> gradients = model_.gradients(buckets_->shares().get());
    const at::Tensor squares = sum_of_squares(gradients, device_);
    at::Tensor norm = (sharded_ ? sum_over_ranks(squares) : squares).sqrt();
    if (std::isinf(most)) return norm;
    if (sharded_) sharded_->check_gradients();
    if (sharded_ && !sharded_->gradients_are_partial()) gradients = model_.gradients();
    scale_to_norm(gradients, norm, most, /*is_synchronous=*/!clock());
    if (sharded_) sharded_->remember_gradients();
    return norm;
  }

  /// Of one double on the device, after a reduction that has succeeded. Collective.
  at::Tensor sum_over_ranks(const at::Tensor& number) {
    if (context_.world.size() > 1 && buckets_->transport() == nullptr) fail("the last backward failed");
    const Span span("ddp", "wait for a sum");
    const Timed blocked(timer, TimeUse::blocked);
    return buckets_->sum_over_ranks(MpiCall(context_, concat("a sum after step ", step - 1, label())), number);
  }

  /// Empty unless the host runs ahead of the device. Valid until the next backward.
  [[nodiscard]] DeviceClock clock() const {
    return buckets_->transport() != nullptr ? buckets_->transport()->clock() : clock_of(device_);
  }

  /// While a NoSync holds a copy of this, backward does not reduce.
  const std::shared_ptr<void> pause_token = std::make_shared<char>();
  std::int64_t step = 0;
  std::int64_t reduced_samples = 0;
  bool checks_gradients = false;  ///< then backward fails for one that is not finite. That makes the host wait
  StepTimer timer;                ///< records each wait, once a loop has started it

 private:
  enum class Phase : std::uint8_t {
    idle,
    driven,  // by backward() above, which ends the reduction
    hooked,  // by the user's own loss.backward(); autograd's last callback ends it
  };
  /// Where in the message's minima a rank asks for whole gradients: after a Piggyback's, before those of SampleWeights.
  static constexpr std::size_t whole_gradients = 4;
  static constexpr const char* lost_count = "backward got a sample count under no_sync(), but none after it";

  [[nodiscard]] bool paused() const { return pause_token.use_count() > 1; }

  [[nodiscard]] std::string describe_options() const {
    return concat(" (", c10::DeviceTypeName(device_.type(), true), options_.backend ? ", a back end" : "",
                  options_.bytes ? concat(", buckets of ", *options_.bytes, " bytes") : "",
                  model_.broadcasts_buffers() ? "" : ", own buffers", options_.compress ? ", bf16 compression)" : ")");
  }

  [[nodiscard]] std::string label() const { return number_ > 0 ? concat(" of model ", number_ + 1) : ""; }
  [[nodiscard]] std::string step_name() const { return concat("backward of step ", step, label()); }

  void make_buckets(const MpiCall& call) {
    buckets_ = std::make_unique<GradientBuckets>(call, model_, buckets_.get(), device_, options_);
    disagreements_ = context_.disagreements;
    is_first_ = true;
  }

  void broadcast(const MpiCall& call, const std::vector<at::Tensor>& tensors) {
    if (buckets_->transport() != nullptr && !tensors.empty()) buckets_->transport()->broadcast(call, tensors);
  }

  /// Whether the ranks have been in different calls since the buckets were made, so that some may have started sums
  /// that the others have not. The same on all ranks.
  [[nodiscard]] bool is_out_of_step() const { return disagreements_ != context_.disagreements; }

  /// Ends a reduction whose backward has thrown.
  void recover() {
    if (phase_ != Phase::hooked || !callback_.expired()) return;
    if (!is_out_of_step()) return end("an earlier backward was cut short by an exception", nullptr);
    phase_ = Phase::idle;
    buckets_->abandon();
  }

  void on_gradient(std::size_t index, bool arrived) {
    const at::NoGradGuard no_grad;
    recover();
    if (sharded_) sharded_->begin_backward(arrived ? std::optional(index) : std::nullopt);
    if (leader_ != nullptr) leader_->followers_.insert(number_);
    if (phase_ == Phase::idle && !paused() && leader_ == nullptr) begin_from_hook();
    if (!arrived) return;
    model_.note_used(index);
    if (checks_gradients && !is_finite(parameters_[index].tensor.grad()))
      fail("the loss is finite, but the gradients are not, first that of ", parameters_[index].name);
    if (!buckets_->fits(index)) return;
    if (phase_ == Phase::idle) {
      buckets_->store(index, 1);
    } else if (!buckets_->is_ready(index)) {
      buckets_->submit(index, factor_);
    } else {
      fail(parameters_[index].name, " got a second gradient within one backward, as happens when backward is nested. ",
           "Run it under no_sync(), then reduce with ddp.backward({})");
    }
  }

  /// Copies those of all models, since any may follow this one. This one owns the copies until its next reduction.
  void note_carried_gradients() {
    const at::NoGradGuard no_grad;
    for (const Reducer* model : context_.reducers)
      carried_.insert_or_assign(model->number_, CarriedGradients(model->parameters_, model->reduced_));
  }

  /// While the result lives, the other models follow this one.
  [[nodiscard]] std::shared_ptr<void> lead() {
    for (Reducer* other : context_.reducers) other->leader_ = other == this ? nullptr : this;
    return {nullptr, [this](void*) {
              for (Reducer* other : context_.reducers) other->leader_ = nullptr;
            }};
  }

  /// A flag for each model that the job has ever wrapped: whether it has followed this one, and should reduce now.
  [[nodiscard]] std::vector<bool> take_followers() {
    std::vector<bool> flags(static_cast<std::size_t>(context_.ddp_models));
    for (const Reducer* other : context_.reducers)
      flags[other->number_] = followers_.contains(other->number_) && !other->paused();
    followers_.clear();
    return flags;
  }

  /// Reduces what the leader's batches have left here.
  void follow(const SampleWeights& leaders, std::map<std::size_t, CarriedGradients>& carried) {
    recover();
    const auto failure = torch_failure_of([&] {
      model_.refresh();
      if (sharded_) sharded_->begin_backward(std::nullopt);
      if (weights_.counted()) fail("batches were counted for two models: give all of a step to the same backward()");
    });
    weights_ = leaders;
    carried_.insert(carried.extract(number_));
    begin(0);
    end(failure, nullptr);
  }

  void begin_from_hook() {
    if (!context_.threads_may_call_mpi && std::this_thread::get_id() != thread_) {
      fail("backward runs on a thread that may not call MPI: use ddp.backward(loss), or MPI_THREAD_MULTIPLE");
    }
    model_.refresh();
    const auto failure = weights_.counted() ? std::optional<std::string>(lost_count) : std::nullopt;
    begin(0);
    phase_ = Phase::hooked;
    const auto token = std::make_shared<char>();  // dies with the callback if backward throws
    callback_ = token;
    torch::autograd::Engine::get_default_engine().queue_callback([this, token, failure] { end(failure, nullptr); });
  }

  /// Communicates only at the first reduction, and when the buckets must be made anew.
  void begin(double expected_samples) {
    const at::NoGradGuard no_grad;
    reducing_ = std::exchange(weights_, {});
    if (carried_.contains(number_)) carried_.at(number_).add_for(reducing_);
    const std::string changed = buckets_->changes_in(model_);
    const bool anew = is_out_of_step() || !changed.empty();
    if (anew || is_first_) {
      const Span span("ddp", "wait for other ranks");
      const Timed blocked(timer, TimeUse::blocked);
      const MpiCall call(context_, step_name());
      ControlMessage own;
      reducing_.write_to(own, context_.world.rank());
      update_estimate(SampleWeights::total(agree_and_combine(call, call.name() + changed, own)));
      if (const std::vector<NamedTensor> added = model_.new_parameters(); !added.empty())
        require_no_drift(call, added, "After adding parameters, call ddpnode::broadcast(job, model)");
      model_.note_synchronised();
      if (anew) make_buckets(call);
      is_first_ = false;
    }
    if (expected_samples > 0) estimate_ = expected_samples;
    if (context_.world.size() == 1) estimate_ = static_cast<double>(std::max<std::int64_t>(reducing_.samples(), 1));
    factor_ = reducing_.factor(estimate_, context_.world.size());
    span_.emplace("ddp", "backward");
  }

  /// A power of two changes no rounding, so a resumed run gets the same bits, though it has seen other totals.
  void update_estimate(std::int64_t samples) {
    if (samples > 0) estimate_ = static_cast<double>(std::bit_floor(static_cast<std::uint64_t>(samples)));
  }

  /// A rank that has failed still completes all sums. So the others' GPUs do not hang, and training can go on.
  void end(const std::optional<std::string>& failure, Piggyback* piggyback) {
    const at::NoGradGuard no_grad;
    span_.reset();
    phase_ = Phase::idle;
    StepMessage message{.failure = failure, .used = model_.take_used()};
    auto carried = std::exchange(carried_, {});
    const MpiCall call(context_, step_name());
    if (const auto stuck = torch_failure_of([&] { buckets_->submit_the_rest(message.used, factor_); })) {
      context_.give_up(
          concat(call.topology().name_of(call.rank()), ": ", call.name(), " failed: ", failure.value_or(*stuck)));
    }
    const Timed blocked(timer, TimeUse::blocked);
    finish_sums(call, message, piggyback);

    agreed_buffer_bytes_ = model_.buffer_bytes();
    if (carried.contains(number_)) carried.at(number_).put_back(message.used);
    reduced_ = c10::fmap(parameters_, gradient_version);
    for (Reducer* other : context_.reducers) other->carried_.erase(number_);  // out of date
    if (drift_watch_) drift_watch_->note_reduction();
    ++step;
    for (Reducer* other : context_.reducers) {
      if (message.used[parameters_.size() + other->number_]) other->follow(reducing_, carried);
    }
  }

  /// Exchanges the step's message, waits for the sums, and broadcasts the buffers. Throws the same error on all ranks.
  void finish_sums(const MpiCall& call, StepMessage& message, Piggyback* piggyback) {
    std::optional<Span> span(std::in_place, "ddp", "wait for other ranks");
    ControlMessage& control = message.control;
    message.signature = call.name() + (sharded_ ? sharded_->signature() : "");
    if (const std::size_t bytes = model_.buffer_bytes(); bytes != agreed_buffer_bytes_)
      message.signature += concat(", with buffers now of ", bytes, " bytes");
    reducing_.write_to(control, call.rank());
    if (!sharded_ || sharded_->needs_whole_gradients()) control.minima[whole_gradients] = 0;
    std::ranges::copy(take_followers(), std::back_inserter(message.used));
    auto error = message.exchange(call, piggyback, buckets_->transport());

    span.emplace("ddp", "wait for gradients");
    const bool whole = control.minima[whole_gradients] != no_value;
    if (is_out_of_step()) buckets_->abandon();
    if (!error) error = SampleWeights::mismatch(control, call);
    buckets_->finish(call, message.used, SampleWeights::correction(control, estimate_, call.size()), whole);
    if (sharded_) sharded_->note_reduction(whole);
    if (error) throw CollectiveError(*error);
    reduced_samples = SampleWeights::total(control);
    update_estimate(reduced_samples);
    if (call.size() > 1 && model_.broadcasts_buffers()) broadcast(call, model_.buffers());
  }

  Context& context_;
  BucketOptions options_;
  WrappedModel model_;
  const std::vector<NamedTensor>& parameters_ = model_.parameters();
  std::size_t agreed_buffer_bytes_ = 0;
  c10::Device device_ = c10::kCPU;
  std::size_t number_ = 0;  // among the job's models
  std::thread::id thread_ = std::this_thread::get_id();
  std::unique_ptr<GradientBuckets> buckets_;
  std::int64_t disagreements_ = 0;  // the job's, when the buckets were made
  bool is_first_ = true;
  std::shared_ptr<ShardedSteps> sharded_;
  std::shared_ptr<DriftWatch> drift_watch_;

  Phase phase_ = Phase::idle;
  SampleWeights weights_;            // since the last reduction
  std::set<std::size_t> followers_;  // the same, by their numbers
  Reducer* leader_ = nullptr;
  SampleWeights reducing_;                           // those of the reduction under way
  std::vector<GradientVersion> reduced_;             // as the last reduction left them
  std::map<std::size_t, CarriedGradients> carried_;  // by the models' numbers
  double estimate_ = 1;                              // of the samples of all ranks
  double factor_ = 1;
  std::weak_ptr<void> callback_;  // expires when autograd drops the callback that ends a hooked reduction
  std::optional<Span> span_;
};

}  // namespace ddpnode::detail
