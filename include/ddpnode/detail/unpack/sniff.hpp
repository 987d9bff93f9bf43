// A file's content decides how it is unpacked. Pure functions.
#pragma once

#include <algorithm>
#include <array>
#include <ddpnode/detail/unpack/codec/zstd.hpp>
#include <ddpnode/detail/unpack/format/tar_header.hpp>
#include <ddpnode/detail/unpack/naming.hpp>
#include <string_view>

namespace ddpnode::detail {

enum class Format : std::uint8_t { unknown, tar, zip, seven_zip, gzip, zstd, xz, bzip2, lz4, lzip, lzma, lzw };

inline constexpr std::size_t sniff_bytes = tar_block;
inline constexpr std::size_t signature_bytes = 16;  ///< enough for all formats but tar
/// Starts the "._NAME" in which macOS keeps a file's attributes.
inline constexpr std::string_view apple_double_signature("\0\5\x16\7", 4);

/// lzma has no signature, only settings: a byte of properties, the dictionary's size, the data's size (all ones if it
/// is unknown), and then the 0 with which its range coder starts.
inline bool looks_like_lzma(std::string_view head) {
  if (head.starts_with(std::string_view("\x5d\0\0", 3))) return true;  // the usual ones, even if damage follows
  constexpr int property_values = 9 * 5 * 5;
  if (head.size() < 14 || head[13] != '\0' || little_endian(head, 0, 1) >= property_values) return false;
  const std::uint64_t dictionary = little_endian(head, 1, 4);
  const std::uint64_t size = little_endian(head, 5, 8);
  return dictionary > 0 && dictionary % 1024 == 0 && (size == UINT64_MAX || size >> 48U == 0);
}

/// Short signatures count only where the name says that it is packed: plain data can start like them.
inline Format sniff(std::string_view head, bool is_named_packed = true) {
  using namespace std::string_view_literals;
  if (is_tar_header(head)) return Format::tar;  // first, since a tar starts with a name, which can be anything
  if (head.starts_with(is_named_packed ? "\x1f\x8b" : "\x1f\x8b\x08")) return Format::gzip;
  if (head.starts_with(zstd_signature) || is_skippable_frame(head)) return Format::zstd;
  if (head.starts_with("\xfd\x37zXZ\0"sv)) return Format::xz;
  if (head.size() >= 10 && head.starts_with("BZh") && (head.substr(4, 6) == "1AY&SY" || head[4] == '\x17')) {
    return Format::bzip2;
  }
  if (head.starts_with("\x04\x22\x4d\x18") || head.starts_with("\x02\x21\x4c\x18")) return Format::lz4;
  if (head.starts_with("LZIP\1") || head.starts_with("LZIP\0"sv)) return Format::lzip;
  if (is_named_packed && looks_like_lzma(head)) return Format::lzma;
  if (is_named_packed && head.starts_with("\x1f\x9d")) return Format::lzw;
  if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6") || head.starts_with("PK\7\x08")) return Format::zip;
  if (head.starts_with("7z\xbc\xaf\x27\x1c")) return Format::seven_zip;
  return Format::unknown;
}

inline bool is_compression(Format format) { return format >= Format::gzip; }

inline bool looks_like_text(std::string_view head) {
  return std::ranges::all_of(head.substr(0, sniff_bytes), [](unsigned char byte) {
    return byte >= ' ' || byte == '\n' || byte == '\r' || byte == '\t';
  });
}

/// What torch.save writes, now and before 1.6. People name these "checkpoint.tar".
inline bool is_torch_tar(std::string_view name, std::string_view head) {
  if (!has_suffix(name, {".tar"})) return false;
  // Before 1.6 it began by pickling one number: as text in protocols 0 and 1, and in later ones after a short preamble.
  if (head.starts_with("L119547037146038801333356L")) return true;
  if (head.starts_with('\x80') && head.substr(0, 32).find("\x8a\x0al\xfc\x9c") != std::string_view::npos) return true;
  return head.size() > 30 && head.starts_with("PK\3\4") &&
         head.substr(30, little_endian(head, 26, 2)).ends_with("/data.pkl");
}

/// Whether the file `name`, which starts with `head` under `layers` of compression, is to be opened as an archive.
/// Under a name like "data.gz" or "model.ckpt.tar.gz" a compressed zip stays whole: it may be a model or a spreadsheet.
inline bool opens_as_archive(std::string_view name, std::string_view head, int layers) {
  const auto [packing, stem] = classify_name(name);
  const Format format = sniff(head, layers == 0);
  if (is_compression(format) || (layers == 0 && is_torch_tar(name, head))) return false;
  if (packing == Packing::archive) return true;
  if (is_model_name(stem)) return format == Format::tar && has_suffix(stem, {".tar"});
  return format == Format::tar || (format != Format::unknown && layers == 0);
}

/// A pointer is 125 bytes of fixed text and hash, and the digits of the real file's size.
inline bool has_size_of_lfs_pointer(std::uint64_t size) { return size > 120 && size < 140; }

inline bool is_lfs_pointer(std::string_view head) {
  return head.starts_with("version https://git-lfs") || head.starts_with("version https://hawser");
}

/// For a whole file of text: whether it is more likely a server's refusal than data.
inline bool is_refusal(std::string_view whole) {
  const std::string text = lower_case(whole.substr(0, sniff_bytes));
  constexpr std::array words{"error", "invalid", "denied", "not found", "unauthorized", "forbidden", "restricted"};
  return whole.size() < sniff_bytes &&
         std::any_of(
             words.begin(), words.end(), [&](const char* word) { return text.find(word) != std::string::npos; });
}

inline bool starts_with_tag(std::string_view head) {
  const auto start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start != std::string_view::npos && head[start] == '<';
}

/// HTML, or an error in XML.
inline bool is_web_page(std::string_view head) {
  const std::string text = lower_case(head.substr(0, sniff_bytes));
  constexpr std::array tags{"<!doctype html", "<html", "<head", "<body", "<title", "<error>"};
  return looks_like_text(head) && starts_with_tag(text) &&
         std::ranges::any_of(tags, [&](const char* tag) { return text.find(tag) != std::string::npos; });
}

/// Throws if `head` starts one of the things that a failed download leaves in an archive's place.
inline void refuse_failed_download(std::string_view head) {
  if (head.empty()) fail("it is empty (0 bytes): download or copy it again");
  if (!looks_like_text(head)) return;
  if (is_lfs_pointer(head)) fail("it is a Git LFS pointer, not the data: run git lfs pull");
  if (head.starts_with("/annex/objects/")) fail("it is a git-annex pointer, not the data: run git annex get");
  if (is_web_page(head)) {
    fail("it is a web page (HTML or XML), such as a login or error page, not the data: download it again");
  }
}

}  // namespace ddpnode::detail
