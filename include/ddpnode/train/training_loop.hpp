// The loop behind Trainer. It knows batches only as work to run, so it is compiled once for all data sets.
#pragma once

#include <ddpnode/train/core_share.hpp>
#include <ddpnode/train/feed.hpp>
#include <ddpnode/train/metric_log.hpp>
#include <ddpnode/train/modes.hpp>
#include <ddpnode/train/trainer_options.hpp>

namespace ddpnode::detail {

/// What a checkpoint holds of the loop.
struct LoopState {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  std::int64_t end_position = 0;  ///< with `seed`, what `position` refers to
  std::uint64_t seed = 0;
  std::vector<double> first_learning_rates{};
  decltype(MetricSums::sums) epoch_sums{};
  Metrics last_epoch{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoopState, step, epoch, position, end_position, seed, first_learning_rates,
                                   epoch_sums, last_epoch)

class TrainingLoop {
 public:
  TrainingLoop(const Job& job, std::shared_ptr<torch::nn::Module> model, torch::optim::Optimizer& optimizer,
               TrainerOptions given)
      : options(prepared(job, *model, optimizer, std::move(given))),
        job_(job),
        model_(std::move(model)),
        optimizer_(optimizer),
        ddp_(job, model_, options.ddp),
        log_(job.context(), options.metrics_file) {
    if (const auto parameters = model_->parameters(); !parameters.empty()) device = parameters.front().device();
    if (options.checkpoint_directory.empty()) return;
    CheckpointOptions saving = options.checkpoints;
    saving.preemption = saving.preemption.value_or(true);
    checkpoints.emplace(job, options.checkpoint_directory, saving);
    checkpoints->track("model", *model_);
    checkpoints->track("optimizer", optimizer);
    checkpoints->track("trainer", state_);
  }

  Metrics fit(Feed& training, Feed* validation) {
    begin(training);
    while (!is_finished() || is_at_epoch_end()) {
      for (std::int64_t left = training.open(state_.epoch, state_.position); left > 0 && !is_finished();) {
        const std::int64_t batches = std::min(left, options.accumulate);
        left -= batches;
        step(training, batches);
        if (left > 0 && !is_finished() && checkpoints && checkpoints->due(state_.step)) save();
      }
      if (is_finished() && !is_at_epoch_end()) break;
      end_epoch(validation);
    }
    if (checkpoints && unsaved_) save();
    if (checkpoints) checkpoints->wait();
    return state_.last_epoch;
  }

  Metrics evaluate(Feed& feed) {
    const MetricSums sums = measure(feed, false);
    log_.write({"evaluation", state_.epoch, state_.step, sums.samples(), sums.means()});
    return sums.means();
  }

  [[nodiscard]] Progress progress() const {
    const double epochs =
        static_cast<double>(state_.epoch) +
        static_cast<double>(state_.position) / static_cast<double>(std::max<std::int64_t>(state_.end_position, 1));
    return {state_.step, state_.epoch, epochs, options.epochs > 0 ? epochs / static_cast<double>(options.epochs) : 1};
  }

  const TrainerOptions options;
  torch::Device device = torch::kCPU;
  std::vector<std::function<void(const Progress&)>> step_callbacks;
  std::vector<std::function<void(const Progress&, const Metrics&)>> epoch_callbacks;
  bool wants_to_stop = false;
  std::optional<Checkpointer> checkpoints;

 private:
  static TrainerOptions prepared(const Job& job, const torch::nn::Module& model, torch::optim::Optimizer& optimizer,
                                 TrainerOptions options) {
    const Call call(job.context(), "Trainer");
    std::string signature;
    const auto failure = failure_of([&] {
      signature = checked_signature(options);
      require_parameters_of(model, optimizer);
    });
    agree(call, job.context().world, signature, failure);
    const int share = share_of_cores(call);
    if (options.threads || !lookup("OMP_NUM_THREADS")) torch::set_num_threads(options.threads.value_or(share));
    return options;
  }

  [[nodiscard]] bool is_finished() const {
    return stopped_ || state_.epoch >= options.epochs || (options.max_steps && state_.step >= *options.max_steps);
  }

  /// An epoch whose batches are all done gets its validation and callbacks, even at max_steps.
  [[nodiscard]] bool is_at_epoch_end() const { return state_.position == state_.end_position && !stopped_; }

  void begin(Feed& training) {
    stopped_ = wants_to_stop = false;
    if (training.batches_per_epoch() == 0)
      throw CollectiveError("cannot train: the data set does not fill a single batch");
    if (!std::exchange(has_begun_, true)) {
      for (torch::Generator& generator : default_generators(device)) {
        const std::scoped_lock lock(generator.mutex());
        generator.set_current_seed(text_hash(concat(options.seed, " for rank ", job_.topology().rank())));
      }
      if (checkpoints) checkpoints->resume();
    }
    if (state_.position > 0 && (state_.end_position != training.end_position() || state_.seed != options.seed)) {
      if (job_.topology().is_global_master()) {
        job_.log().warning("the data set's size or the seed has changed, so epoch ", state_.epoch + 1, " begins again");
      }
      state_.position = 0;
      state_.epoch_sums.clear();
    }
    state_.end_position = training.end_position();
    state_.seed = options.seed;
    if (!model_->is_training()) model_->train();
    window_ = own_ = {};
    window_start_ = Clock::now();
  }

  StepResult run(Feed& feed) const {
    std::optional<Bf16Autocast> autocast;
    if (options.bf16) autocast.emplace(device.type());
    return feed.run();
  }

  /// A rank whose batch fails still joins in with the reduction, so that all ranks can throw the same error.
  void accumulate_gradients(Feed& feed, std::int64_t batches) {
    std::optional<std::string> failure;
    MetricSums sums;
    for (std::int64_t batch = 1; batch <= batches; ++batch) {
      StepResult result;
      std::int64_t samples = 0;
      const auto work = [&] {
        const std::vector<std::size_t>& indices = feed.next();
        if (indices.empty()) return;
        result = run(feed);
        const double loss = sums.add(result, std::ssize(indices));
        if (!std::isfinite(loss))
          fail("the loss is ", std::isnan(loss) ? "nan" : concat(loss), " on the batch that starts with sample ",
               indices.front());
        if (!result.loss.requires_grad()) fail("the loss does not depend on any parameter that requires a gradient");
        samples = std::ssize(indices);
      };
      if (!failure) failure = torch_failure_of(work);
      if (batch == batches) {
        ddp_.backward(result.loss, samples);
      } else if (const NoSync later = ddp_.no_sync(); !failure) {
        failure = torch_failure_of([&] { ddp_.backward(result.loss, samples); });
      }
    }
    agree(Call(job_.context(), concat("step ", state_.step + 1)), failure);
    own_.add(sums);
  }

  void step(Feed& feed, std::int64_t batches) {
    const Span span("trainer", "step");
    follow_schedule();
    model_->zero_grad(/*set_to_none=*/true);  // as after a resume, so that unused parameters fare the same
    ddp_.set_step(state_.step + 1);
    accumulate_gradients(feed, batches);
    if (options.clip_norm &&
        !std::isfinite(torch::nn::utils::clip_grad_norm_(model_->parameters(), *options.clip_norm))) {
      throw CollectiveError(concat("step ", state_.step + 1, " failed: the loss is finite, but the gradients are not"));
    }
    {
      const Span updating("trainer", "optimizer");
      optimizer_.step();
    }
    ++state_.step;
    state_.position = feed.position();
    unsaved_ = true;
    if (options.log_every > 0 && state_.step % options.log_every == 0) report_window();
    for (const auto& callback : step_callbacks) callback(progress());
    if (!step_callbacks.empty()) agree_on_stopping();
  }

  void follow_schedule() {
    if (!options.schedule) return;
    const double factor = options.schedule(progress());
    if (!(factor >= 0) || std::isinf(factor)) fail("the schedule gives ", factor, " for step ", state_.step + 1);
    auto& groups = optimizer_.param_groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      if (group == state_.first_learning_rates.size())
        state_.first_learning_rates.push_back(groups[group].options().get_lr());
      groups[group].options().set_lr(state_.first_learning_rates[group] * factor);
    }
  }

  void agree_on_stopping() {
    const Call call(job_.context(), "the end of the callbacks");
    agree(call);
    stopped_ = reduce_numbers<1>(call, job_.context().world, {wants_to_stop ? 1 : 0}, MPI_MAX)[0] != 0;
  }

  void collect_sums() {
    const MetricSums all = std::exchange(own_, {}).over_all_ranks(job_.context());
    window_.add(all);
    MetricSums epoch{std::move(state_.epoch_sums)};
    epoch.add(all);
    state_.epoch_sums = std::move(epoch.sums);
  }

  void report_window() {
    collect_sums();
    const auto& groups = optimizer_.param_groups();
    log_.write({"steps", state_.epoch + 1, state_.step, window_.samples(), window_.means(),
                groups.empty() ? 0 : groups.front().options().get_lr(),
                static_cast<double>(window_.samples()) / since(window_start_).count()});
    window_ = {};
    window_start_ = Clock::now();
  }

  void end_epoch(Feed* validation) {
    collect_sums();
    const MetricSums sums{state_.epoch_sums};
    Metrics metrics = sums.means();
    state_.position = state_.end_position;
    if (validation != nullptr) {
      const auto start = Clock::now();
      for (const auto& [name, value] : measure(*validation, true).means()) metrics["validation_" + name] = value;
      window_start_ += Clock::now() - start;
    }
    const auto scored = metrics.find(options.best_metric.empty() ? "validation_loss" : options.best_metric);
    if (scored == metrics.end() && !options.best_metric.empty()) {
      std::string names;
      for (const auto& metric : metrics) names += concat(names.empty() ? "" : ", ", metric.first);
      throw CollectiveError(concat("best_metric is '", options.best_metric, "', but the metrics are ", names));
    }
    ++state_.epoch;
    state_.position = 0;
    state_.epoch_sums.clear();
    state_.last_epoch = metrics;
    unsaved_ = true;
    log_.write({"epoch", state_.epoch, state_.step, sums.samples(), metrics});
    for (const auto& callback : epoch_callbacks) callback(progress(), metrics);
    if (!epoch_callbacks.empty()) agree_on_stopping();

    if (!checkpoints) return;
    const bool due = !is_finished() && checkpoints->due(state_.step);
    if (scored != metrics.end()) return save(scored->second);
    if (due || (options.checkpoints.every_steps == 0 && !options.checkpoints.every)) save();
  }

  /// Inside fit() the job can be preempted between two batches. The next run then evaluates from the start.
  MetricSums measure(Feed& feed, bool inside_fit) {
    const Span span("trainer", "evaluate");
    EvaluationMode mode(*model_, device);
    MetricSums sums;
    const std::int64_t batches = feed.open(0, 0);
    if (batches == 0) throw CollectiveError("cannot evaluate: the data set is empty");
    for (std::int64_t batch = 1; batch <= batches; ++batch) {
      const auto failure = torch_failure_of([&] {
        if (const std::int64_t samples = std::ssize(feed.next()); samples > 0) sums.add(run(feed), samples);
      });
      agree(Call(job_.context(), concat("evaluation of batch ", batch)), failure);
      if (inside_fit && checkpoints && checkpoints->due(state_.step)) mode.as_in_training([&] { save(); });
    }
    return sums.over_all_ranks(job_.context());
  }

  void save(std::optional<double> score = std::nullopt) {
    collect_sums();
    unsaved_ = false;
    checkpoints->save(state_.step, score);
  }

  const Job& job_;
  std::shared_ptr<torch::nn::Module> model_;
  torch::optim::Optimizer& optimizer_;
  DistributedDataParallel<std::shared_ptr<torch::nn::Module>> ddp_;
  MetricLog log_;
  LoopState state_;
  MetricSums own_;     // this rank's, since the last collect_sums()
  MetricSums window_;  // all ranks', since the last report
  Clock::time_point window_start_;
  bool has_begun_ = false;
  bool stopped_ = false;
  bool unsaved_ = false;
};

}  // namespace ddpnode::detail
