// A stand-in for a GPU and NCCL, on CPU tensors and MPI. Like the real ones it answers "in progress" for a while and
// runs its stream late. It throws where the real ones would misbehave.
#pragma once

#include <ddpnode/tensor/nccl_transport.hpp>
#include <deque>
#include <set>

namespace test {

/// What a test sets and sees.
struct FakeGpu {
  std::string identity;
  std::string refusal{};      ///< thrown on opening
  std::string async_error{};  ///< once set
  bool stuck = false;         ///< kernels do not end
  std::function<void()> on_poll = [] {};
  std::vector<std::string> events{};
};

class FakeNcclLink final : public ddpnode::detail::NcclLink {
 public:
  FakeNcclLink(FakeGpu& gpu, MPI_Comm world) : gpu_(gpu), world_(world) {
    if (!gpu.refusal.empty()) throw std::runtime_error(gpu.refusal);
  }

  std::string gpu_identity() override { return gpu_.identity; }
  std::string make_id() override { return {"id\0with a zero", 14}; }

  void join(const std::string& id, int rank, int size) override {
    comm_ = ddpnode::detail::Comm::duplicate(world_);
    require(id == make_id() && rank == comm_.rank() && size == comm_.size(), "a wrong id, rank or size");
    gpu_.events.emplace_back("join");
    polls_left_ = 3;
  }

  void all_reduce(const at::Tensor& tensor) override {
    enqueue_collective(tensor, [this, tensor] {
      const at::Tensor wide = tensor.to(at::kDouble);
      MPI_Allreduce(MPI_IN_PLACE, wide.data_ptr(), static_cast<int>(wide.numel()), MPI_DOUBLE, MPI_SUM, comm_.get());
      tensor.copy_(wide);
    });
  }

  void broadcast(const at::Tensor& tensor) override {
    enqueue_collective(tensor, [this, tensor] {
      MPI_Bcast(tensor.data_ptr(), static_cast<int>(tensor.nbytes()), MPI_BYTE, 0, comm_.get());
    });
  }

  void finalize() override {
    require(polls_left_ == 0 && stream_.empty(), "finalised while busy");
    gpu_.events.emplace_back("finalize");
    polls_left_ = 3;
  }

  bool in_progress() override {
    require(gpu_.async_error.empty(), gpu_.async_error);
    polls_left_ = std::max(polls_left_ - 1, 0);
    return polls_left_ > 0;
  }

  void protect(const at::Tensor& tensor) override { protected_.insert(tensor.storage().data()); }
  void follow_compute() override { followed_ = true; }

  void copy(const at::Tensor& to, const at::Tensor& from) override {
    enqueue(to, [to, from] { to.copy_(from); });
  }

  bool stream_is_idle() override {
    require(polls_left_ == 0, "the stream was queried while a call was in progress");
    if (stream_.empty()) return true;
    gpu_.on_poll();
    if (gpu_.stuck) return false;
    stream_.front()();
    stream_.pop_front();
    return false;
  }

  void destroy() noexcept override { end(polls_left_ == 0 ? "destroy" : "destroy too early"); }
  void abort() noexcept override { end("abort"); }

 private:
  static void require(bool condition, const std::string& complaint) {
    if (!condition) throw std::runtime_error(complaint);
  }

  void enqueue(const at::Tensor& tensor, std::function<void()> kernel) {
    require(static_cast<bool>(comm_), "there is no communicator");
    require(polls_left_ == 0, "the stream was used while a call was in progress");
    require(protected_.contains(tensor.storage().data()), "the allocator could reuse this memory");
    stream_.push_back(std::move(kernel));
  }

  void enqueue_collective(const at::Tensor& tensor, std::function<void()> kernel) {
    require(std::exchange(followed_, false), "the stream does not wait for the data");
    enqueue(tensor, std::move(kernel));
    polls_left_ = 2;
  }

  void end(const char* event) {
    if (comm_) gpu_.events.emplace_back(event);
    comm_ = {};
  }

  FakeGpu& gpu_;
  MPI_Comm world_;
  ddpnode::detail::Comm comm_;
  int polls_left_ = 0;
  bool followed_ = false;
  std::set<const void*> protected_;
  std::deque<std::function<void()>> stream_;
};

inline ddpnode::Backend fake_nccl(FakeGpu& gpu) {
  using namespace ddpnode::detail;
  return {[&gpu](const Call& call, const TransportRequest& request) {
    return std::make_unique<NcclTransport>(
        call, request, [&](c10::Device) { return std::make_unique<FakeNcclLink>(gpu, call.context().world.get()); });
  }};
}

}  // namespace test
