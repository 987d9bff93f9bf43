// The header of a safetensors file: its length in 8 bytes, then JSON.
#pragma once

#include <algorithm>
#include <bit>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/weights/strict_json.hpp>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace ddpnode::detail {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

/// The format's own limit.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

struct TensorEntry {
  std::string name{};
  std::string dtype{};
  std::vector<std::int64_t> shape{};
  std::uint64_t begin = 0;  ///< counted from the end of the header
  std::uint64_t end = 0;

  bool operator==(const TensorEntry&) const = default;
};

/// Of every dtype of the format, whether or not LibTorch has it: one such tensor must not keep the others from loading.
inline std::int64_t dtype_bits(std::string_view dtype) {
  const auto is_among = [&](std::initializer_list<std::string_view> all) { return std::ranges::count(all, dtype) > 0; };
  if (is_among({"F4"})) return 4;
  if (is_among({"F6_E2M3", "F6_E3M2"})) return 6;
  if (is_among({"BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"})) return 8;
  if (is_among({"I16", "U16", "F16", "BF16"})) return 16;
  if (is_among({"I32", "U32", "F32"})) return 32;
  if (is_among({"I64", "U64", "F64", "C64"})) return 64;
  fail("the dtype '", cut_to(dtype, 40), "' is unknown");
}

/// "F32 [64, 3]"
inline std::string describe_entry(const TensorEntry& entry) {
  std::string sizes;
  for (const std::int64_t size : entry.shape) sizes += concat(sizes.empty() ? "" : ", ", size);
  return concat(entry.dtype, " [", sizes, ']');
}

inline std::uint64_t bytes_needed(const TensorEntry& entry) {
  std::int64_t bits = dtype_bits(entry.dtype);
  for (const std::int64_t size : entry.shape) {  // the strides of an empty tensor must fit, too
    if (__builtin_mul_overflow(bits, std::max<std::int64_t>(size, 1), &bits)) fail("its shape is too large");
  }
  if (std::ranges::count(entry.shape, 0) > 0) return 0;
  if (bits % 8 != 0) fail(describe_entry(entry), " ends inside a byte");
  return static_cast<std::uint64_t>(bits / 8);
}

inline TensorEntry entry_from_json(const std::string& name, const nlohmann::json& fields) {
  try {
    TensorEntry entry{name, json_text(fields, "dtype")};
    const nlohmann::json& shape = json_array(fields, "shape");
    if (shape.size() > 64) fail("it has more than 64 dimensions");
    for (const nlohmann::json& size : shape) entry.shape.push_back(as_count(size, "shape"));
    const nlohmann::json& offsets = json_array(fields, "data_offsets");
    if (offsets.size() != 2) fail("'data_offsets' needs two numbers");
    entry.begin = static_cast<std::uint64_t>(as_count(offsets[0], "data_offsets"));
    entry.end = static_cast<std::uint64_t>(as_count(offsets[1], "data_offsets"));
    if (entry.end < entry.begin || entry.end - entry.begin != bytes_needed(entry)) {
      fail(describe_entry(entry), " does not fit bytes ", entry.begin, " to ", entry.end);
    }
    return entry;
  } catch (const Error& error) {
    fail("tensor '", abridged(name), "': ", error.what());
  }
}

/// The tensors of a header, in the order of their data. Throws unless they follow each other without gaps.
inline std::vector<TensorEntry> entries_from_json(const nlohmann::json& header) {
  if (!header.is_object()) fail("its tensors are not an object");
  const auto is_string = [](const nlohmann::json& value) { return value.is_string(); };
  std::vector<TensorEntry> entries;
  for (const auto& [name, value] : header.get_ref<const nlohmann::json::object_t&>()) {
    if (name != "__metadata__") {
      entries.push_back(entry_from_json(name, value));
    } else if (value.is_object() ? !std::all_of(value.begin(), value.end(), is_string) : !value.is_null()) {
      fail("'__metadata__' may hold strings only");
    }
  }
  std::ranges::sort(entries, {}, [](const TensorEntry& entry) { return std::tie(entry.begin, entry.end, entry.name); });
  std::uint64_t end = 0;
  for (const TensorEntry& entry : entries) {
    if (entry.begin != end) {
      fail("tensor '", abridged(entry.name), entry.begin < end ? "' overlaps another" : "' follows a gap");
    }
    end = entry.end;
  }
  return entries;
}

inline nlohmann::json entries_to_json(const std::vector<TensorEntry>& entries) {
  nlohmann::json header = nlohmann::json::object();
  for (const TensorEntry& entry : entries) {
    if (entry.name == "__metadata__" || header.contains(entry.name))
      fail("the tensor name '", entry.name, "' is taken");
    header[entry.name] = {{"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {entry.begin, entry.end}}};
  }
  return header;
}

inline std::uint64_t data_bytes(const std::vector<TensorEntry>& entries) {
  return entries.empty() ? 0 : entries.back().end;
}

/// All that comes before the data.
inline std::string safetensors_header(const std::vector<TensorEntry>& entries) {
  nlohmann::json header = entries_to_json(entries);
  header["__metadata__"] = {{"format", "pt"}};
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > max_header_bytes) fail(entries.size(), " tensors are too many for one safetensors header");
  std::string bytes;
  put(bytes, text);
  return bytes;
}

/// The header of a whole file. Throws if it has more than `limit` bytes.
inline nlohmann::json parse_safetensors_header(std::string_view file, std::uint64_t limit) {
  if (file.size() < 8) fail("it has only ", counted(file.size(), "byte"));
  const auto length = WireReader(file).get<std::uint64_t>();
  if (length > limit) fail("its header claims ", length, " bytes; the limit is ", limit);
  if (length > file.size() - 8) fail("it ends inside its header of ", length, " bytes");
  const std::string_view text = file.substr(8, length);
  if (!text.starts_with('{')) fail("its header does not start with '{'");
  return parse_json_object(text, 3);
}

/// The tensors of a whole file with that header. Throws unless they account for every byte of it.
inline std::vector<TensorEntry> entries_of_file(std::string_view file, const nlohmann::json& header) {
  std::vector<TensorEntry> entries = entries_from_json(header);
  const std::uint64_t present = file.size() - 8 - WireReader(file).get<std::uint64_t>();
  if (data_bytes(entries) != present) fail("its tensors need ", data_bytes(entries), " bytes, but it has ", present);
  return entries;
}

/// For a file that this library has written.
inline std::vector<TensorEntry> parse_safetensors(std::string_view file) {
  return entries_of_file(file, parse_safetensors_header(file, max_header_bytes));
}

/// A tensor's bytes in a file that entries_of_file() has accepted.
inline std::string_view entry_bytes(std::string_view file, const TensorEntry& entry) {
  return file.substr(8 + WireReader(file).get<std::uint64_t>() + entry.begin, entry.end - entry.begin);
}

}  // namespace ddpnode::detail
