// Each rank's share also goes to the scratch of the next node, so that a checkpoint outlasts the loss of any one node.
#pragma once

#include <ddpnode/detail/checkpoint/scratch.hpp>
#include <ddpnode/detail/checkpoint/share.hpp>
#include <ddpnode/detail/group/call.hpp>

namespace ddpnode::detail {

/// The rank that holds the second copy of this one's share.
inline int partner_of(int rank, const Topology& topology) {
  const Place& place = topology.place(rank);
  const std::vector<int>& next = topology.ranks_on((place.node_rank + 1) % topology.node_count());
  return next[static_cast<std::size_t>(place.local_rank) % next.size()];
}

/// Waits until all of `transfers` have ended.
inline void await_transfers(const Call& call, std::vector<std::unique_ptr<Transfer>> transfers) {
  for (const Backoff backoff; !transfers.empty(); call.group().check_peers()) {
    std::erase_if(transfers, [](const auto& transfer) { return transfer->poll().has_value(); });
    if (!transfers.empty()) backoff.pause();
  }
  call.keep_in_touch(true);
}

struct SecondCopy {
  std::int64_t share = 0;
  fs::path folder{};      ///< empty after a failure
  std::string failure{};  ///< of this node's scratch
};

/// For one call of all ranks. The arguments must outlive it.
class ShareExchange {
 public:
  /// Scratch counts as failed once it has stood still for `hang_timeout`.
  ShareExchange(const Call& call, const CheckpointScratch& scratch, Seconds hang_timeout)
      : call_(call), scratch_(scratch), hang_timeout_(hang_timeout) {}

  /// Sends this rank's share, and returns those that it has got. Collective.
  std::vector<SecondCopy> run(const ShareSource& source, const CheckpointManifest& manifest) {
    const Topology& topology = call_.topology();
    if (topology.node_count() == 1) return {};
    partner_ = partner_of(call_.rank(), topology);
    for (const int rank :
         topology.ranks_on((topology.node_rank() + topology.node_count() - 1) % topology.node_count())) {
      if (partner_of(rank, topology) == call_.rank()) incoming_.push_back({.copy = {rank}});
    }
    exchange_manifests(manifest);
    exchange_chunks(source, manifest);
    std::vector<SecondCopy> copies;
    for (Incoming& one : incoming_) {
      on_scratch(
          one, [](ShareFolder& folder, const auto& own, Activity& activity) { return folder.publish(own, activity); });
      copies.push_back(one.copy);
    }
    return copies;
  }

 private:
  static constexpr int tag = 1;
  using Buffer = std::shared_ptr<std::string>;

  struct Incoming {
    SecondCopy copy;
    Buffer buffer = std::make_shared<std::string>();
    std::shared_ptr<const CheckpointManifest> manifest{};
    std::vector<ShareChunk> chunks{};
    std::shared_ptr<std::optional<ShareFolder>> folder = std::make_shared<std::optional<ShareFolder>>();
  };

  /// Sends `out`, and fills each incoming buffer. Empty ones take no message. All ranks go at one pace, so none waits
  /// for a rank that waits for it.
  void exchange(const Buffer& out) {
    std::vector<std::unique_ptr<Transfer>> transfers;
    for (const Incoming& one : incoming_) {
      if (one.buffer->empty()) continue;
      transfers.push_back(call_.group().receive(static_cast<int>(one.copy.share), tag, {*one.buffer, one.buffer}));
    }
    if (!out->empty()) transfers.push_back(call_.group().send(partner_, tag, {*out, out}, false));
    await_transfers(call_, std::move(transfers));
  }

  void exchange_manifests(const CheckpointManifest& manifest) {
    const auto text = std::make_shared<std::string>(manifest_text(manifest));
    for (const Incoming& one : incoming_) one.buffer->resize(sizeof(std::uint64_t));
    exchange(std::make_shared<std::string>(to_wire(std::uint64_t{text->size()})));
    for (const Incoming& one : incoming_) one.buffer->resize(WireReader(*one.buffer).get<std::uint64_t>());
    exchange(text);
    for (Incoming& one : incoming_) {
      one.manifest = std::make_shared<CheckpointManifest>(parse_checkpoint_manifest(*one.buffer));
      one.chunks = chunks_of(*one.manifest);
    }
  }

  void exchange_chunks(const ShareSource& source, const CheckpointManifest& manifest) {
    Activity activity;
    CheckpointReader reader(activity, call_.log(), call_.timeout());
    ShareReader own(source, manifest, reader);
    const std::vector<ShareChunk> chunks = chunks_of(manifest);
    std::size_t rounds = chunks.size();
    for (const Incoming& one : incoming_) rounds = std::max(rounds, one.chunks.size());
    const auto out = std::make_shared<std::string>();
    for (std::size_t round = 0; round < rounds; ++round) {
      out->resize(round < chunks.size() ? chunks[round].size : 0);
      // The partner counts on each chunk. One that cannot be read spoils the copy, as its checksum will show.
      if (round < chunks.size()) failure_of([&] { *out = own.read(chunks[round]); });
      for (const Incoming& one : incoming_) one.buffer->resize(round < one.chunks.size() ? one.chunks[round].size : 0);
      exchange(out);
      for (Incoming& one : incoming_) {
        if (round >= one.chunks.size()) continue;
        on_scratch(one, [chunk = one.chunks[round], buffer = one.buffer](ShareFolder& folder, const auto& share,
                                                                         Activity& writing) {
          folder.write(share, chunk, *buffer, writing);
          return fs::path();
        });
      }
    }
  }

  /// Runs `work(folder, manifest, activity)`, which gives the copy's path once it has one, unless scratch has failed.
  void on_scratch(Incoming& one, std::function<fs::path(ShareFolder&, const CheckpointManifest&, Activity&)> work) {
    if (!one.copy.failure.empty()) return;
    const auto step = [scratch = scratch_, folder = one.folder, manifest = one.manifest,
                       work = std::move(work)](Activity& activity) {
      if (!*folder) folder->emplace(scratch.folder_for(manifest->bytes(), activity), manifest->step, activity);
      return (*folder)->or_remove(activity, [&] { return work(**folder, *manifest, activity); });
    };
    if (const auto failure = failure_of([&] { one.copy.folder = call_.run_io(step, hang_timeout_); })) {
      one.copy.failure = *failure;
      one.buffer = std::make_shared<std::string>();  // an abandoned thread may still read the old one
    }
  }

  const Call& call_;
  const CheckpointScratch& scratch_;
  Seconds hang_timeout_;
  int partner_ = 0;
  std::vector<Incoming> incoming_;
};

}  // namespace ddpnode::detail
