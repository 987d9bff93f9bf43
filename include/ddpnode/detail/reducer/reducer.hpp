// The course of a reduction. Buckets leave as backward fills them. At its end, one message settles whether all ranks
// are at the same step and have succeeded, how many samples they had, and which parameters they used.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include <bit>
#include <ddpnode/detail/optim/tied.hpp>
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
class Reducer {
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
      model_.look();
    });
    device_ = model_.device();
    call.agree(call.name() + describe_options(), failure);
    const std::vector<NamedTensor> state = state_of(model_.module());
    require_same_state(call, state, 0);
    require_same(call, describe_gradients(), 0);
    number_ = static_cast<std::size_t>(context.ddp_models++);
    used_.resize(compared_ = parameters_.size());
    agreed_buffer_bytes_ = buffer_bytes();
    make_buckets(call);
    broadcast(call, tensors_of(state));
    context.reducers.push_back(this);
  }
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer() {
    std::erase(context_.reducers, this);
    if (!drift_watch_) return;
    if (model_.is_kept_alive()) failure_of([&] { model_.look(); });  // no backward may have shown what was added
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
      look_at_model();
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
  void look_at_model() {
    model_.look();
    // Backward may have come to a new parameter before it had a hook.
    while (used_.size() < parameters_.size()) used_.push_back(parameters_[used_.size()].tensor.grad().defined());
  }

  /// Between steps: gives all ranks rank 0's values of the parameters that are new. Collective if there are any.
  bool share_new_parameters() {
    look_at_model();
    const std::vector<NamedTensor> added = new_parameters();
    if (added.empty()) return false;
    const MpiCall call(context_, "taking in new parameters" + label());
    call.agree();
    require_same_state(call, added, 0);
    broadcast_tensors(call, tensors_of(added), 0);
    compared_ = parameters_.size();
    share_buffers(call);
    return true;
  }

  /// Between steps: what each reduction does with the buffers. Collective.
  void share_buffers(const MpiCall& call) {
    look_at_model();
    call.agree(concat(call.name(), ", with buffers of ", buffer_bytes(), " bytes"));
    if (model_.broadcasts_buffers()) broadcast_tensors(call, model_.buffers(), 0);
  }

  /// See DistributedDataParallel::shard and ShardedSteps.
  void shard(torch::optim::Optimizer& optimizer, bool known_loop) {
    const at::NoGradGuard no_grad;
    const MpiCall call(context_, "shard");
    const auto failure = failure_of([&] { require_shardable(optimizer); });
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
    const std::shared_ptr<const Shares> shares = buckets_->shares();
    std::vector<at::Tensor> whole;
    std::vector<at::Tensor> own;  // measured by runs even if they are whole, so that all steps round alike
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      const NamedTensor& parameter = parameters_[index];
      const at::Tensor& gradient = parameter.tensor.grad();
      if (!gradient.defined() || !model_.still_has(index)) continue;
      whole.push_back(gradient);
      const Runs* const runs = runs_of(parameter.tensor, shares.get());
      for (const Run& run : runs != nullptr ? *runs : Runs()) own.push_back(view_of(gradient, run));
    }
    const at::Tensor squares = sum_of_squares(shares ? own : whole, device_);
    at::Tensor norm = (shares ? sum_over_ranks(squares) : squares).sqrt();
    if (std::isinf(most)) return norm;
    const auto scale = [&] {
      scale_to_norm(sharded_ && sharded_->gradients_are_partial() ? own : whole, norm, most, !clock());
    };
    sharded_ ? sharded_->change_gradients(scale) : scale();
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
  StepTimer timer;                ///< hears of each wait, once a loop has started it

 private:
  enum class Phase : std::uint8_t {
    idle,
    driven,  // by backward() above, which ends the reduction
    hooked,  // by the user's own loss.backward(); autograd's last callback ends it
  };
  static constexpr std::size_t whole_gradients = 4;  // the vote between a Piggyback's and those of SampleWeights
  static constexpr const char* lost_count = "backward got a sample count under no_sync(), but none after it";

  [[nodiscard]] bool paused() const { return pause_token.use_count() > 1; }

  [[nodiscard]] std::string describe_options() const {
    return concat(" (", c10::DeviceTypeName(device_.type(), true), options_.backend ? ", a back end" : "",
                  options_.bytes ? concat(", buckets of ", *options_.bytes, " bytes") : "",
                  model_.broadcasts_buffers() ? "" : ", own buffers", options_.compress ? ", bf16 compression)" : ")");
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

  void require_shardable(torch::optim::Optimizer& optimizer) const {
    if (dynamic_cast<Shardable*>(&optimizer) == nullptr) {
      fail("only ddpnode::FusedAdamW, FusedAdam and FusedSGD can be sharded, not ",
           c10::demangle(typeid(optimizer).name()));
    }
    if (sharded_) fail("this model has a sharded optimiser already");
    for (const NamedTensor& parameter : parameters_) {
      if (parameter.tensor.is_complex()) fail(parameter.name, " is complex, which cannot be sharded");
    }
    require_parameters_among(tensors_of(parameters_), parameters_of(optimizer));
    if (!aliases_among(parameters_of(optimizer)).empty())
      fail("parameters that are tied by set_data() cannot be sharded: register one tensor under both names");
  }

  /// The parameters that have, or now need, a place in the buckets.
  [[nodiscard]] std::vector<bool> trainable() const {
    std::vector<bool> flags(parameters_.size());
    for (std::size_t index = 0; index < flags.size(); ++index) {
      flags[index] = model_.still_has(index) &&
                     (parameters_[index].tensor.requires_grad() || (buckets_ && buckets_->holds(index)));
    }
    return flags;
  }

  [[nodiscard]] std::vector<NamedTensor> new_parameters() const {
    return {parameters_.begin() + static_cast<std::ptrdiff_t>(compared_), parameters_.end()};
  }

  /// Why the buckets must be made anew, or nothing.
  [[nodiscard]] std::string changes() const {
    std::string text;
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      const auto& [name, tensor] = parameters_[index];
      if (index >= compared_) {
        text += concat(", having added ", name, ' ', describe(tensor));
      } else if (buckets_->holds(index) && !buckets_->fits(index)) {
        text +=
            concat(", having changed ", name, " to ", describe(tensor), " with strides ", list_of(tensor.strides()));
      } else if (!buckets_->holds(index) && tensor.requires_grad() && model_.still_has(index)) {
        text += concat(", having unfrozen ", name);
      }
    }
    return text;
  }

  [[nodiscard]] std::size_t buffer_bytes() const {
    std::size_t bytes = 0;
    for (const at::Tensor& buffer : model_.buffers()) bytes += buffer.nbytes();
    return model_.broadcasts_buffers() ? bytes : 0;
  }

  [[nodiscard]] std::string label() const { return number_ > 0 ? concat(" of model ", number_ + 1) : ""; }
  [[nodiscard]] std::string step_name() const { return concat("backward of step ", step, label()); }

  void make_buckets(const MpiCall& call) {
    buckets_ = std::make_unique<GradientBuckets>(call, parameters_, trainable(), device_, options_);
    disagreements_ = context_.disagreements;
    is_first_ = true;
  }

  void broadcast(const MpiCall& call, const std::vector<at::Tensor>& tensors) {
    if (buckets_->transport() != nullptr && !tensors.empty()) buckets_->transport()->broadcast(call, tensors);
  }

  /// Since ranks were in different calls, some may have started sums that the others have not. All ranks know of that.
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
    used_[index] = true;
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

  /// Of all models, since any may follow this one. The copies are this one's, and go with its next reduction.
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
      look_at_model();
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
    look_at_model();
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
    used_.resize(parameters_.size());  // look_at_model() may have failed halfway
    const std::string changed = changes();
    const bool anew = is_out_of_step() || !changed.empty();
    if (anew || is_first_) {
      const Span span("ddp", "wait for other ranks");
      const Timed blocked(timer, TimeUse::blocked);
      const MpiCall call(context_, step_name());
      ControlMessage own;
      reducing_.enter_into(own, context_.world.rank());
      learn_total(SampleWeights::total(agree_and_combine(call, call.name() + changed, own)));
      if (compared_ < parameters_.size()) {
        require_no_drift(call, new_parameters(), "After adding parameters, call ddpnode::broadcast(job, model)");
        compared_ = parameters_.size();
      }
      if (anew) make_buckets(call);
      is_first_ = false;
    }
    if (expected_samples > 0) guess_ = expected_samples;
    if (context_.world.size() == 1) guess_ = static_cast<double>(std::max<std::int64_t>(reducing_.samples(), 1));
    factor_ = reducing_.factor(guess_, context_.world.size());
    span_.emplace("ddp", "backward");
  }

  /// A power of two changes no rounding, so a resumed run gets the same bits, though it has seen other totals.
  void learn_total(std::int64_t samples) {
    if (samples > 0) guess_ = static_cast<double>(std::bit_floor(static_cast<std::uint64_t>(samples)));
  }

  /// A rank that has failed still completes all sums. So the others' GPUs do not hang, and training can go on.
  void end(const std::optional<std::string>& failure, Piggyback* piggyback) {
    const at::NoGradGuard no_grad;
    span_.reset();
    phase_ = Phase::idle;
    std::vector<bool> used = std::exchange(used_, std::vector<bool>(used_.size()));
    auto carried = std::exchange(carried_, {});
    const MpiCall call(context_, step_name());
    if (const auto stuck = torch_failure_of([&] { buckets_->submit_the_rest(used, factor_); })) {
      context_.give_up(concat(context_.topology.name_of(context_.world.rank()), ": ", call.name(),
                              " failed: ", failure.value_or(*stuck)));
    }
    StepMessage own{
        .signature = call.name() + (sharded_ ? sharded_->signature() : ""), .failure = failure, .piggyback = piggyback};
    if (buffer_bytes() != agreed_buffer_bytes_)
      own.signature += concat(", with buffers now of ", buffer_bytes(), " bytes");
    reducing_.enter_into(own.control, context_.world.rank());
    if (!sharded_ || sharded_->needs_whole_gradients()) own.control.votes[whole_gradients] = 0;
    const Timed blocked(timer, TimeUse::blocked);
    std::optional<Span> span(std::in_place, "ddp", "wait for other ranks");
    std::ranges::copy(take_followers(), std::back_inserter(used));
    auto [all, objection] = exchange_message(call, own, used, buckets_->transport());
    span.emplace("ddp", "wait for gradients");
    const bool whole = all.votes[whole_gradients] != abstention;
    if (is_out_of_step()) buckets_->abandon();
    if (!objection) objection = SampleWeights::objection(all, call);
    buckets_->finish(call, used, SampleWeights::correction(all, guess_, context_.world.size()), whole);
    if (sharded_) sharded_->note_reduction(whole);
    if (objection) throw CollectiveError(*objection);

    reduced_samples = SampleWeights::total(all);
    learn_total(reduced_samples);
    agreed_buffer_bytes_ = buffer_bytes();
    if (context_.world.size() > 1 && model_.broadcasts_buffers()) broadcast(call, model_.buffers());
    if (carried.contains(number_)) carried.at(number_).put_back(used);
    reduced_ = c10::fmap(parameters_, mark_of);
    for (Reducer* other : context_.reducers) other->carried_.erase(number_);  // out of date
    if (drift_watch_) drift_watch_->note_reduction();
    ++step;
    span.reset();
    for (Reducer* other : context_.reducers) {
      if (used[parameters_.size() + other->number_]) other->follow(reducing_, carried);
    }
  }

  Context& context_;
  BucketOptions options_;
  WrappedModel model_;
  const std::vector<NamedTensor>& parameters_ = model_.parameters();
  std::size_t compared_ = 0;  // the first so many of those have had the same values on all ranks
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
  std::vector<bool> used_;           // since the last reduction
  SampleWeights weights_;            // the same
  std::set<std::size_t> followers_;  // the same, by their numbers
  Reducer* leader_ = nullptr;
  SampleWeights reducing_;
  std::vector<GradientMark> reduced_;                // as the last reduction left them
  std::map<std::size_t, CarriedGradients> carried_;  // by the models' numbers
  double guess_ = 1;                                 // at the samples of all ranks
  double factor_ = 1;
  std::weak_ptr<void> callback_;
  std::optional<Span> span_;
};

}  // namespace ddpnode::detail
