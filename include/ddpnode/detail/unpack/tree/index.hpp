// The names in a tree, at about 60 bytes each beyond their text: a tree can have tens of millions.
#pragma once

#include <chrono>
#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/unpack/entry.hpp>
#include <deque>
#include <memory>
#include <string_view>
#include <vector>

namespace ddpnode::detail {

/// Keeps strings at fixed addresses, each followed by a NUL.
class NameArena {
 public:
  std::string_view keep(std::string_view name) {
    if (room_.size() <= name.size()) {
      const std::size_t size = std::max<std::size_t>(name.size() + 1, 256U << 10U);
      room_ = {blocks_.emplace_back(std::make_unique_for_overwrite<char[]>(size)).get(), size};
    }
    room_[name.copy(room_.data(), name.size())] = '\0';
    return {std::exchange(room_, room_.subspan(name.size() + 1)).data(), name.size()};
  }

 private:
  std::vector<std::unique_ptr<char[]>> blocks_;
  std::span<char> room_;
};

/// A ctime.
using ChangeTime = std::chrono::nanoseconds;

struct TreeRecord {
  std::string_view path;     ///< followed by a NUL
  std::uint64_t size = 0;    ///< of a file's content, or a link's target
  std::uint64_t hash = 0;    ///< of the same
  std::uint32_t origin = 0;  ///< stands for the nested archive that it came from
  EntryKind kind = EntryKind::file;
  bool listed = true;  ///< whether it opens as a file, and so belongs in StagedData::files()
  ChangeTime written =
      ChangeTime::max();  ///< while it is built: a ctime from then on means that another program changed it
};

/// Records keep their addresses, so other threads can fill them in while more are added.
class TreeIndex {
 public:
  [[nodiscard]] const std::deque<TreeRecord>& records() const { return records_; }

  TreeRecord* find(std::string_view path) {
    const Slot& slot = slot_for(path, short_hash(path));
    return slot.number == 0 ? nullptr : &records_[slot.number - 1];
  }

  /// The record of `path`, and whether it is new.
  std::pair<TreeRecord&, bool> insert(std::string_view path) {
    if (4 * records_.size() >= 3 * slots_.size()) grow();
    const std::uint32_t hash = short_hash(path);
    Slot& slot = slot_for(path, hash);
    if (slot.number != 0) return {records_[slot.number - 1], false};
    records_.push_back({names_.keep(path)});
    slot = {hash, static_cast<std::uint32_t>(records_.size())};
    return {records_.back(), true};
  }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t number = 0;  // from 1
  };

  static std::uint32_t short_hash(std::string_view path) { return static_cast<std::uint32_t>(hash_bytes(path)); }

  Slot& slot_for(std::string_view path, std::uint32_t hash) {
    for (std::size_t at = hash;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.number == 0 || (slot.hash == hash && records_[slot.number - 1].path == path)) return slot;
    }
  }

  void grow() {
    if (slots_.size() >> 32U != 0) fail("it has more entries than a tree can hold");
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.number == 0) continue;
      std::size_t at = slot.hash;
      while (slots_[at & (slots_.size() - 1)].number != 0) ++at;
      slots_[at & (slots_.size() - 1)] = slot;
    }
  }

  NameArena names_;
  std::deque<TreeRecord> records_;
  std::vector<Slot> slots_ = std::vector<Slot>(1024);
};

}  // namespace ddpnode::detail
