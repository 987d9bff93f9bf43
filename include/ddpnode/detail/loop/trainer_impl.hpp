// The bodies of trainer.hpp: the course of training, from steps and epochs to reports and checkpoints.
#pragma once

#include <ddpnode/detail/loop/batch_runner.hpp>
#include <ddpnode/detail/loop/loop_callbacks.hpp>
#include <ddpnode/detail/loop/loop_checkpoints.hpp>
#include <ddpnode/detail/loop/reporter.hpp>
#include <ddpnode/detail/loop/stop_requests.hpp>
#include <ddpnode/detail/loop/trainer_options_impl.hpp>
#include <ddpnode/detail/loop/weight_updater.hpp>
#include <ddpnode/trainer.hpp>

namespace ddpnode {
namespace detail {

/// Owns the parts of a Trainer, and calls them in order. The Job and the optimiser must outlive it.
class TrainingLoop {
 public:
  TrainingLoop(const Job& job, std::shared_ptr<torch::nn::Module> model, torch::optim::Optimizer& optimizer,
               TrainerOptions options)
      : job_(job), options_(std::move(options)), model_(std::move(model)), optimizer_(optimizer) {}

  /// Collective.
  BatchRunner load(const ErasedDataset& dataset, std::function<StepResult(void*)> step, bool trains) {
    BatchRunner runner(job_, dataset, std::move(step), options_, device_, trains);
    if (!trains) warn_of_copies(runner.loader.sampler);
    return runner;
  }

  Metrics fit(BatchRunner& training, std::optional<BatchRunner>& validation) {
    const auto unoptimised = scripts_as_written(*model_);
    if (validation) checkpoints_.check_direction();
    begin_fit(training.loader);
    try {
      train(training, validation);
      end_fit();
    } catch (const Preempted&) {
      reporter_.log_verdict();
      throw;
    }
    reporter_.log_verdict();
    callbacks.end_of_fit.run();
    return state_.last_epoch;
  }

  Metrics evaluate(BatchRunner batches) {
    const auto unoptimised = scripts_as_written(*model_);
    const MetricSums sums = measure(batches, /*may_save=*/false);
    reporter_.report_evaluation(sums);
    return sums.means();
  }

  [[nodiscard]] Progress progress() const {
    const double fraction = options_.epochs > 0 ? state_.epochs() / static_cast<double>(options_.epochs) : 1;
    return {state_.step, state_.epoch, state_.epochs(), fraction, first_step_.value_or(0)};
  }

  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] torch::nn::Module& model() const { return *model_; }
  StopRequests& stops() { return stops_; }
  LoopCheckpoints& checkpoints() { return checkpoints_; }

  LoopCallbacks callbacks;

 private:
  /// What a step's forward and backward have given.
  struct StepOutcome {
    std::vector<BatchNumbers> batches{};  ///< this rank's
    Halt halt = Halt::none;
    std::optional<Group::Numbers> reasons_to_save{};  ///< if the step's message has carried them
  };

  /// Only the user knows whether the nodes' validation sets are shards or copies, but equal sizes are a hint.
  void warn_of_copies(const DistributedSampler& sampler) {
    const int nodes = job_.topology().node_count();
    if (!options_.node_local || !sampler.is_node_local() || options_.validation_node_local || nodes == 1) return;
    if (std::exchange(has_compared_sizes_, true)) return;
    const std::vector<std::size_t> sizes = all_gather_object(job_, sampler.size());
    if (std::ranges::min(sizes) != std::ranges::max(sizes) || !job_.topology().is_global_master()) return;
    job_.log().warning(
        "each node evaluates ", counted(sizes.front(), "sample"),
        " of its own. If those are the same on all nodes, set validation_node_local to false, or each counts ", nodes,
        " times. If not, set it to true");
  }

  void begin_fit(const ErasedLoader& training) {
    follow_model();
    if (training.steps(0) == 0) throw CollectiveError("cannot train: the data set does not fill a single batch");
    if (!model_->is_training()) model_->train();
    if (!first_step_) {
      seed_default_generators(device_, text_hash(concat(options_.seed, " for rank ", job_.topology().rank())));
      checkpoints_.resume();
      first_step_ = state_.step;
    }
    updater_.follow_optimizer(*model_, /*has_resumed=*/first_step_ > 0);
    updater_.begin_fit();
    stops_.begin_fit();
    if (!state_.finished) {
      state_.follow(training.sampler, options_.seed, job_);
    } else if (job_.topology().is_global_master()) {
      job_.log().info("finish() ended this training at step ", state_.step, ", so nothing is left to do");
    }
  }

  void train(BatchRunner& training, std::optional<BatchRunner>& validation) {
    const std::int64_t first = state_.step;
    const auto timing = reporter_.start(stopwatch_of(device_), last_step(training.loader));
    while (!is_finished() || is_at_epoch_end()) {
      run_epoch(training);
      if (is_finished() && !is_at_epoch_end()) break;
      end_epoch(validation);
    }
    if (state_.step > first && state_.position > 0) collect();
  }

  void end_fit() {
    const MpiCall call(job_.context(), "the end of fit");
    reducer_->share_buffers(call);
    require_no_drift(call, common_state_of(job_.context(), *model_));
    if (checkpoints_.checkpointer && state_.is_unsaved) save();
    checkpoints_.finish();
  }

  /// Takes steps until the epoch ends or training does.
  void run_epoch(BatchRunner& training) {
    const std::int64_t first = state_.step;
    try {
      timer().enter(TimeUse::data);
      std::int64_t left = training.open(state_.epoch, state_.position);
      timer().enter(TimeUse::compute);
      while (left > 0 && !is_finished()) {
        const std::int64_t batches = std::min(left, options_.accumulate);
        left -= batches;
        step(training, batches, /*may_save=*/left > 0 && state_.step + 1 != options_.max_steps);
      }
      updater_.catch_up();
    } catch (...) {
      if (!job_.context().broken) updater_.roll_back();
      throw;
    }
    if (callbacks.any_after_steps() && !stops_.is_stopped() && state_.step > first) stops_.agree(timer());
  }

  void step(BatchRunner& training, std::int64_t batches, bool may_save) {
    const Span span("trainer", "step");
    StepOutcome outcome = compute_gradients(training, batches, may_save);
    if (outcome.halt == Halt::not_finite) updater_.catch_up();  // which throws
    if (is_stop(outcome.halt)) return take_back_step(outcome);
    updater_.update(std::move(outcome.batches));
    state_.end_step(training.position());
    reporter_.note_step(options_.epochs);
    if (options_.log_every > 0 && state_.step % options_.log_every == 0) report_steps();
    if (callbacks.any_after_steps()) run_step_callbacks();
    if (!may_save || !checkpoints_.is_due(outcome.reasons_to_save)) return;
    if (stops_.may_be_pending()) stops_.agree(timer());  // or this checkpoint, perhaps the last, would lack a finish()
    save();
  }

  /// All that the ranks must settle in a step goes along with the reduction's message.
  StepOutcome compute_gradients(BatchRunner& training, std::int64_t batches, bool may_save) {
    const Halt requested = stops_.begin_step();
    const bool asks_if_due = may_save && checkpoints_.can_piggyback();
    Piggyback piggyback{.name = concat("step ", state_.step + 1), .expected_samples = usual_samples()};
    piggyback.own_numbers = [&] {
      const auto [signal, seconds_left, regular] = asks_if_due ? checkpoints_.own_reasons() : Group::Numbers();
      const Halt halt = updater_.has_skipped() ? Halt::not_finite : requested;
      return std::array{signal, seconds_left, regular, static_cast<std::int64_t>(halt)};
    };
    const auto halt_of_all = [&] {
      return static_cast<Halt>(std::min(piggyback.minima.back(), static_cast<std::int64_t>(Halt::none)));
    };
    StepOutcome outcome;
    updater_.begin_step();
    if (!is_stop(requested)) updater_.follow_schedule(progress());
    model_->zero_grad(/*set_to_none=*/true);  // as after a resume, so that unused parameters fare the same
    reducer_->step = state_.step + 1;
    try {
      if (is_stop(requested)) {
        reducer_->backward({}, 0, &piggyback);
      } else {
        outcome.batches = training.accumulate_gradients(*reducer_, batches, piggyback);
      }
    } catch (const CollectiveError&) {
      if (!is_stop(halt_of_all())) throw;  // else it is the failure of a step that does not count
    }
    outcome.halt = halt_of_all();
    if (asks_if_due) outcome.reasons_to_save = {piggyback.minima[0], piggyback.minima[1], piggyback.minima[2]};
    return outcome;
  }

  /// A signal or the wall time still calls for a save, but the step's own number does not.
  void take_back_step(StepOutcome& outcome) {
    stops_.take_back_step(outcome.halt);
    updater_.undo_schedule();
    if (!outcome.reasons_to_save) return;
    outcome.reasons_to_save->back() = SaveSchedule::none;
    if (checkpoints_.is_due(outcome.reasons_to_save)) save();
  }

  void report_steps() {
    collect();
    const Metrics values = reporter_.report_steps(updater_.learning_rate());
    callbacks.report.run(progress(), values);
  }

  void run_step_callbacks() {
    callbacks.step.run(progress());
    follow_model();
    updater_.follow_optimizer(*model_);
    stops_.after_step_callbacks();
  }

  void end_epoch(std::optional<BatchRunner>& validation) {
    collect();
    const Timed between_epochs(timer(), TimeUse::uncounted);
    const std::int64_t samples = state_.epoch_sums.samples();
    state_.position = state_.end_position;
    const Metrics metrics = metrics_of_epoch(validation);
    const std::optional<double> score = checkpoints_.score_in(metrics);
    state_.end_epoch(metrics);
    const Metrics values = reporter_.report_epoch(samples);
    callbacks.report.run(progress(), values);
    callbacks.epoch.run(progress(), metrics);
    if (callbacks.any_after_epochs()) {
      follow_model();
      updater_.follow_optimizer(*model_);
      stops_.agree(timer(), TimeUse::uncounted);
    }
    if (checkpoints_.is_due_after_epoch(score.has_value(), !is_finished())) save(score);
  }

  /// All take rank 0's: ranks that differed in their metrics would differ in whether to save.
  Metrics metrics_of_epoch(std::optional<BatchRunner>& validation) {
    Metrics metrics = state_.epoch_sums.means();
    if (validation) {
      for (const auto& [name, value] : measure(*validation, /*may_save=*/true).means())
        metrics["validation_" + name] = value;
    }
    if (callbacks.metrics.empty()) return metrics;
    callbacks.metrics.run(metrics);
    const MpiCall call(job_.context(), "the end of on_metrics");
    return decode_value<Metrics>(call.from_rank_0([&] { return encode_value(metrics); }));
  }

  /// If it `may_save`, the job can be preempted between two batches. The next run then evaluates from the start.
  MetricSums measure(BatchRunner& batches, bool may_save) {
    const Span span("trainer", "evaluate");
    checkpoints_.note_modes();
    EvaluationMode mode(*model_, device_);
    MetricSums sums;
    callbacks.evaluation.around([&] {
      sums = batches.evaluate(reducer_->clock(), [&] {
        if (may_save && checkpoints_.is_due())
          callbacks.evaluation.outside([&] { mode.as_in_training([&] { take_checkpoint(); }); });
      });
    });
    return sums;
  }

  void save(std::optional<double> score = std::nullopt) {
    checkpoints_.note_modes();
    take_checkpoint(score);
  }

  void take_checkpoint(std::optional<double> score = std::nullopt) {
    collect();  // the times too, for the verdict, should this save be the last
    const Timed saving(timer(), TimeUse::checkpoint);
    state_.is_unsaved = false;
    checkpoints_.checkpointer->save(state_.step, score);
  }

  void collect() { reporter_.collect(updater_.take_sums()); }

  /// Takes in what the program has added to the model. Collective if it has added parameters.
  void follow_model() {
    if (!reducer_->share_new_parameters()) return;
    stops_.follow_model();
    callbacks.new_parameters.run();
  }

  [[nodiscard]] bool is_finished() const {
    return stops_.is_stopped() || state_.epoch >= options_.epochs ||
           (options_.max_steps && state_.step >= *options_.max_steps);
  }

  /// An epoch whose batches are all done gets its validation and callbacks, even at max_steps.
  [[nodiscard]] bool is_at_epoch_end() const { return state_.position == state_.end_position && !stops_.is_stopped(); }

  /// The step at which training will end, unless it is stopped.
  [[nodiscard]] std::int64_t last_step(const ErasedLoader& training) const {
    const auto steps_from = [&](std::int64_t position) {
      return std::ceil(static_cast<double>(training.steps(position)) / static_cast<double>(options_.accumulate));
    };
    const auto later_epochs = static_cast<double>(options_.epochs - state_.epoch - 1);  // `epochs` may be INT64_MAX
    const double last = static_cast<double>(state_.step) + steps_from(state_.position) + later_epochs * steps_from(0);
    return std::min(static_cast<std::int64_t>(std::clamp(last, 0.0, 1e18)), options_.max_steps.value_or(INT64_MAX));
  }

  [[nodiscard]] double usual_samples() const {
    const double full =
        static_cast<double>(options_.batch_size) * static_cast<double>(options_.accumulate) * job_.topology().size();
    return std::min(full, static_cast<double>(state_.end_position));
  }

  StepTimer& timer() { return reducer_->timer; }

  const Job& job_;
  const TrainerOptions options_;
  std::shared_ptr<torch::nn::Module> model_;
  torch::optim::Optimizer& optimizer_;
  torch::Device device_ = model_->parameters().empty() ? torch::kCPU : model_->parameters().front().device();
  LoopState state_;
  std::optional<std::int64_t> first_step_;  // once a fit() has begun
  bool has_compared_sizes_ = false;         // of the nodes' validation sets

  // Each refers to those above it.
  std::shared_ptr<Reducer> reducer_ = make_reducer(job_, model_, options_.ddp);
  Reporter reporter_{job_.context(), options_.metrics_file, reducer_->timer, state_};
  WeightUpdater updater_{job_.context(), options_, *reducer_, optimizer_, device_, state_};
  StopRequests stops_{job_.context(), *model_, device_, state_};
  LoopCheckpoints checkpoints_{job_, options_, *model_, optimizer_, state_};
};

}  // namespace detail

DDPNODE_INLINE Trainer::Trainer(const Job& job, std::shared_ptr<torch::nn::Module> model,
                                torch::optim::Optimizer& optimizer, const TrainerOptions& options) {
  detail::prepare_training(job, *model, optimizer, options);
  loop_ = std::make_unique<detail::TrainingLoop>(job, std::move(model), optimizer, options);
}
DDPNODE_INLINE Trainer::~Trainer() = default;

DDPNODE_INLINE Metrics Trainer::run_fit(const Workload& training, const std::optional<Workload>& validation) {
  detail::BatchRunner training_batches = loop_->load(training.dataset, training.step, /*trains=*/true);
  std::optional<detail::BatchRunner> validation_batches;
  if (validation) validation_batches.emplace(loop_->load(validation->dataset, validation->step, /*trains=*/false));
  return loop_->fit(training_batches, validation_batches);
}

DDPNODE_INLINE Metrics Trainer::run_evaluation(const Workload& workload) {
  return loop_->evaluate(loop_->load(workload.dataset, workload.step, /*trains=*/false));
}

DDPNODE_INLINE void Trainer::on_step(std::function<void(const Progress&)> callback) {
  loop_->callbacks.step.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::on_epoch(std::function<void(const Progress&, const Metrics&)> callback) {
  loop_->callbacks.epoch.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::on_report(std::function<void(const Progress&, const Metrics&)> callback) {
  loop_->callbacks.report.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::on_metrics(std::function<void(Metrics&)> callback) {
  loop_->callbacks.metrics.push_back(std::move(callback));
}
DDPNODE_INLINE void Trainer::around_evaluation(std::function<void()> enter, std::function<void()> leave) {
  loop_->callbacks.evaluation.add(std::move(enter), std::move(leave));
}
DDPNODE_INLINE void Trainer::stop() { loop_->stops().request(detail::Halt::stop); }
DDPNODE_INLINE void Trainer::finish() { loop_->stops().request(detail::Halt::finish); }
DDPNODE_INLINE bool Trainer::has_checkpoints() const { return loop_->checkpoints().checkpointer.has_value(); }
DDPNODE_INLINE Progress Trainer::progress() const { return loop_->progress(); }
DDPNODE_INLINE detail::TrainingLoop& Trainer::loop() const { return *loop_; }
DDPNODE_INLINE const Job& Trainer::job() const { return loop_->job(); }
DDPNODE_INLINE torch::nn::Module& Trainer::model() const { return loop_->model(); }

DDPNODE_INLINE Checkpointer& Trainer::checkpoints() {
  if (!has_checkpoints()) detail::fail("this Trainer has no checkpoint_directory");
  return *loop_->checkpoints().checkpointer;
}

}  // namespace ddpnode
