// Reads one checkpoint into the ranks' memory: from scratch where it can, and else each byte once from its directory.
#pragma once

#include <ddpnode/detail/checkpoint/kept_shares.hpp>
#include <ddpnode/detail/checkpoint/loaded.hpp>
#include <ddpnode/detail/group/values.hpp>

namespace ddpnode::detail {

/// Call::run_io() for `work(CheckpointReader&)`.
template <class Work>
auto run_reader(const Call& call, Work work) {
  return call.run_io(reading(call.log(), call.timeout(), std::move(work)));
}

// How findings travel between ranks, with just what is needed to choose among checkpoints.
inline void to_json(nlohmann::json& json, const CheckpointSummary& summary) {
  json = {{"name", summary.name}, {"step", summary.step}, {"time_us", summary.time_us}};
  if (summary.score) json["score"] = *summary.score;
}
inline void from_json(const nlohmann::json& json, CheckpointSummary& summary) {
  summary = {json.at("name").get<std::string>(), json.at("step").get<std::int64_t>(),
             json.at("time_us").get<std::int64_t>()};
  if (json.contains("score")) summary.score = json.at("score").get<double>();
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FoundCheckpoint, folder, summary, series, bytes, problem, is_unreadable, share,
                                   shares, prescribed_name)

/// A folder that holds a share, or a whole checkpoint, and the rank that deals with it.
struct ShareCopy {
  FoundCheckpoint found{};
  int rank = 0;
};

/// Of the ranks of a node, the one to deal with a share on its scratch: best the one that wrote it.
inline int rank_for_share(std::int64_t share, int node, const Topology& topology) {
  const std::vector<int>& ranks = topology.ranks_on(node);
  const bool is_here = std::ranges::count(ranks, share) > 0;
  return is_here ? static_cast<int>(share) : ranks[static_cast<std::size_t>(share) % ranks.size()];
}

/// For one try at one checkpoint. All ranks go the same way. The Call must outlive it.
class CheckpointLoading {
 public:
  explicit CheckpointLoading(const Call& call) : call_(call) {}

  /// Reads one of the `copies` of each share, and notes in them what is wrong. Nothing unless all could be read.
  /// Collective.
  std::optional<LoadedCheckpoint> from_shares(std::vector<ShareCopy>& copies) {
    read_shares(copies);
    if (std::ssize(shares_) < copies.front().found.shares) return std::nullopt;
    std::vector<CheckpointManifest> manifests;
    manifests.reserve(shares_.size());
    for (auto& [index, manifest] : shares_) manifests.push_back(std::move(manifest));
    CheckpointManifest whole;
    if (const auto failure = failure_of([&] { whole = join_shares(manifests); })) {
      copies.front().found.problem = concat(copies.front().found.folder, " is damaged: ", *failure);
      return std::nullopt;
    }
    return LoadedCheckpoint(call_, std::move(whole), std::move(held_));
  }

  /// Reads a whole checkpoint that all ranks can see, and notes in `found` what is wrong with it. Collective.
  std::optional<LoadedCheckpoint> from_directory(FoundCheckpoint& found, const CheckpointScratch& scratch) {
    std::string text;
    try_together(found, [&, folder = found.folder](const auto& attempt) {
      if (call_.rank() == 0)
        text = attempt([folder](CheckpointReader& reader) { return manifest_text(reader.manifest_of(folder)); });
    });
    if (!found.problem.empty()) return std::nullopt;
    CheckpointManifest manifest = parse_checkpoint_manifest(call_.broadcast(std::move(text)));
    std::vector<ShareCopy> kept = find_kept(found, scratch);
    read_shares(kept);
    try_together(found, [&](const auto& attempt) {
      held_.merge(attempt([folder = found.folder, files = own_part_of(manifest)](CheckpointReader& reader) {
        LoadedCheckpoint::Held held;
        for (const CheckpointFile& file : files)
          held[{file.name, file.begin()}] = reader.load({folder / file.name, 0, file.size}, file.pieces);
        return held;
      }));
    });
    if (!found.problem.empty()) return std::nullopt;
    return LoadedCheckpoint(call_, std::move(manifest), std::move(held_));
  }

 private:
  /// Runs `read(reader)` on a thread, and returns its result. What it fails with is noted in `found`. A stall throws.
  template <class Read>
  auto try_to_read(FoundCheckpoint& found, Read read) const {
    std::invoke_result_t<Read&, CheckpointReader&> result;
    std::tie(result, found) = run_reader(call_, [tried = found, read](CheckpointReader& reader) mutable {
      std::invoke_result_t<Read&, CheckpointReader&> own;
      tried.try_to(reader.activity(), [&] { own = read(reader); });
      return std::pair(std::move(own), tried);
    });
    return result;
  }

  /// Runs `work(attempt)`, where `attempt` is try_to_read(). All ranks learn of a problem that any has. Damage is
  /// certain, so it counts before a failure to read.
  template <class Work>
  void try_together(FoundCheckpoint& found, Work work) const {
    call_.together([&] { work([&](auto read) { return try_to_read(found, std::move(read)); }); });
    const std::int64_t order = found.problem.empty() ? 2 : found.is_unreadable ? 1 : 0;
    const std::int64_t worst = call_.group().minimum({order * call_.size() + call_.rank()}).front();
    if (worst / call_.size() == 2) return;
    found = decode_value<FoundCheckpoint>(call_.broadcast(encode_value(found), static_cast<int>(worst % call_.size())));
  }

  /// Until each share has been read, or has no copy left to try.
  void read_shares(std::vector<ShareCopy>& copies) {
    for (std::vector<ShareCopy*> next; !(next = next_to_try(copies)).empty();) {
      std::string own;
      call_.together([&] {
        for (const ShareCopy* copy : next) {
          if (copy->rank == call_.rank()) read_share(copy->found, own);
        }
      });
      const std::vector<std::string> outcomes = call_.all_gather(own);
      std::vector<WireReader> wires(outcomes.begin(), outcomes.end());
      for (ShareCopy* copy : next) {
        WireReader& wire = wires[static_cast<std::size_t>(copy->rank)];
        copy->found = decode_value<FoundCheckpoint>(wire.get<std::string>());
        if (copy->found.problem.empty()) shares_[copy->found.share] = parse_checkpoint_manifest(wire.text());
      }
    }
  }

  /// For each share that is missing, best a copy of the rank that wrote it.
  std::vector<ShareCopy*> next_to_try(std::vector<ShareCopy>& copies) const {
    std::map<std::int64_t, ShareCopy*> chosen;
    for (ShareCopy& copy : copies) {
      if (!copy.found.problem.empty() || shares_.contains(copy.found.share)) continue;
      ShareCopy*& best = chosen[copy.found.share];
      if (best == nullptr || copy.rank == copy.found.share) best = &copy;
    }
    std::vector<ShareCopy*> next;
    next.reserve(chosen.size());
    for (const auto& [share, copy] : chosen) next.push_back(copy);
    return next;
  }

  void read_share(FoundCheckpoint found, std::string& outcomes) {
    auto [manifest, held] = try_to_read(found, [folder = found.folder](CheckpointReader& reader) {
      std::pair<CheckpointManifest, LoadedCheckpoint::Held> share(reader.manifest_of(folder), {});
      for (const CheckpointFile& file : share.first.files)
        share.second[{file.name, file.begin()}] = reader.load(StoredFile::in(folder, file), file.pieces);
      return share;
    });
    put(outcomes, encode_value(found));
    if (found.problem.empty()) put(outcomes, manifest_text(manifest));
    held_.merge(held);
  }

  /// They only spare reads, so a failure to find them is none.
  [[nodiscard]] std::vector<ShareCopy> find_kept(const FoundCheckpoint& found, const CheckpointScratch& scratch) const {
    std::vector<FoundCheckpoint> own;
    const auto find = [scratch, found](CheckpointReader& reader) { return find_kept_shares(scratch, found, reader); };
    if (call_.topology().is_node_master()) failure_of([&] { own = run_reader(call_, find); });
    std::vector<ShareCopy> copies;
    for (int rank = 0; const std::string& bytes : call_.all_gather(encode_value(own))) {
      const int node = call_.topology().place(rank++).node_rank;
      for (const FoundCheckpoint& share : decode_value<std::vector<FoundCheckpoint>>(bytes))
        copies.push_back({share, rank_for_share(share.share, node, call_.topology())});
    }
    return copies;
  }

  /// The runs of pieces that no share has given and that this rank is to read. In a job like the one that saved, each
  /// rank reads what it wrote, since that includes what only it needs.
  [[nodiscard]] std::vector<CheckpointFile> own_part_of(const CheckpointManifest& manifest) const {
    std::uint64_t missing = manifest.bytes();
    for (const auto& [index, share] : shares_) missing -= share.bytes();
    const std::uint64_t stretch = missing / static_cast<std::uint64_t>(call_.size()) + 1;
    std::vector<CheckpointFile> own;
    for (std::uint64_t before = 0; const CheckpointFile& file : manifest.files) {
      for (const FilePiece& piece : file.pieces) {
        if (shares_.contains(piece.rank) || (shares_.size() == 1 && shares_.begin()->second.shares == 1)) continue;
        const auto in_turn = static_cast<std::int64_t>((before + piece.size / 2) / stretch);
        before += piece.size;
        if ((manifest.ranks == call_.size() ? piece.rank : in_turn) != call_.rank()) continue;
        if (own.empty() || own.back().name != file.name || own.back().end() != piece.offset)
          own.push_back({file.name, file.size});
        own.back().pieces.push_back(piece);
      }
    }
    return own;
  }

  const Call& call_;
  std::map<std::int64_t, CheckpointManifest> shares_;  // that some rank has read
  LoadedCheckpoint::Held held_;
};

}  // namespace ddpnode::detail
