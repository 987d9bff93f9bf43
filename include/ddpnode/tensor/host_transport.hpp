// The default transports: shared memory and MPI.
#pragma once

#include <condition_variable>
#include <ddpnode/base/trace.hpp>
#include <ddpnode/tensor/transfer.hpp>
#include <ddpnode/tensor/transport.hpp>
#include <ddpnode/tensor/two_level_reduction.hpp>
#include <mutex>
#include <thread>

namespace ddpnode::detail {

/// For CPU tensors. A thread reduces while backward runs, and the caller does what is left in finish().
/// Below MPI_THREAD_MULTIPLE there is no thread.
class HostTransport final : public Transport {
 public:
  HostTransport(const Call& call, const TransportRequest& request)
      : monitor_(call.context().monitor), compress_(request.compress), reduction_(make_reduction(call, request.bytes)) {
    if (call.context().threads_may_call_mpi) thread_ = std::thread([this] { serve(); });
  }

  ~HostTransport() override {
    set_mode(Mode::stopped);
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] const at::Tensor& arena() const override { return reduction_->arena(); }

  void start_sum(const at::Tensor& part) override {
    reduction_->post(part, Combination::sum, compress_);
    set_mode(Mode::working);
  }

  void finish(const Call& call) override {
    set_mode(Mode::resting);
    const std::scoped_lock turn(polling_);
    if (failure_) call.context().give_up(concat(call.name(), " failed: ", *failure_));
    reduction_->finish(call);
  }

  void broadcast(const Call& call, const std::vector<at::Tensor>& tensors) override {
    broadcast_tensors(call, tensors, 0);
  }

 private:
  enum class Mode : std::uint8_t { resting, working, stopped };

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
    const std::unique_lock turn(polling_, std::try_to_lock);
    if (!turn) return false;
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
  Mode mode_ = Mode::resting;
  std::thread thread_;
};

/// For tensors on a device that no back end serves: they are copied to the host and back.
class StagedTransport final : public Transport {
 public:
  StagedTransport(const Call& call, const TransportRequest& request)
      : host_(call, request), arena_(torch::zeros_like(host_.arena(), request.device)) {}

  [[nodiscard]] const at::Tensor& arena() const override { return arena_; }

  void start_sum(const at::Tensor& part) override {
    const auto offset = static_cast<std::size_t>(part.storage_offset() * part.element_size());
    pending_.emplace_back(part, alias_of(host_.arena(), offset, part.scalar_type(), part.sizes()).copy_(part));
    host_.start_sum(pending_.back().second);
  }

  void finish(const Call& call) override {
    host_.finish(call);
    for (const auto& [part, copy] : std::exchange(pending_, {})) part.copy_(copy);
  }

  void broadcast(const Call& call, const std::vector<at::Tensor>& tensors) override { host_.broadcast(call, tensors); }

 private:
  HostTransport host_;
  at::Tensor arena_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pending_;
};

/// The back end's transport, else a default one. Nothing if a rank on its own needs none. Collective.
inline std::unique_ptr<Transport> connect(const Call& call, const Backend& backend, const TransportRequest& request) {
  if (auto transport = backend.connect ? backend.connect(call, request) : nullptr) return transport;
  const Context& context = call.context();
  if (context.topology.size() == 1) return nullptr;
  const auto warn = [&](const char* text) {
    if (context.topology.is_global_master()) context.log.write(LogLevel::warning, text);
  };
  if (!context.threads_may_call_mpi) {
    warn("MPI was started below MPI_THREAD_MULTIPLE, so gradients are reduced after backward instead of during it");
  }
  if (request.device.is_cpu()) return std::make_unique<HostTransport>(call, request);
  warn(
      "GPU gradients go through host memory, which is slow. Include <ddpnode/nccl.hpp> and pass "
      "{.backend = ddpnode::nccl()} to DistributedDataParallel");
  return std::make_unique<StagedTransport>(call, request);
}

}  // namespace ddpnode::detail
