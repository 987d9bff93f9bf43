// The default transports: shared memory and MPI.
#pragma once

#include <condition_variable>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/transport/transport.hpp>
#include <ddpnode/detail/transport/two_level_reduction.hpp>
#include <mutex>
#include <thread>

namespace ddpnode::detail {

/// For CPU tensors. A thread reduces while backward runs, and the caller does what is left while it waits.
/// Only the one that holds `polling_` may poll the reduction. Below MPI_THREAD_MULTIPLE there is no thread.
class HostTransport final : public Transport {
 public:
  HostTransport(const MpiCall& call, const TransportOptions& options)
      : monitor_(call.context().monitor),
        compress_(options.compress),
        reduction_(make_reduction(call, options.bytes, options.sharded)) {
    arena_ = reduction_->arena();
    reduction_->fit_to_link(call);
    if (call.context().threads_may_call_mpi) thread_ = std::thread([this] { serve(); });
  }

  ~HostTransport() override {
    set_mode(Mode::stopped);
    if (thread_.joinable()) thread_.join();
  }

  void start(const at::Tensor& part, Collective collective, bool exact) override {
    reduction_->post(part, collective, Combination::sum, compress_ && !exact);
    set_mode(Mode::working);
  }

  [[nodiscard]] Runs share_of(const at::Tensor& part) const override { return reduction_->share_of(part); }

  void work_until(const MpiCall& call, const std::function<bool()>& done) override {
    set_mode(Mode::idle);
    const std::scoped_lock lock(polling_);
    if (failure_) call.context().give_up(concat(call.name(), " failed: ", *failure_));
    reduction_->work_until(call, done);
  }

  void finish(const MpiCall& call) override {
    work_until(call, [&] { return reduction_->idle(); });
  }

 private:
  enum class Mode : std::uint8_t { idle, working, stopped };

  void set_mode(Mode mode) {
    {
      const std::scoped_lock lock(mutex_);
      mode_ = mode;
    }
    wake_.notify_one();
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      wake_.wait(lock, [&] { return mode_ == Mode::stopped || has_work(); });
      if (mode_ == Mode::stopped) return;
      const Span span("ddp", "reduce buckets");
      for (auto moved_at = Clock::now(); has_work();) {
        lock.unlock();
        const bool moved = poll();
        lock.lock();
        if (moved) moved_at = Clock::now();
        // Spinning would take the core from backward, where the rank has none to spare.
        if (!moved) wake_.wait_for(lock, std::clamp(since(moved_at) / 4, Seconds(200e-6), Seconds(1e-3)));
      }
    }
  }

  [[nodiscard]] bool has_work() const { return mode_ == Mode::working && !failure_ && !reduction_->lane_is_idle(); }

  bool poll() {
    const std::unique_lock lock(polling_, std::try_to_lock);
    if (!lock) return false;
    bool moved = false;
    failure_ = failure_of([&] { moved = reduction_->poll(); });
    if (moved) monitor_.advance();
    return moved;
  }

  Monitor& monitor_;
  bool compress_;
  std::shared_ptr<TwoLevelReduction> reduction_;
  std::mutex polling_;
  std::optional<std::string> failure_;  // written by the thread, under polling_
  std::mutex mutex_;
  std::condition_variable wake_;
  Mode mode_ = Mode::idle;
  std::thread thread_;
};

/// For tensors on a device that no back end serves: they are copied to the host and back.
class ThroughHostTransport final : public Transport {
 public:
  ThroughHostTransport(const MpiCall& call, const TransportOptions& options) : host_(call, options) {
    arena_ = torch::zeros_like(host_.arena(), options.device);
  }

  void start(const at::Tensor& part, Collective collective, bool exact) override {
    pending_.emplace_back(part, host_part_of(part).copy_(part));
    host_.start(pending_.back().second, collective, exact);
  }

  [[nodiscard]] Runs share_of(const at::Tensor& part) const override { return host_.share_of(host_part_of(part)); }
  void work_until(const MpiCall& call, const std::function<bool()>& done) override { host_.work_until(call, done); }

  void finish(const MpiCall& call) override {
    host_.finish(call);
    for (const auto& [part, copy] : std::exchange(pending_, {})) part.copy_(copy);
  }

 private:
  [[nodiscard]] at::Tensor host_part_of(const at::Tensor& part) const {
    const auto offset = static_cast<std::size_t>(part.storage_offset() * part.element_size());
    return alias_of(host_.arena(), offset, part.scalar_type(), part.sizes());
  }

  HostTransport host_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pending_;
};

/// The back end's transport, else a default one. Nothing if a rank on its own needs none. Collective.
inline std::unique_ptr<Transport> connect(const MpiCall& call, const Connect& backend,
                                          const TransportOptions& options) {
  if (auto transport = backend ? backend(call, options) : nullptr) return transport;
  const Context& context = call.context();
  if (call.size() == 1) return nullptr;
  if (!context.threads_may_call_mpi) {
    warn_once_per_job(
        context,
        "MPI was started below MPI_THREAD_MULTIPLE, so gradients are reduced after backward instead of during it");
  }
  if (options.device.is_cpu()) return std::make_unique<HostTransport>(call, options);
  warn_once_per_job(context,
                    "GPU gradients go through host memory, which is slow. Include <ddpnode/nccl.hpp> and pass "
                    "{.backend = ddpnode::nccl()} to DistributedDataParallel");
  return std::make_unique<ThroughHostTransport>(call, options);
}

}  // namespace ddpnode::detail
