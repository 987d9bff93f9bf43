// Gradients through NCCL. This file has the order of calls, the waits and the faults. What touches CUDA and NCCL
// is behind NcclLink, so that tests can drive all of it without a GPU.
#pragma once

#include <ddpnode/base/trace.hpp>
#include <ddpnode/tensor/gpu_choice.hpp>
#include <ddpnode/tensor/transfer.hpp>
#include <ddpnode/tensor/transport.hpp>
#include <memory>
#include <string>

namespace ddpnode::detail {

/// One GPU, a stream of its own and a non-blocking communicator. No call waits for a peer; errors are thrown.
class NcclLink {
 public:
  NcclLink() = default;
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;
  virtual ~NcclLink() = default;

  /// The same text in all processes that use this GPU.
  virtual std::string gpu_identity() = 0;
  virtual std::string make_id() = 0;

  /// After any of these four, in_progress() must turn false before the communicator or the stream is used again.
  virtual void join(const std::string& id, int rank, int size) = 0;
  virtual void all_reduce(const at::Tensor& tensor) = 0;
  virtual void broadcast(const at::Tensor& tensor) = 0;
  virtual void finalize() = 0;
  /// Throws the communicator's asynchronous error, if it has one.
  virtual bool in_progress() = 0;

  /// Keeps the allocator from reusing the tensor's memory before the link's stream is done with it.
  virtual void protect(const at::Tensor& tensor) = 0;
  /// Makes the link's stream wait for what the calling thread's stream holds now.
  virtual void follow_compute() = 0;
  /// Queues a converting copy on the link's stream.
  virtual void copy(const at::Tensor& to, const at::Tensor& from) = 0;
  virtual bool stream_is_idle() = 0;

  /// Each ends the communicator, if there is one. abort() also ends its kernels.
  virtual void destroy() noexcept = 0;
  virtual void abort() noexcept = 0;
};

class NcclTransport final : public Transport {
 public:
  using OpenLink = std::function<std::unique_ptr<NcclLink>(c10::Device)>;

  /// Collective. Throws CollectiveError before NCCL starts if a GPU cannot be had, or has two ranks.
  NcclTransport(const Call& call, const TransportRequest& request, const OpenLink& open)
      : context_(call.context()), compress_(request.compress) {
    const Comm& world = context_.world;
    const auto on_all_ranks = [&](auto work) {
      const auto failure = torch_failure_of(work);
      agree(call, failure ? std::optional(explain_cuda_error(*failure, current_environment())) : std::nullopt);
    };
    std::string gpu;
    on_all_ranks([&] {
      link_ = open(request.device);
      gpu = link_->gpu_identity();
    });
    if (const auto error = shared_gpu_error(context_.topology, gather_bytes(call, world, gpu))) {
      throw CollectiveError(*error);
    }
    std::string id;
    on_all_ranks([&] {
      const auto bytes = static_cast<std::int64_t>(request.bytes);
      arena_ = torch::zeros({bytes}, torch::dtype(torch::kByte).device(request.device));
      link_->protect(arena_);
      if (world.rank() == 0) id = link_->make_id();
    });
    id = broadcast_bytes(call, world, id, 0);
    issue(call, [&] { link_->join(id, world.rank(), world.size()); });
  }

  /// Peers may be gone, so a clean shutdown gets a few seconds.
  ~NcclTransport() override {
    bool clean = false;
    static_cast<void>(failure_of([&] {
      if (busy_) return;
      link_->finalize();
      const auto start = Clock::now();
      for (const Backoff backoff; link_->in_progress(); backoff.pause()) {
        if (since(start) > Seconds(5)) return;
      }
      clean = true;
    }));
    clean ? link_->destroy() : link_->abort();
  }

  [[nodiscard]] const at::Tensor& arena() const override { return arena_; }

  void start_sum(const at::Tensor& part) override {
    const Span span("ddp", "queue bucket");
    const Call call(context_, "an NCCL all-reduce");
    const bool compress = compress_ && (part.scalar_type() == at::kFloat || part.scalar_type() == at::kDouble);
    at::Tensor sent = part;
    issue(call, [&] {
      if (compress) sent = room_to_compress(part.numel());
      link_->follow_compute();
      if (compress) link_->copy(sent, part);
      link_->all_reduce(sent);
    });
    if (compress) attempt(call, [&] { link_->copy(part, sent); });
  }

  /// The caller polls rather than its stream waits: blocked in CUDA, it could notice neither an error nor a stall.
  void finish(const Call& call) override {
    wait(call, [&] { return !link_->in_progress() && link_->stream_is_idle(); });
    busy_ = false;
    context_.monitor.advance();
  }

  void broadcast(const Call& call, const std::vector<at::Tensor>& tensors) override {
    broadcast_packed(tensors, arena_.device(), context_.world.rank() == 0, [&](const at::Tensor& memory) {
      issue(call, [&] {
        link_->protect(memory);
        link_->follow_compute();
        link_->broadcast(memory);
      });
      finish(call);
    });
  }

 private:
  /// Buckets take turns on the stream, so one buffer serves them all.
  at::Tensor room_to_compress(std::int64_t count) {
    if (!compressed_.defined() || compressed_.numel() < count) {
      compressed_ = torch::empty({count}, arena_.options().dtype(at::kBFloat16));
      link_->protect(compressed_);
    }
    return compressed_.narrow(0, 0, count);
  }

  /// Peers cannot be told of a fault in NCCL, since they may be inside it, so it ends the job.
  template <class Work>
  void attempt(const Call& call, Work work) {
    const auto failure = torch_failure_of(work);
    if (!failure) return;
    busy_ = true;
    link_->abort();
    context_.give_up(concat(context_.topology.name_of(context_.world.rank()), ": ", call.name(),
                            " failed: ", explain_cuda_error(*failure, current_environment())));
  }

  template <class Done>
  void wait(const Call& call, Done done) {
    try {
      bool finished = false;
      const auto poll = [&] {
        attempt(call, [&] { finished = done(); });
        return finished;
      };
      call.wait_until(poll, Pace::eager);
    } catch (...) {
      link_->abort();
      throw;
    }
  }

  /// Makes a call on the communicator, and waits until NCCL has queued it.
  template <class Work>
  void issue(const Call& call, Work work) {
    busy_ = true;
    attempt(call, work);
    wait(call, [&] { return !link_->in_progress(); });
  }

  Context& context_;
  bool compress_;
  std::unique_ptr<NcclLink> link_;
  at::Tensor arena_;
  at::Tensor compressed_;
  bool busy_ = false;  // the stream may hold work that never ends
};

}  // namespace ddpnode::detail
