// The Group of a Job: a communicator, used within one Call.
#pragma once

#include <ddpnode/detail/group/group_call.hpp>
#include <ddpnode/detail/mpi/messages.hpp>

namespace ddpnode::detail {

class MpiTransfer final : public Transfer {
 public:
  /// `size` is that of a send. A receive learns its own.
  MpiTransfer(std::shared_ptr<void> owner, std::optional<std::size_t> size) : owner_(std::move(owner)), size_(size) {}
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;
  ~MpiTransfer() override {
    if (request != MPI_REQUEST_NULL) keep_forever(std::move(owner_));
  }

  std::optional<std::size_t> poll() override {
    if (request == MPI_REQUEST_NULL) return size_;
    int done = 0;
    MPI_Status status;
    check_mpi(MPI_Test(&request, &done, &status), "MPI_Test");
    if (done == 0) return std::nullopt;
    if (size_) return size_;
    int count = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &count), "MPI_Get_count");
    size_ = count;
    return size_;
  }

  MPI_Request request = MPI_REQUEST_NULL;

 private:
  std::shared_ptr<void> owner_;
  std::optional<std::size_t> size_;
};

/// The call and the communicator must outlive it, unless it was split off and owns the communicator.
class MpiGroup final : public Group {
 public:
  MpiGroup(const Call& call, const Comm& comm) : call_(call), comm_(comm) {}
  MpiGroup(const Call& call, Comm&& comm) : call_(call), owned_(std::move(comm)), comm_(owned_) {}

  [[nodiscard]] int rank() const override { return comm_.rank(); }
  [[nodiscard]] int size() const override { return comm_.size(); }

  Numbers minimum(const Numbers& own) override { return count_ballots(call_, comm_, {own}).opening; }
  std::string broadcast(std::string bytes, int root) override {
    return broadcast_bytes(call_, comm_, std::move(bytes), root);
  }
  std::vector<std::string> gather(std::string bytes, int root) override {
    return gather_bytes(call_, comm_, std::move(bytes), root);
  }
  std::shared_ptr<Group> split(int colour) override {
    Comm part = comm_.split(colour);
    return part ? std::make_shared<MpiGroup>(call_, std::move(part)) : nullptr;
  }

  std::unique_ptr<Transfer> send(int to, int tag, Payload payload, bool await_receiver) override {
    auto transfer = std::make_unique<MpiTransfer>(std::move(payload.owner), payload.bytes.size());
    const auto start = await_receiver ? MPI_Issend : MPI_Isend;
    const auto count = static_cast<int>(payload.bytes.size());
    check_mpi(start(payload.bytes.data(), count, MPI_BYTE, to, tag, comm_.get(), &transfer->request),
              "sending with MPI");
    return transfer;
  }
  std::unique_ptr<Transfer> receive(int from, int tag, Payload payload) override {
    auto transfer = std::make_unique<MpiTransfer>(std::move(payload.owner), std::nullopt);
    const auto count = static_cast<int>(payload.bytes.size());
    check_mpi(MPI_Irecv(payload.bytes.data(), count, MPI_BYTE, from, tag, comm_.get(), &transfer->request),
              "MPI_Irecv");
    return transfer;
  }

  void note_disagreement() override {
    Context& context = call_.context();
    if (&comm_ != &context.world) return;
    ++context.disagreements;
    context.unpaired_calls.insert(call_.name_with_site());
  }

  void keep_in_touch(bool progressed) override { call_.keep_in_touch(progressed); }
  void check_peers() override {
    if (!peers_) peers_.emplace(call_);
    peers_->check();
  }

  void announce_cancelled(std::int64_t call) override { call_.context().monitor.announce_cancelled(call); }
  [[nodiscard]] std::int64_t last_cancelled() const override { return call_.context().monitor.digest().cancelled; }

 private:
  const Call& call_;
  Comm owned_;
  const Comm& comm_;
  std::optional<Call::Watch> peers_;
};

/// `call` for code that knows nothing of MPI, on communicators like those of its job. All must outlive the result.
inline GroupCall group_call(const Call& call, std::stop_token stop, const Comm& world, const Comm& node,
                            const Comm& masters) {
  const Context& context = call.context();
  const auto group = [&](const Comm& comm) { return comm ? std::make_shared<MpiGroup>(call, comm) : nullptr; };
  return {call.log(),
          call.timeout(),
          call.name(),
          std::move(stop),
          {&context.topology, context.id, group(world), group(node), group(masters)}};
}

inline GroupCall group_call(const Call& call, std::stop_token stop = {}) {
  return group_call(call, std::move(stop), call.context().world, call.context().node, call.context().masters);
}

}  // namespace ddpnode::detail
