// The Group of a Job: a communicator, used within one Call.
#pragma once

#include <ddpnode/detail/group/agreement.hpp>
#include <ddpnode/detail/mpi/messages.hpp>

namespace ddpnode::detail {

class MpiTransfer final : public Transfer, NonCopyable {
 public:
  /// `size` is that of a send. A receive learns its own.
  MpiTransfer(std::shared_ptr<void> owner, std::optional<std::size_t> size) : owner_(std::move(owner)), size_(size) {}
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

/// The call must outlive it.
class MpiGroup final : public Group {
 public:
  MpiGroup(const MpiWait& call, Comm comm) : call_(call), comm_(std::move(comm)) {}

  /// Null on a rank that is not in `comm`.
  static std::shared_ptr<Group> over(const MpiWait& call, const Comm& comm) {
    return comm ? std::make_shared<MpiGroup>(call, comm) : nullptr;
  }

  [[nodiscard]] int rank() const override { return comm_.rank(); }
  [[nodiscard]] int size() const override { return comm_.size(); }

  Numbers minimum(const Numbers& own) override { return all_reduce_control(call_, comm_, {own}).header; }
  std::string broadcast(std::string bytes, int root) override {
    return broadcast_bytes(call_, comm_, std::move(bytes), root);
  }
  std::vector<std::string> gather(std::string bytes, int root) override {
    return gather_bytes(call_, comm_, std::move(bytes), root);
  }
  std::shared_ptr<Group> split(int colour) override { return over(call_, comm_.split(colour)); }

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
    if (comm_.get() != context.world.get()) return;
    ++context.disagreements;
    context.unpaired_calls.insert(call_.name_with_site());
  }

  /// After ranks were in different calls, one may be a call ahead of another, and equal signatures do not show that.
  /// They are in step again once all are at one place in the program, and none has failed there since.
  void require_in_step() override {
    Context& context = call_.context();
    if (!call_.has_site() || comm_.get() != context.world.get() || context.unpaired_calls.empty()) return;
    const std::string here = call_.name_with_site();
    const Numbers headers = minimum(call_header(rank(), here, context.unpaired_calls.contains(here)));
    if (in_same_call(headers) && headers[2] == no_value) return context.unpaired_calls.clear();
    if (!in_same_call(headers)) note_disagreement();
    throw CollectiveError(
        concat(call_.call_name(), " cannot run: since the ranks were in different calls, one may be ",
               "a call ahead. To go on after that error, call job.barrier() on all ranks, from one line"));
  }

  void keep_in_touch(bool progressed) override {
    if (progressed) call_.context().monitor.advance(call_.is_in_background());
    call_.context().monitor.pump();
  }
  void check_peers() override {
    if (!peers_) peers_.emplace(call_);
    peers_->check();
  }

  void announce_cancelled(std::int64_t call) override { call_.context().monitor.announce_cancelled(call); }
  [[nodiscard]] std::int64_t last_cancelled() const override { return call_.context().monitor.digest().cancelled; }

 private:
  const MpiWait& call_;
  Comm comm_;
  std::optional<MpiWait::Watch> peers_;
};

}  // namespace ddpnode::detail
