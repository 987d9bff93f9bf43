// A checkpoint that has been read and checked. It is spread over the ranks' memory, and each takes what it needs.
#pragma once

#include <ddpnode/detail/checkpoint/second_copy.hpp>

namespace ddpnode::detail {

/// Bytes of one of a checkpoint's files, and where they are to go.
struct FileRange {
  std::string file;
  std::uint64_t offset = 0;
  std::span<char> out;
};

class LoadedCheckpoint {
 public:
  using Position = std::pair<std::string, std::uint64_t>;  ///< a file and an offset
  using Held = std::map<Position, std::string>;

  /// Together the ranks must hold every byte, each once. Collective.
  LoadedCheckpoint(const Call& call, CheckpointManifest manifest, Held held)
      : manifest_(std::move(manifest)), held_(std::move(held)) {
    std::erase_if(held_, [](const auto& one) { return one.second.empty(); });
    std::string own;
    for (const auto& [position, bytes] : held_)
      put(own, position.first, position.second, position.second + bytes.size());
    for (int rank = 0; const std::string& list : call.all_gather(own)) {
      for (WireReader wire(list); !wire.empty();) {
        const auto file = wire.get<std::string>();
        const auto begin = wire.get<std::uint64_t>();
        holders_[{file, begin}] = {rank, wire.get<std::uint64_t>()};
      }
      ++rank;
    }
  }

  [[nodiscard]] const CheckpointManifest& manifest() const { return manifest_; }

  /// Fills `ranges`, for which all ranks pass the same files, offsets and sizes. Collective.
  void read_common(const Call& call, const std::vector<FileRange>& ranges) const {
    const std::vector<Part> parts = parts_of(ranges);
    for (auto first = parts.begin(), last = first; first != parts.end(); first = last) {
      std::string bytes;
      for (std::size_t size = 0; last != parts.end() && last->holder == first->holder && size < part_bytes; ++last) {
        size += last->out.size();
        if (first->holder == call.rank()) bytes += held_bytes(last->position, last->out.size());
      }
      bytes = call.broadcast(std::move(bytes), first->holder);
      WireReader wire(bytes);
      for (const Part& part : std::span(first, last))
        wire.bytes(part.out.size()).copy(part.out.data(), part.out.size());
    }
  }

  /// A whole file, on all ranks. Collective.
  [[nodiscard]] std::string read_common(const Call& call, const std::string& name) const {
    const CheckpointFile* const file = manifest_.find(name);
    if (file == nullptr) throw CollectiveError(concat("the checkpoint has no ", name));
    std::string bytes(file->size, '\0');
    read_common(call, {{name, 0, bytes}});
    return bytes;
  }

  /// Fills this rank's own `ranges`. Collective.
  void read_own(const Call& call, const std::vector<FileRange>& ranges) const {
    std::vector<Part> parts;
    call.together([&] { parts = parts_of(ranges); });
    std::erase_if(parts, [&](const Part& part) {
      if (part.holder == call.rank()) held_bytes(part.position, part.out.size()).copy(part.out.data(), part.out.size());
      return part.holder == call.rank();
    });
    std::string own;
    for (const Part& part : parts) put(own, part.holder, part.position.first, part.position.second, part.out.size());
    const std::vector<std::string> lists = call.all_gather(own);
    std::vector<WireReader> requests(lists.begin(), lists.end());
    // In each round, every rank gets its next part.
    for (std::size_t round = 0; !std::ranges::all_of(requests, &WireReader::empty); ++round) {
      std::vector<std::unique_ptr<Transfer>> transfers;
      const auto got = std::make_shared<std::string>(round < parts.size() ? parts[round].out.size() : 0, '\0');
      if (!got->empty()) transfers.push_back(call.group().receive(parts[round].holder, tag, {*got, got}));
      for (int rank = 0; rank < call.size(); ++rank) {
        if (auto transfer = answer(call, rank, requests[static_cast<std::size_t>(rank)]))
          transfers.push_back(std::move(transfer));
      }
      await_transfers(call, std::move(transfers));
      if (!got->empty()) got->copy(parts[round].out.data(), got->size());
    }
  }

 private:
  static constexpr std::size_t part_bytes = smallest_piece;
  static constexpr int tag = 2;

  struct Holder {
    int rank = 0;
    std::uint64_t end = 0;
  };

  /// What one rank holds of a range, or a bit of that.
  struct Part {
    int holder = 0;
    Position position;
    std::span<char> out;
  };

  [[nodiscard]] std::vector<Part> parts_of(const std::vector<FileRange>& ranges) const {
    std::vector<Part> parts;
    for (const FileRange& range : ranges) {
      for (std::size_t done = 0; done < range.out.size(); done += parts.back().out.size()) {
        const Position position(range.file, range.offset + done);
        auto holder = holders_.upper_bound(position);
        if (holder == holders_.begin() || (--holder)->first.first != range.file ||
            holder->second.end <= position.second)
          throw CollectiveError(concat("the checkpoint has no byte ", position.second, " of ", range.file));
        const auto size =
            std::min<std::uint64_t>({range.out.size() - done, holder->second.end - position.second, part_bytes});
        parts.push_back({holder->second.rank, position, range.out.subspan(done, size)});
      }
    }
    return parts;
  }

  [[nodiscard]] std::string_view held_bytes(const Position& position, std::size_t size) const {
    const auto& [start, bytes] = *std::prev(held_.upper_bound(position));
    return std::string_view(bytes).substr(position.second - start.second, size);
  }

  /// Takes the next of the `requests` of `rank`, and sends it if this rank holds it.
  std::unique_ptr<Transfer> answer(const Call& call, int rank, WireReader& requests) const {
    if (requests.empty()) return nullptr;
    const auto holder = requests.get<int>();
    const auto file = requests.get<std::string>();
    const auto offset = requests.get<std::uint64_t>();
    const auto size = requests.get<std::size_t>();
    if (holder != call.rank()) return nullptr;
    const auto bytes = std::make_shared<std::string>(held_bytes({file, offset}, size));
    return call.group().send(rank, tag, {*bytes, bytes}, false);
  }

  CheckpointManifest manifest_;
  Held held_;
  std::map<Position, Holder> holders_;
};

}  // namespace ddpnode::detail
