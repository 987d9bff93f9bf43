// A file's name decides whether it is unpacked. Pure functions.
#pragma once

#include <ddpnode/detail/unpack/entry.hpp>
#include <string_view>

namespace ddpnode::detail {

enum class Packing : std::uint8_t { none, compressed, archive };

struct PackedName {
  Packing packing = Packing::none;
  std::string_view stem;  ///< the path without the suffixes that unpacking removes
};

/// Formats that are tars or zips inside, and that programs open whole.
inline bool is_model_name(std::string_view path) {
  strip_suffix(path, {".tar"});
  return has_suffix(path, {".pt", ".pth", ".ckpt", ".npz", ".nemo"});
}

/// Formats that are never HTML.
inline bool is_data_name(std::string_view path) {
  return is_model_name(path) || has_suffix(path, {".h5", ".hdf5", ".parquet", ".arrow", ".npy", ".safetensors", ".pkl",
                                                  ".bin", ".mat", ".tfrecord", ".csv", ".json", ".jsonl"});
}

inline PackedName classify_name(std::string_view path) {
  // wget keeps a URL's query in the name.
  if (const auto query = base_name(path).find('?'); query != std::string_view::npos) {
    const PackedName before = classify_name(path.substr(0, path.size() - base_name(path).size() + query));
    if (before.packing != Packing::none) return before;
  }
  bool compressed = false;
  while (strip_suffix(
             path, {".gz", ".gzip", ".bgz", ".zst", ".zstd", ".xz", ".bz2", ".bz", ".bzip2", ".lz4", ".lz", ".lzma"}) ||
         (path.ends_with(".Z") && strip_suffix(path, {".z"}))) {  // joblib's files end in ".z"
    compressed = true;
  }
  if (!is_model_name(path) && strip_suffix(path, {".tar", ".tgz", ".taz", ".tzst", ".tzstd", ".txz", ".tlz", ".tbz",
                                                  ".tbz2", ".tb2", ".tlz4", ".zip", ".zipx", ".7z"})) {
    strip_suffix(path, {".tar"});
    return {Packing::archive, path};
  }
  return {compressed ? Packing::compressed : Packing::none, path};
}

/// Whether the suffix is one of a packed file or of data.
inline bool tells_format(std::string_view path) {
  return classify_name(path).packing != Packing::none || is_data_name(path);
}

/// How many archives within each other Unpack::nested opens, besides a source that is one.
inline constexpr int nesting_levels = 2;

/// Whether a file inside a source is unpacked. `level` counts the archives around it that are not the source.
inline bool is_unpacked_inside(std::string_view path, Unpack unpack, int level = 0) {
  return unpack == Unpack::nested && level < nesting_levels && classify_name(path).packing != Packing::none;
}

/// Only its content tells.
inline bool may_be_apple_double(std::string_view path) { return base_name(path).starts_with("._"); }

/// Finder's files, known by name alone.
inline bool is_macos_clutter(std::string_view path) {
  return base_name(path) == ".DS_Store" || base_name(path) == "__MACOSX" || path.starts_with("__MACOSX/") ||
         path.find("/__MACOSX/") != std::string_view::npos;
}

}  // namespace ddpnode::detail
