// Gradients through NCCL: the order of calls and streams. The host only queues work, and never waits for the GPU.
#pragma once

#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/detail/transport/nccl_watch.hpp>
#include <ddpnode/detail/transport/transport.hpp>
#include <memory>
#include <string>

namespace ddpnode::detail {

class NcclTransport final : public Transport {
 public:
  using OpenDevice = std::function<std::unique_ptr<NcclDevice>(c10::Device)>;

  /// Collective. Throws CollectiveError before NCCL starts if a GPU cannot be had, or has two ranks.
  NcclTransport(const MpiCall& call, const TransportOptions& options, const OpenDevice& open)
      : context_(call.context()), compress_(options.compress) {
    const auto on_all_ranks = [&](auto work) {
      const auto failure = torch_failure_of(work);
      call.agree(call.name(),
                 failure ? std::optional(explain_cuda_error(*failure, current_environment())) : std::nullopt);
    };
    std::unique_ptr<NcclDevice> opened;
    std::string gpu;
    on_all_ranks([&] {
      opened = open(options.device);
      gpu = opened->gpu_identity();
    });
    if (const auto error = shared_gpu_error(context_.topology, call.all_gather(gpu))) {
      throw CollectiveError(*error);
    }
    std::string id;
    on_all_ranks([&] {
      const auto bytes = static_cast<std::int64_t>(options.bytes);
      arena_ = torch::zeros({bytes}, torch::dtype(torch::kByte).device(options.device));
      opened->protect(arena_);
      if (call.rank() == 0) id = opened->make_id();
    });
    id = call.broadcast(id);
    watch_.emplace(context_, std::move(opened), arena_);
    watch_->issue(call, [&] { device().join(id, call.rank(), call.size()); });
    watch_->expect_end_of(call.name());
  }

  void start(const at::Tensor& part, Collective collective, bool exact) override {
    const Span span("ddp", "queue bucket");
    const std::string name = "an NCCL call";
    const bool compress =
        compress_ && !exact && (part.scalar_type() == at::kFloat || part.scalar_type() == at::kDouble);
    at::Tensor sent = part;
    watch_->attempt(name, [&] {
      if (compress) sent = room_to_compress(part.numel());
      device().follow_compute();
      if (compress) device().copy(sent, part);
    });
    watch_->issue(MpiCall(context_, name), [&] { device().run(sent, collective); });
    if (compress) watch_->attempt(name, [&] { device().copy(part, sent); });
  }

  [[nodiscard]] Runs share_of(const at::Tensor& part) const override {
    const std::int64_t count = part.numel() / context_.world.size();
    return {{context_.world.rank() * count, count}};
  }

  void finish(const MpiCall& call) override {
    watch_->expect_end_of(call.name());
    watch_->attempt(call.name(), [&] { device().lead_compute(); });
  }

  [[nodiscard]] DeviceClock clock() const override {
    return [this] { return device().mark_compute(); };
  }

  void broadcast(const MpiCall& call, const std::vector<at::Tensor>& tensors) override {
    broadcast_packed(tensors, arena_.device(), context_.world.rank() == 0, [&](const at::Tensor& memory) {
      watch_->attempt(call.name(), [&] {
        device().protect(memory);
        device().follow_compute();
      });
      watch_->issue(call, [&] { device().broadcast(memory); });
      finish(call);
    });
  }

 private:
  [[nodiscard]] NcclDevice& device() const { return watch_->device(); }

  /// Buckets follow each other on the stream, so one buffer serves them all.
  at::Tensor room_to_compress(std::int64_t count) {
    if (!compressed_.defined() || compressed_.numel() < count) {
      compressed_ = torch::empty({count}, arena_.options().dtype(at::kBFloat16));
      device().protect(compressed_);
    }
    return compressed_.narrow(0, 0, count);
  }

  Context& context_;
  bool compress_;
  at::Tensor compressed_;
  std::optional<NcclWatch> watch_;
};

}  // namespace ddpnode::detail
