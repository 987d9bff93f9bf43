// A stand-in for a GPU and NCCL, on CPU tensors and MPI. Like the real ones it answers "in progress" for a while, runs
// its stream on the side, and can block for good. It throws where the real ones would misbehave.
#pragma once

#include <ddpnode/ddp.hpp>
#include <ddpnode/detail/transport/nccl_transport.hpp>
#include <deque>
#include <set>

namespace test {

/// What a test sets and sees. It must outlive the device.
struct FakeGpu {
  std::string identity;
  std::string refusal{};                   ///< thrown on opening
  std::atomic<const char*> async_error{};  ///< once set
  std::atomic<bool> stuck{};               ///< kernels do not end
  std::atomic<bool> ends_together{};       ///< destroy() and abort() wait for all ranks
  std::atomic<void (*)()> while_stuck{[] {}};
  int lag = 0;                          ///< how many marks the GPU is behind, until the host waits for it
  int waits = 0;                        ///< how often the host has
  std::function<void()> synchronize{};  ///< blocks until the device's stream is idle
  std::mutex mutex{};
  std::vector<std::string> happened{};

  void note(const char* event) {
    const std::scoped_lock lock(mutex);
    happened.emplace_back(event);
  }
  std::vector<std::string> events() {
    const std::scoped_lock lock(mutex);
    return happened;
  }
};

class FakeNcclDevice final : public ddpnode::detail::NcclDevice {
 public:
  using Collective = ddpnode::detail::Collective;
  using Mark = ddpnode::detail::Mark;

  FakeNcclDevice(FakeGpu& gpu, MPI_Comm world) : gpu_(gpu), world_(world) { require(gpu.refusal.empty(), gpu.refusal); }

  std::string gpu_identity() override { return gpu_.identity; }
  std::string make_id() override { return {"id\0with a zero", 14}; }

  void join(const std::string& id, int rank, int size) override {
    comm_ = ddpnode::detail::Comm::duplicate(world_);
    meeting_ = ddpnode::detail::Comm::duplicate(world_);
    require(id == make_id() && rank == comm_.rank() && size == comm_.size(), "a wrong id, rank or size");
    gpu_.note("join");
    gpu_.synchronize = [this] { lead_compute(); };
    polls_left_ = 3;
    stream_ = std::thread([this] { run_stream(); });
  }

  /// Sums go by rank and in doubles. What is not this rank's after a scatter is spoilt.
  void run(const at::Tensor& tensor, Collective collective) override {
    require(collective == Collective::all_reduce || tensor.numel() % comm_.size() == 0, "the shares are not equal");
    enqueue_collective(tensor, [this, tensor, collective] {
      const at::Tensor all = collect(tensor.to(at::kDouble));
      if (aborted_) return;
      if (collective != Collective::gather) tensor.copy_(all.cumsum(0)[-1]);
      if (collective == Collective::all_reduce) return;
      for (int rank = 0; rank < comm_.size(); ++rank) {
        const at::Tensor share = tensor.view({comm_.size(), -1})[rank];
        if (collective == Collective::gather) share.copy_(all[rank].view({comm_.size(), -1})[rank]);
        if (collective == Collective::scatter && rank != comm_.rank()) share.fill_(NAN);
      }
    });
  }

  void broadcast(const at::Tensor& tensor) override {
    enqueue_collective(tensor, [this, tensor] {
      const at::Tensor all = collect(tensor.detach());
      if (!aborted_) std::memcpy(tensor.data_ptr(), all.data_ptr(), tensor.nbytes());
    });
  }

  void finalize() override {
    require(polls_left_ == 0 && done_ == queued_, "finalised while busy");
    gpu_.note("finalize");
    polls_left_ = 3;
  }

  bool in_progress() override {
    if (const char* const error = gpu_.async_error) throw std::runtime_error(error);
    polls_left_ = std::max(polls_left_ - 1, 0);
    return polls_left_ > 0;
  }

  void destroy() noexcept override { end(polls_left_ == 0 ? "destroy" : "destroy too early"); }
  void abort() noexcept override { end("abort"); }

  void protect(const at::Tensor& tensor) override { protected_.insert(tensor.storage().data()); }
  void follow_compute() override { followed_ = true; }

  /// A CPU cannot put off what comes next, so here the host blocks, as it does once a GPU's queue is full.
  void lead_compute() override {
    wait_until([&] { return done_ == queued_ || aborted_; });
  }

  void copy(const at::Tensor& to, const at::Tensor& from) override {
    enqueue(to, [to, from] { to.copy_(from); });
  }

  Mark mark() override {
    require(polls_left_ == 0, "the stream was marked while a call was in progress");
    return [this, count = queued_.load()] { return done_ >= count; };
  }

  /// To ask again and again, with nothing queued in between, is to wait.
  Mark mark_compute() override {
    const auto time = time_;
    time->polls = 0;
    return [&gpu = gpu_, time, number = ++time->marks] {
      if (number <= std::max(time->reached, time->marks - gpu.lag)) return true;
      if (++time->polls < 5) return false;
      ++gpu.waits;
      time->reached = time->marks;
      return true;
    };
  }

 private:
  struct Time {
    int marks = 0;
    int reached = 0;
    int polls = 0;
  };

  static void require(bool condition, const std::string& complaint) {
    if (!condition) throw std::runtime_error(complaint);
  }

  static void wait_until(const std::function<bool()>& done) {
    for (const ddpnode::detail::Backoff backoff; !done();) backoff.pause();
  }

  void enqueue(const at::Tensor& tensor, std::function<void()> kernel) {
    require(static_cast<bool>(comm_), "there is no communicator");
    require(polls_left_ == 0, "the stream was used while a call was in progress");
    require(protected_.contains(tensor.storage().data()), "the allocator could reuse this memory");
    const std::scoped_lock lock(mutex_);
    kernels_.push_back(std::move(kernel));
    ++queued_;
  }

  void enqueue_collective(const at::Tensor& tensor, std::function<void()> kernel) {
    require(std::exchange(followed_, false), "the stream does not wait for the data");
    enqueue(tensor, std::move(kernel));
    polls_left_ = 2;
  }

  void run_stream() {
    while (true) {
      wait_until([&] {
        if (gpu_.stuck && done_ < queued_) gpu_.while_stuck.load()();
        return aborted_ || (done_ < queued_ && !gpu_.stuck);
      });
      if (aborted_) return;
      std::unique_lock lock(mutex_);
      const std::function<void()> kernel = std::move(kernels_.front());
      kernels_.pop_front();
      lock.unlock();
      kernel();
      ++done_;
    }
  }

  /// All ranks' tensors, a row each. By messages that can be cancelled, so that an abort leaves MPI in order.
  at::Tensor collect(const at::Tensor& own) {
    at::Tensor all = at::empty({comm_.size(), own.numel()}, own.options());
    const auto sent = std::make_shared<at::Tensor>(own.clone());
    const auto bytes = static_cast<int>(own.nbytes());
    std::vector<MPI_Request> receives;
    std::vector<MPI_Request> sends;
    for (int rank = 0; rank < comm_.size(); ++rank) {
      MPI_Irecv(all[rank].data_ptr(), bytes, MPI_BYTE, rank, 0, comm_.get(), &receives.emplace_back());
      MPI_Isend(sent->data_ptr(), bytes, MPI_BYTE, rank, 0, comm_.get(), &sends.emplace_back());
    }
    const auto complete = [](auto& requests) { return std::ranges::all_of(requests, ddpnode::detail::is_complete); };
    wait_until([&] { return (complete(receives) && complete(sends)) || aborted_; });
    for (MPI_Request& receive : receives) {
      if (receive != MPI_REQUEST_NULL) MPI_Cancel(&receive);
    }
    wait_until([&] { return complete(receives); });
    if (!complete(sends)) ddpnode::detail::keep_forever(sent);
    return all;
  }

  void end(const char* event) {
    if (!comm_) return;
    if (gpu_.ends_together) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Ibarrier(meeting_.get(), &request);
      wait_until([&] { return ddpnode::detail::is_complete(request); });
    }
    aborted_ = true;
    stream_.join();
    if (std::string_view(event) == "abort") {  // messages that nobody took must not reach a later communicator
      ddpnode::detail::keep_forever(std::make_shared<ddpnode::detail::Comm>(std::move(comm_)));
    }
    gpu_.note(event);
  }

  FakeGpu& gpu_;
  MPI_Comm world_;
  ddpnode::detail::Comm comm_;
  ddpnode::detail::Comm meeting_;
  std::atomic<int> polls_left_{0};
  bool followed_ = false;
  std::set<const void*> protected_;
  std::shared_ptr<Time> time_ = std::make_shared<Time>();

  std::mutex mutex_;
  std::deque<std::function<void()>> kernels_;
  std::atomic<int> queued_{0};
  std::atomic<int> done_{0};
  std::atomic<bool> aborted_{false};
  std::thread stream_;
};

inline ddpnode::Backend fake_nccl(FakeGpu& gpu) {
  using namespace ddpnode::detail;
  return {[&gpu](const MpiCall& call, const TransportOptions& options) {
    return std::make_unique<NcclTransport>(
        call, options, [&](c10::Device) { return std::make_unique<FakeNcclDevice>(gpu, call.context().world.get()); });
  }};
}

}  // namespace test
