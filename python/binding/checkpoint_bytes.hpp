// A checkpoint's bytes as Python sees them: a snapshot to fill, and a loaded checkpoint to take from. Tensors are given
// by their addresses, and the caller keeps them alive during the call.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include <ddpnode/detail/checkpoint/loading.hpp>

#include "gloo_group.hpp"

namespace ddpnode::detail {

inline char* at_address(std::uintptr_t address) { return std::bit_cast<char*>(address); }

inline void bind_snapshot(nb::module_& module) {
  const auto put = [](const Snapshot& snapshot, const std::string& name, std::uint64_t offset, std::string_view bytes) {
    const auto file = std::ranges::find(snapshot.files(), name, &CheckpointFile::name);
    if (file != snapshot.files().end())
      snapshot.put(static_cast<std::size_t>(file - snapshot.files().begin()), offset, bytes);
  };
  nb::class_<Snapshot>(module, "Snapshot")
      .def("range_of",
           [](const Snapshot& snapshot, const std::string& name) {
             const auto file = std::ranges::find(snapshot.files(), name, &CheckpointFile::name);
             return file == snapshot.files().end() ? nb::make_tuple(0, 0) : nb::make_tuple(file->begin(), file->end());
           })
      .def("put", [put](const Snapshot& snapshot, const std::string& name, std::uint64_t offset,
                        const nb::bytes& bytes) { put(snapshot, name, offset, view_of(bytes)); })
      .def("put_memory",
           [put](const Snapshot& snapshot, const std::string& name, std::uint64_t offset, std::uintptr_t address,
                 std::size_t size) { put(snapshot, name, offset, {at_address(address), size}); });
}

/// Call it with the GIL. All but sizes() is collective. `is_common` says that all ranks pass the same ranges.
struct Loaded {
  using Range = std::tuple<std::string, std::uint64_t, std::uint64_t>;  ///< a file, an offset and a size

  std::shared_ptr<JobContext> job;
  std::optional<Seconds> timeout;
  std::shared_ptr<const LoadedCheckpoint> checkpoint;

  /// For files that have no manifest. Each rank reads its `own` ranges, which no other rank may have.
  static Loaded from_folder(const std::shared_ptr<JobContext>& job, const fs::path& folder,
                            const std::vector<Range>& own) {
    const auto read = [folder, own](FileReader& reader) {
      LoadedCheckpoint::Held held;
      File file;
      for (const auto& [name, offset, size] : own) {
        if (file.path() != (folder / name).native()) {
          reader.open(folder / name, file);
          ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);  // no reading ahead into another rank's part
        }
        reader.read_at(folder / name, file, held[{name, offset}] = FileReader::room_for(name, size), offset);
      }
      return held;
    };
    return collectively(*job, "StorageReader", std::nullopt, [&](const Call& all) {
      LoadedCheckpoint::Held held;
      all.together([&] { held = run_reader(all, read); });
      return Loaded{job, std::nullopt, std::make_shared<LoadedCheckpoint>(all, CheckpointManifest(), std::move(held))};
    });
  }

  [[nodiscard]] std::map<std::string, std::uint64_t> sizes() const {
    std::map<std::string, std::uint64_t> by_name;
    for (const CheckpointFile& file : checkpoint->manifest().files) by_name[file.name] = file.size;
    return by_name;
  }

  void read_into(const std::vector<Range>& ranges, const std::vector<std::uintptr_t>& addresses, bool is_common) const {
    std::vector<FileRange> wanted;
    wanted.reserve(ranges.size());
    for (const auto& [name, offset, size] : ranges)
      wanted.push_back({name, offset, {at_address(addresses.at(wanted.size())), size}});
    std::string listed;
    for (const FileRange& range : wanted) put(listed, range.file, range.offset, range.out.size());
    collectively(*job, "reading a checkpoint", timeout, [&](const Call& all) {
      all.agree(is_common ? concat(all.name(), ", part ", hex(hash_bytes(listed))) : all.name());
      is_common ? checkpoint->read_common(all, wanted) : checkpoint->read_own(all, wanted);
    });
  }

  [[nodiscard]] std::vector<nb::bytes> read(const std::vector<Range>& ranges, bool is_common) const {
    std::vector<nb::bytes> parts;
    std::vector<std::uintptr_t> addresses;
    for (const Range& range : ranges) {
      parts.emplace_back(static_cast<const void*>(nullptr), std::get<2>(range));
      addresses.push_back(std::bit_cast<std::uintptr_t>(parts.back().c_str()));
    }
    read_into(ranges, addresses, is_common);
    return parts;
  }
};

inline void bind_loaded(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Loaded>(module, "Loaded")
      .def_static("from_folder", &Loaded::from_folder)
      .def("sizes", &Loaded::sizes)
      .def("read_into", &Loaded::read_into, "ranges"_a, "addresses"_a, "is_common"_a)
      .def("read", &Loaded::read, "ranges"_a, "is_common"_a);
}

}  // namespace ddpnode::detail
