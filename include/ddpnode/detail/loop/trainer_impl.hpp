// The bodies of trainer.hpp: the course of training, from steps and epochs to reports and checkpoints.
#pragma once

#include <ddpnode/detail/loop/batch_runner.hpp>
#include <ddpnode/detail/loop/directions.hpp>
#include <ddpnode/detail/loop/evaluation_hooks.hpp>
#include <ddpnode/detail/loop/learning_rates.hpp>
#include <ddpnode/detail/loop/loop_state.hpp>
#include <ddpnode/detail/loop/pending_steps.hpp>
#include <ddpnode/detail/loop/time_accounts.hpp>
#include <ddpnode/detail/loop/time_left.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/state/checkpoint_impl.hpp>
#include <ddpnode/trainer.hpp>

namespace ddpnode {
namespace detail {

class TrainingLoop {
 public:
  TrainingLoop(const Job& job, std::shared_ptr<torch::nn::Module> model, torch::optim::Optimizer& optimizer,
               TrainerOptions given)
      : job_(job),
        options_(std::move(given)),
        model_(std::move(model)),
        optimizer_(optimizer),
        reducer_(make_reducer(job, model_, options_.ddp)),
        log_(job.context(), options_.metrics_file) {
    if (const auto parameters = model_->parameters(); !parameters.empty()) device_ = parameters.front().device();
    if (!options_.best_metric.empty()) directions.state(options_.best_metric, options_.checkpoints.higher_is_better);
    reducer_->checks_gradients = !options_.clip_norm && !reducer_->clock();  // else their norm shows it
    if (options_.shard_optimizer) reducer_->shard(optimizer, /*known_loop=*/true);
    if (options_.checkpoint_directory.empty()) return;
    CheckpointOptions saving = options_.checkpoints;
    saving.preemption = saving.preemption.value_or(true);
    checkpoints.emplace(job, options_.checkpoint_directory, saving);
    checkpoints->state_->stops_without_due = false;  // a run of one step never asks
    checkpoints->state_->is_higher_better = [this] { return is_higher_better(); };
    checkpoints->track("model", *model_);
    checkpoints->track("optimizer", optimizer);
    checkpoints->track("trainer", state_);
  }

  /// Collective.
  [[nodiscard]] BatchRunner runner(const ErasedDataset& dataset, const std::function<StepResult(void*)>& step,
                                   bool training) const {
    OptionalFlag node_local = options_.node_local;
    if (!training && dataset.is_shard) node_local = {};
    if (!training && options_.validation_node_local) node_local = *options_.validation_node_local;
    const SamplerOptions sampler{training && options_.shuffle, options_.seed, Remainder::uneven, node_local};
    const LoaderOptions loading{.batch_size = options_.batch_size,
                                .sampler = sampler,
                                .drop_last = training && options_.drop_last,
                                .workers = options_.workers,
                                .device = device_};
    return {job_, dataset, loading, step, options_.bf16};
  }

  Metrics fit(BatchRunner& training, std::optional<BatchRunner>& validation) {
    const auto unoptimised = scripts_as_written(*model_);
    if (checkpoints && validation && options_.best_metric.empty() && is_higher_better())
      throw CollectiveError(
          "higher_is_better would keep the checkpoint with the worst validation_loss: set best_metric");
    begin(training.loader);
    if (state_.finished && job_.topology().is_global_master()) {
      job_.log().info("finish() ended this training at step ", state_.step, ", so nothing is left to do");
    }
    try {
      train(training, validation);
      const MpiCall call(job_.context(), "the end of fit");
      reducer_->share_buffers(call);
      require_no_drift(call, common_state_of(job_.context(), *model_));
      if (checkpoints && unsaved_) save();
      if (checkpoints) checkpoints->wait();
    } catch (const Preempted&) {
      log_verdict();
      throw;
    }
    log_verdict();
    run_all(fit_callbacks);
    return state_.last_epoch;
  }

  Metrics evaluate(BatchRunner batches) {
    const auto unoptimised = scripts_as_written(*model_);
    const MetricSums sums = measure(batches, false);
    log_.write({"evaluation", state_.epoch, state_.step, sums.samples(), sums.means()});
    return sums.means();
  }

  [[nodiscard]] Progress progress() const {
    const double epochs =
        static_cast<double>(state_.epoch) +
        static_cast<double>(state_.position) / static_cast<double>(std::max<std::int64_t>(state_.end_position, 1));
    return {state_.step, state_.epoch, epochs, options_.epochs > 0 ? epochs / static_cast<double>(options_.epochs) : 1,
            first_step_};
  }

  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] torch::nn::Module& model() const { return *model_; }

  std::vector<std::function<void(const Progress&)>> step_callbacks;
  std::vector<std::function<void(const Progress&, const Metrics&)>> epoch_callbacks;
  std::vector<std::function<void(const Progress&, const Metrics&)>> report_callbacks;
  std::vector<std::function<void(Metrics&)>> metric_callbacks;
  std::vector<std::function<void()>> model_callbacks;  ///< for when it has gained parameters
  std::vector<std::function<void()>> fit_callbacks;    ///< for when fit() has done its work
  EvaluationHooks evaluation_hooks;
  Directions directions;
  bool scores_average = false;  ///< validation runs on the weights that are tracked as "ema"
  bool wants_to_stop = false;
  bool wants_to_finish = false;  ///< and so to stop
  std::optional<Checkpointer> checkpoints;

 private:
  /// Reasons not to apply a step, as the last of a Piggyback's votes. The first three are the Checkpointer's.
  enum Halt : std::uint8_t { not_finite, finish_was_called, stop_was_called };

  [[nodiscard]] bool is_finished() const {
    return stopped_ || state_.epoch >= options_.epochs || (options_.max_steps && state_.step >= *options_.max_steps);
  }

  /// An epoch whose batches are all done gets its validation and callbacks, even at max_steps.
  [[nodiscard]] bool is_at_epoch_end() const { return state_.position == state_.end_position && !stopped_; }

  /// Asked late, since early stopping may state it.
  [[nodiscard]] bool is_higher_better() const {
    return options_.best_metric.empty() ? bool(options_.checkpoints.higher_is_better)
                                        : directions.is_higher_better(options_.best_metric);
  }

  /// Takes in what the program has added to the model. Collective if it has added parameters.
  void follow_model() {
    if (!reducer_->share_new_parameters()) return;
    if (effects_) effects_.emplace(*model_, device_);
    run_all(model_callbacks);
  }

  /// The same for the optimiser. A parameter that has left the model may stay in it.
  void follow_optimizer(bool has_resumed = false) {
    if (count_listed(optimizer_) == listed_) return;
    std::vector<at::Tensor> added = parameters_of(optimizer_);
    std::erase_if(added, [&](const at::Tensor& one) { return optimised_.contains(one.unsafeGetTensorImpl()); });
    MpiCall(job_.context(), "taking in the optimiser's parameters").together([&] {
      require_parameters_among(model_->parameters(), added);
      list_parameters_once(optimizer_, has_resumed);
    });
    for (const at::Tensor& one : added) optimised_.insert(one.unsafeGetTensorImpl());
    listed_ = count_listed(optimizer_);
  }

  void follow_changes() {
    follow_model();
    follow_optimizer();
  }

  void begin(const ErasedLoader& training) {
    wants_to_stop = wants_to_finish = false;
    follow_model();
    times_ = {};
    if (training.steps(0) == 0) throw CollectiveError("cannot train: the data set does not fill a single batch");
    if (!model_->is_training()) model_->train();
    if (!std::exchange(has_begun_, true)) {
      for (torch::Generator& generator : default_generators(device_)) {
        const std::scoped_lock lock(generator.mutex());
        generator.set_current_seed(text_hash(concat(options_.seed, " for rank ", job_.topology().rank())));
      }
      first_modes_ = modes_of(*model_);
      if (checkpoints) checkpoints->resume();
      set_modes(*model_, state_.modes);
      first_step_ = state_.step;
    }
    follow_optimizer(/*has_resumed=*/first_step_ > 0);
    state_.scores_average = scores_average;
    stopped_ = state_.finished;
    if (stopped_) return;
    std::vector<int> layout;
    for (int node = 0; training.sampler.is_node_local() && node < job_.topology().node_count(); ++node)
      layout.push_back(static_cast<int>(job_.topology().ranks_on(node).size()));
    const bool has_moved = !state_.layout.empty() && state_.layout != layout;
    if (state_.position > 0 &&
        (has_moved || state_.end_position != training.sampler.end_position() || state_.seed != options_.seed)) {
      if (job_.topology().is_global_master()) {
        job_.log().warning(has_moved ? "the layout of the shards" : "the data set's size or the seed",
                           " has changed, so epoch ", state_.epoch + 1, " begins again");
      }
      state_.position = 0;
      state_.epoch_sums.clear();
    }
    state_.end_position = training.sampler.end_position();
    state_.seed = options_.seed;
    state_.layout = std::move(layout);
    window_ = own_ = {};
    pending_ = {};
    effects_.reset();
  }

  void train(BatchRunner& training, std::optional<BatchRunner>& validation) {
    const std::int64_t first = state_.step;
    time_left_.emplace(job_.context().log, job_.topology().is_global_master(), first, last_step(training.loader));
    const std::shared_ptr<void> at_end(nullptr, [this](void*) {
      time_left_.reset();
      timer() = {};
    });
    timer().start(stopwatch_of(device_));
    const Timed computing(timer(), TimeUse::compute);
    while (!is_finished() || is_at_epoch_end()) {
      run_epoch(training);
      if (is_finished() && !is_at_epoch_end()) break;
      end_epoch(validation);
    }
    if (state_.step > first && state_.position > 0) collect_sums_and_times();
  }

  /// The step at which training will end, unless it is stopped.
  [[nodiscard]] std::int64_t last_step(const ErasedLoader& training) const {
    const auto steps_from = [&](std::int64_t position) {
      return std::ceil(static_cast<double>(training.steps(position)) / static_cast<double>(options_.accumulate));
    };
    const auto later_epochs = static_cast<double>(options_.epochs - state_.epoch - 1);  // `epochs` may be INT64_MAX
    const double last = static_cast<double>(state_.step) + steps_from(state_.position) + later_epochs * steps_from(0);
    return std::min(static_cast<std::int64_t>(std::clamp(last, 0.0, 1e18)), options_.max_steps.value_or(INT64_MAX));
  }

  StepTimer& timer() { return reducer_->timer; }

  void log_verdict() const {
    const auto time = share_out(times_.fit, job_.topology());
    if (time && job_.topology().is_global_master()) job_.log().info("verdict: ", verdict_on(*time, job_.topology()));
  }

  /// Takes steps until the epoch ends or training does.
  void run_epoch(BatchRunner& training) {
    const std::int64_t first = state_.step;
    std::function<void()>& before_save = job_.context().before_save;  // a callback may save, with any Checkpointer
    const std::shared_ptr<void> unhook(nullptr, [&before_save, outer = before_save](void*) { before_save = outer; });
    before_save = [this] { catch_up(); };
    try {
      timer().enter(TimeUse::data);
      std::int64_t left = training.open(state_.epoch, state_.position);
      timer().enter(TimeUse::compute);
      while (left > 0 && !is_finished()) {
        const std::int64_t batches = std::min(left, options_.accumulate);
        left -= batches;
        step(training, batches, /*may_save=*/checkpoints && left > 0 && state_.step + 1 != options_.max_steps);
      }
    } catch (...) {
      if (!job_.context().broken) take_back_bad_steps();
      throw;
    }
    catch_up();
    if (has_step_callbacks() && !stopped_ && state_.step > first) agree_on_stopping();
  }

  /// All that the ranks must settle rides on the reduction's message. So they hear of a stop() only in the next step,
  /// which those that have called it sit out, and the others take back.
  void step(BatchRunner& training, std::int64_t batches, bool may_save) {
    const Span span("trainer", "step");
    const std::int64_t number = state_.step + 1;
    const bool stopping = wants_to_stop && effects_;
    const bool votes_on_saving = may_save && checkpoints->state_->has_stepped;  // the first due() has more to do
    Piggyback piggyback{.name = concat("step ", number), .expected_samples = usual_samples()};
    piggyback.vote = [&] {
      Piggyback::Votes votes{abstention, abstention, abstention, abstention};
      if (stopping) votes.back() = wants_to_finish ? finish_was_called : stop_was_called;
      if (votes_on_saving) std::ranges::copy(checkpoints->state_->vote(number), votes.begin());
      if (!pending_.collect(own_)) votes.back() = not_finite;
      return votes;
    };
    const std::vector<double> rates = options_.schedule ? learning_rates(optimizer_) : std::vector<double>();
    if (effects_) effects_->remember();
    if (!stopping) follow_schedule();
    model_->zero_grad(/*set_to_none=*/true);  // as after a resume, so that unused parameters fare the same
    reducer_->step = number;
    std::vector<BatchNumbers> numbers;
    try {
      if (stopping) reducer_->backward({}, 0, &piggyback);
      if (!stopping) numbers = training.accumulate_gradients(*reducer_, batches, piggyback);
    } catch (const CollectiveError&) {
      if (!is_stop(piggyback.outcome.back())) throw;
    }
    const auto [signal, seconds_left, regular, halt] = piggyback.outcome;
    if (halt == not_finite) catch_up();
    if (is_stop(halt)) {
      effects_->take_back();
      set_learning_rates(optimizer_, rates);
      note_stop(halt == finish_was_called);
      if (votes_on_saving && checkpoints->state_->is_due({signal, seconds_left, abstention}, state_.step)) save();
      return;
    }

    update(std::move(numbers), rates);
    ++state_.step;
    state_.position = training.position();
    unsaved_ = true;
    timer().end_step();
    time_left_->note_step(state_.step, state_.epoch + 1, options_.epochs);
    if (options_.log_every > 0 && state_.step % options_.log_every == 0) report_window();
    run_all(step_callbacks, progress());
    if (has_step_callbacks()) follow_changes();
    if (has_step_callbacks() && job_.topology().size() == 1 && wants_to_stop) note_stop(wants_to_finish);
    if (has_step_callbacks() && job_.topology().size() > 1 && !effects_) effects_.emplace(*model_, device_);
    if (!may_save) return;
    const bool due =
        votes_on_saving ? checkpoints->state_->is_due({signal, seconds_left, regular}, number) : save_is_due();
    if (due && effects_) agree_on_stopping();  // or this checkpoint, which may be the last, would lack a finish()
    if (due) save();
  }

  template <class Callbacks, class... Arguments>
  static void run_all(const Callbacks& callbacks, Arguments&&... arguments) {
    for (const auto& callback : callbacks) {
      const Span span("trainer", "callback");
      callback(arguments...);
    }
  }

  [[nodiscard]] bool has_step_callbacks() const { return !step_callbacks.empty() || !report_callbacks.empty(); }

  static bool is_stop(std::int64_t halt) { return halt == stop_was_called || halt == finish_was_called; }

  void note_stop(bool for_good) {
    stopped_ = true;
    if (for_good) state_.finished = unsaved_ = true;
  }

  [[nodiscard]] double usual_samples() const {
    const double full =
        static_cast<double>(options_.batch_size) * static_cast<double>(options_.accumulate) * job_.topology().size();
    return std::min(full, static_cast<double>(state_.end_position));
  }

  /// Clips, and steps the optimiser, unless something is not finite. A GPU decides that for itself if it can.
  void update(std::vector<BatchNumbers> numbers, const std::vector<double>& rates_before) {
    const Span span("trainer", "optimizer");
    join_tied_gradients(optimizer_);
    const at::Tensor norm =
        reducer_->checks_gradients ? at::Tensor() : reducer_->clip(options_.clip_norm.value_or(INFINITY));
    if (reducer_->clock()) {
      const at::Tensor skip =
          pending_.add({state_.step, state_.position, rates_before}, std::move(numbers), norm, *reducer_, device_);
      if (has_fused_step(optimizer_)) return pending_.note_update(take_fused_step(optimizer_, skip));
      catch_up();
    } else {
      if (norm.defined() && !std::isfinite(norm.item<double>())) fail_for_gradients();
      for (const BatchNumbers& batch : numbers) batch.add_to(own_);
    }
    optimizer_.step();
  }

  void follow_schedule() {
    if (!options_.schedule) return;
    const double factor = options_.schedule(progress());
    if (!(factor >= 0) || std::isinf(factor)) fail("the schedule gives ", factor, " for step ", state_.step + 1);
    scale_learning_rates(optimizer_, state_.first_learning_rates, factor);
  }

  void agree_on_stopping(TimeUse use = TimeUse::blocked) {
    const Span span("trainer", "wait for other ranks");
    const Timed waiting(timer(), use);
    const MpiCall call(job_.context(), "the end of the callbacks");
    const ControlMessage own{.counts = {wants_to_stop ? 1 : 0, wants_to_finish ? 1 : 0}};
    const ControlMessage all = agree_and_combine(call, call.name(), own);
    if (all.counts[0] > 0) note_stop(all.counts[1] > 0);
  }

  /// Waits until the device has done all steps, and throws if one was not finite. Collective.
  void catch_up() {
    const auto bad = take_back_bad_steps();
    if (!bad) return;
    const MpiCall call(job_.context(), concat("step ", state_.step + 1));
    call.agree(call.name(), bad->complaint);
    fail_for_gradients();
  }

  /// The same, but it only makes the host forget the steps that the device has skipped. Not collective.
  std::optional<PendingSteps::Bad> take_back_bad_steps() {
    auto bad = pending_.finish(job_.context(), own_);
    if (!bad) return bad;
    state_.step = bad->steps_before;
    state_.position = bad->position_before;
    state_.finished = false;
    set_learning_rates(optimizer_, bad->rates_before);
    return bad;
  }

  [[noreturn]] void fail_for_gradients() const {
    throw CollectiveError(concat("step ", state_.step + 1, " failed: the loss is finite, but the gradients are not"));
  }

  void collect_sums() {
    catch_up();
    const Timed blocked(timer(), TimeUse::blocked);
    const MetricSums all = std::exchange(own_, {}).over_all_ranks(job_.context());
    window_.add(all);
    MetricSums epoch{std::move(state_.epoch_sums)};
    epoch.add(all);
    state_.epoch_sums = std::move(epoch.sums);
  }

  void collect_sums_and_times() {
    collect_sums();
    times_.collect(job_.context(), timer());
  }

  void report_window() {
    collect_sums_and_times();
    const MetricSums sums = std::exchange(window_, {});
    const TimeAccounts::Ranks times = std::exchange(times_.window, {});
    report({"steps", state_.epoch + 1, state_.step, sums.samples(), sums.means(), reported_learning_rate(optimizer_),
            static_cast<double>(sums.samples()) / times.front().total(), share_out(times, job_.topology())});
  }

  void report(MetricRecord record) {
    record.seconds_left = time_left_->seconds();
    time_left_->clear_bar();
    log_.write(record);
    if (!report_callbacks.empty()) run_all(report_callbacks, progress(), record.all_values());
  }

  /// Ranks that differed in their metrics would differ in whether to save.
  void amend(Metrics& metrics) {
    if (metric_callbacks.empty()) return;
    run_all(metric_callbacks, metrics);
    const MpiCall call(job_.context(), "the end of on_metrics");
    call.agree();
    metrics = decode_value<Metrics>(broadcast_bytes(call, job_.context().world, encode_value(metrics), 0));
  }

  void end_epoch(std::optional<BatchRunner>& validation) {
    collect_sums_and_times();
    const Timed between_epochs(timer(), TimeUse::uncounted);
    const MetricSums sums{state_.epoch_sums};
    Metrics metrics = sums.means();
    state_.position = state_.end_position;
    if (validation) {
      for (const auto& [name, value] : measure(*validation, true).means()) metrics["validation_" + name] = value;
    }
    amend(metrics);
    const auto scored = metrics.find(options_.best_metric.empty() ? "validation_loss" : options_.best_metric);
    if (scored == metrics.end() && !options_.best_metric.empty()) {
      std::string names;
      for (const auto& metric : metrics) names += concat(names.empty() ? "" : ", ", metric.first);
      throw CollectiveError(concat("best_metric is '", options_.best_metric, "', but the metrics are ", names));
    }
    ++state_.epoch;
    state_.position = 0;
    state_.epoch_sums.clear();
    state_.last_epoch = metrics;
    unsaved_ = true;
    report({"epoch",
            state_.epoch,
            state_.step,
            sums.samples(),
            metrics,
            {},
            {},
            share_out(std::exchange(times_.epoch, {}), job_.topology())});
    run_all(epoch_callbacks, progress(), metrics);
    if (!epoch_callbacks.empty() || !report_callbacks.empty() || !metric_callbacks.empty()) {
      follow_changes();
      agree_on_stopping(TimeUse::uncounted);
    }

    if (!checkpoints) return;
    const bool due = !is_finished() && save_is_due();
    if (scored != metrics.end()) return save(scored->second);
    if (due || (options_.checkpoints.every_steps == 0 && !options_.checkpoints.every)) save();
  }

  /// Inside fit() the job can be preempted between two batches. The next run then evaluates from the start.
  MetricSums measure(BatchRunner& batches, bool inside_fit) {
    const Span span("trainer", "evaluate");
    warn_of_copies(batches.loader.sampler);
    note_modes();
    EvaluationMode mode(*model_, device_);
    MetricSums sums;
    evaluation_hooks.around([&] {
      sums = batches.evaluate(reducer_->clock(), [&] {
        if (inside_fit && save_is_due())
          evaluation_hooks.outside([&] { mode.as_in_training([&] { take_checkpoint(); }); });
      });
    });
    return sums;
  }

  /// Only the user knows whether the nodes' validation sets are shards or copies, but equal sizes are a hint.
  void warn_of_copies(const DistributedSampler& sampler) {
    const int nodes = job_.topology().node_count();
    if (!options_.node_local || !sampler.is_node_local() || options_.validation_node_local || nodes == 1) return;
    if (std::exchange(has_compared_, true)) return;
    const std::vector<std::size_t> sizes = all_gather_object(job_, sampler.size());
    if (std::ranges::min(sizes) != std::ranges::max(sizes)) return;
    warn_once_per_job(
        job_.context(),
        concat("each node evaluates ", counted(sizes.front(), "sample"),
               " of its own. If those are the same on all nodes, set validation_node_local to false, or each counts ",
               nodes, " times. If not, set it to true"));
  }

  bool save_is_due() { return checkpoints && checkpoints->due(state_.step); }

  void note_modes() {
    if (checkpoints) state_.modes = changed_modes(first_modes_, *model_);
  }

  void save(std::optional<double> score = std::nullopt) {
    note_modes();
    take_checkpoint(score);
  }

  void take_checkpoint(std::optional<double> score = std::nullopt) {
    collect_sums_and_times();  // the times for the verdict, should this save be the last
    const Timed saving(timer(), TimeUse::checkpoint);
    unsaved_ = false;
    checkpoints->save(state_.step, score);
  }

  const Job& job_;
  const TrainerOptions options_;
  torch::Device device_ = torch::kCPU;
  std::shared_ptr<torch::nn::Module> model_;
  torch::optim::Optimizer& optimizer_;
  std::shared_ptr<Reducer> reducer_;
  MetricLog log_;
  LoopState state_;
  MetricSums own_;     // this rank's, since the last collect_sums()
  MetricSums window_;  // all ranks', since the last report
  TimeAccounts times_;
  std::optional<TimeLeft> time_left_;  // while it trains
  PendingSteps pending_;
  std::optional<ForwardEffects> effects_;  // of a step that another rank's stop() may yet call off
  std::set<const void*> optimised_;        // the parameters that follow_optimizer() has seen there
  std::size_t listed_ = 0;
  Modes first_modes_;
  std::int64_t first_step_ = 0;
  bool has_begun_ = false;
  bool has_compared_ = false;  // the sizes of the nodes' validation sets
  bool stopped_ = false;
  bool unsaved_ = false;
};

}  // namespace detail

DDPNODE_INLINE Trainer::Trainer(const Job& job, std::shared_ptr<torch::nn::Module> model,
                                torch::optim::Optimizer& optimizer, const TrainerOptions& options) {
  prepare(job, *model, optimizer, options);
  loop_ = std::make_unique<detail::TrainingLoop>(job, std::move(model), optimizer, options);
}
DDPNODE_INLINE Trainer::~Trainer() = default;

DDPNODE_INLINE Metrics Trainer::run_fit(const Workload& training, const std::optional<Workload>& validation) {
  detail::BatchRunner training_batches = loop_->runner(training.dataset, training.step, true);
  std::optional<detail::BatchRunner> validation_batches;
  if (validation) validation_batches.emplace(loop_->runner(validation->dataset, validation->step, false));
  return loop_->fit(training_batches, validation_batches);
}

DDPNODE_INLINE Metrics Trainer::run_evaluation(const Workload& workload) {
  return loop_->evaluate(loop_->runner(workload.dataset, workload.step, false));
}

DDPNODE_INLINE void Trainer::on_step(std::function<void(const Progress&)> callback) {
  loop_->step_callbacks.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::on_epoch(std::function<void(const Progress&, const Metrics&)> callback) {
  loop_->epoch_callbacks.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::on_report(std::function<void(const Progress&, const Metrics&)> callback) {
  loop_->report_callbacks.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::on_metrics(std::function<void(Metrics&)> callback) {
  loop_->metric_callbacks.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::around_evaluation(std::function<void()> enter, std::function<void()> leave) {
  loop_->evaluation_hooks.add(std::move(enter), std::move(leave));
}
DDPNODE_INLINE void Trainer::stop() { loop_->wants_to_stop = true; }
DDPNODE_INLINE void Trainer::finish() { loop_->wants_to_stop = loop_->wants_to_finish = true; }
DDPNODE_INLINE bool Trainer::has_checkpoints() const { return loop_->checkpoints.has_value(); }
DDPNODE_INLINE Progress Trainer::progress() const { return loop_->progress(); }
DDPNODE_INLINE detail::TrainingLoop& Trainer::loop() const { return *loop_; }
DDPNODE_INLINE const Job& Trainer::job() const { return loop_->job(); }
DDPNODE_INLINE torch::nn::Module& Trainer::model() const { return loop_->model(); }

DDPNODE_INLINE Checkpointer& Trainer::checkpoints() {
  if (!loop_->checkpoints) detail::fail("this Trainer has no checkpoint_directory");
  return *loop_->checkpoints;
}

}  // namespace ddpnode
