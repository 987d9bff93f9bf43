// Bytes in, checked tree out: sniff, decode, parse, and again for what is nested.
#pragma once

#include <ddpnode/unpack/decoders.hpp>
#include <ddpnode/unpack/doubts.hpp>
#include <ddpnode/unpack/inner_links.hpp>
#include <ddpnode/unpack/naming.hpp>
#include <ddpnode/unpack/seven_zip.hpp>
#include <ddpnode/unpack/sniff.hpp>
#include <ddpnode/unpack/spool.hpp>
#include <ddpnode/unpack/tar.hpp>
#include <ddpnode/unpack/threaded_stream.hpp>
#include <ddpnode/unpack/tree_builder.hpp>
#include <ddpnode/unpack/zip.hpp>
#include <memory>
#include <string>

namespace ddpnode::detail {

struct ExtractOptions {
  Unpack unpack = Unpack::automatic;
  bool allow_unterminated = false;
  std::size_t threads = 2;
  fs::path spool_folder{};
};

/// Give it one source, through any of the add calls, then finish(). For one thread.
template <class = WhenUsed>
class Extractor {
 public:
  Extractor(Destination& destination, ExtractOptions options)
      : destination_(destination), options_(std::move(options)), tree_(destination, options_.threads) {}

  /// A source that is one file.
  void add_file(const Entry& file, ByteStream& content) {
    if (options_.unpack == Unpack::never) return tree_.add(file, content, {});
    if (classify_name(file.name).packing != Packing::none) return unpack(file, content, {});
    Reader reader(content);
    const std::string_view head = reader.peek(sniff_bytes);
    if (is_lfs_pointer(head) || (!head.empty() && is_data_name(file.name))) refuse_failed_download(head);
    if (has_suffix(file.name, {".rar", ".lzo", ".br"}))
      doubts_.add("files in a format that is not unpacked", file.name);
    tree_.add(file, reader, {});
  }

  /// A source that is a zip whose directory has been read. `content` may end where that begins.
  void add_zip(std::string_view name, const ZipDirectory& directory, ByteStream& content) {
    if (directory.is_followed) doubt_end(name);
    Reader reader(content);
    read_zip(reader, directory, buffers_, visitor({}));
  }

  /// One entry of a source that is a folder.
  void add_member(const Entry& entry, ByteStream& content) { add(entry, content, {}); }

  TreeIndex finish() {
    inner_links_.add_held_links();
    TreeIndex index = tree_.finish();
    for (const std::string_view link : tree_.broken_links()) doubts_.add("symbolic links that lead nowhere", link);
    return index;
  }

  [[nodiscard]] std::vector<std::string> warnings() const { return doubts_.warnings(); }

  /// Devices, FIFOs and macOS metadata.
  [[nodiscard]] std::uint64_t skipped() const { return skipped_; }

 private:
  static constexpr int nesting_levels = 2;
  static constexpr int compression_layers = 4;

  /// Where an archive's entries go.
  struct Scope {
    std::string_view folder{};
    std::string_view origin{};  // the nested archive
    int level = 0;
  };

  void doubt_end(std::string_view name) {
    doubts_.add("files with extra bytes after their end, which are ignored", name);
  }

  EntryVisitor visitor(Scope scope) {
    return [this, scope](const Entry& entry, ByteStream& content) { add(entry, content, scope); };
  }

  void add(Entry entry, ByteStream& content, const Scope& scope) {
    destination_.activity().check_cancelled();
    const std::string path = path_below(scope.folder, entry.name);
    entry.name = path;
    if (entry.kind == EntryKind::special || is_macos_clutter(path)) {
      if (entry.kind != EntryKind::folder) ++skipped_;
      return;
    }
    if (entry.kind == EntryKind::folder && entry.size > 0U)
      doubts_.add("folder entries with content, which is left out", path);
    const std::string target = entry.kind == EntryKind::hard_link ? path_below(scope.folder, entry.target) : "";
    if (entry.kind == EntryKind::hard_link) entry.target = target;
    if (options_.unpack == Unpack::nested && inner_links_.hold(entry, scope.origin)) return;
    if (entry.kind == EntryKind::hard_link && !tree_.has(target) &&
        (is_macos_clutter(target) || base_name(target).starts_with("._"))) {
      ++skipped_;
      return;
    }
    const bool nested = options_.unpack == Unpack::nested && scope.level < nesting_levels &&
                        classify_name(path).packing != Packing::none;
    const bool maybe_apple_double = base_name(path).starts_with("._");
    const bool maybe_pointer = !entry.coding && entry.size > 120U && entry.size < 140U;
    if (entry.kind != EntryKind::file || (!nested && !maybe_apple_double && !maybe_pointer)) {
      return tree_.add(entry, content, scope.origin);
    }

    std::optional<ZipContentStream> inflated;
    if (const auto coding = std::exchange(entry.coding, std::nullopt))
      inflated.emplace(content, *coding, path, buffers_);
    Reader reader(inflated ? *inflated : content);
    if (maybe_apple_double && reader.peek(4).starts_with(std::string_view("\0\5\x16\7", 4))) {
      ++skipped_;
    } else if (nested) {
      unpack_nested(entry, reader, {classify_name(path).stem, path, scope.level + 1});
    } else {
      if (is_lfs_pointer(reader.peek(32))) doubts_.add("Git LFS pointers in place of data (run git lfs pull)", path);
      tree_.add(entry, reader, scope.origin);
    }
  }

  void unpack_nested(const Entry& file, ByteStream& content, const Scope& scope) {
    inner_links_.note_unpacked(file.name);
    try {
      unpack(file, content, scope);
    } catch (const SystemError&) {
      throw;
    } catch (const Error& error) {
      fail("in ", abridged(file.name), ": ", error.what());
    }
  }

  /// Takes off one layer of compression, or reads what is under the last.
  void unpack(const Entry& file, ByteStream& content, const Scope& scope, int layer = 0) {
    Reader reader(content);
    const Format format = sniff_stream(reader, layer == 0);
    if (layer == 0 && format == Format::unknown) refuse_failed_download(reader.peek(sniff_bytes));

    if (layer == 0 && is_torch_tar(file.name, reader.peek(sniff_bytes))) {
      tree_.add(file, reader, scope.origin);
    } else if (is_compression(format)) {
      if (layer == compression_layers) fail("it is compressed more than ", compression_layers, " times over");
      unpack(file, *decoder(format, reader, file.size), scope, layer + 1);
      if (skip_after_streams(reader, format)) doubt_end(file.name);
    } else if (opens_as_archive(file.name, reader.peek(sniff_bytes), layer)) {
      tree_.add({EntryKind::folder, scope.folder}, reader, scope.origin);
      read_archive(format, reader, file, scope);
    } else {
      if (layer == 0) accept_uncompressed(file.name, reader.peek(sniff_bytes));
      tree_.add({.name = classify_name(file.name).stem, .mode = file.mode}, reader, scope.origin);
    }
    reader.drain();
  }

  /// Browsers decompress what they download and keep the name. Other bytes are more likely a damaged header.
  void accept_uncompressed(std::string_view name, std::string_view head) {
    if (head.size() < 16 || !looks_like_text(head)) {
      fail("it is damaged, or not compressed with gzip, zstd, xz, bzip2 or lz4. To copy it, use --unpack never");
    }
    if (is_refusal(head)) fail("it is not the data but a message, so download it again: ", abridged(head));
    doubts_.add("files that are not compressed, whatever their names say", name);
  }

  std::unique_ptr<ByteStream> decoder(Format format, Reader& in, std::optional<std::uint64_t> size) {
    std::unique_ptr<ByteStream> stream = make_decoder(format, in, buffers_, options_.threads);
    const bool worth_a_thread = size.value_or(UINT64_MAX) > 256U << 10U;
    return worth_a_thread ? std::make_unique<ThreadedStream>(std::move(stream)) : std::move(stream);
  }

  void read_archive(Format format, Reader& in, const Entry& file, const Scope& scope) {
    const std::string_view head = in.peek(sniff_bytes).substr(0, sniff_bytes);
    if (format == Format::tar || (head.size() == sniff_bytes && is_all_zeros(head))) {
      const bool needs_end_marker = format == Format::tar && !options_.allow_unterminated;
      if (TarReader(in, destination_.limits()).read(visitor(scope), needs_end_marker)) doubt_end(file.name);
      // An empty tar is one record of zeros. More is a download that reserved its space and never came.
      if (format != Format::tar && in.position() > tar_record) {
        fail("it is damaged: it starts with zeros instead of a tar header");
      }
      return;
    }
    if (format == Format::unknown && !has_suffix(file.name, {".zip"})) {
      fail("it is damaged, truncated, or no tar, zip or 7z. To copy it as it is, use --unpack never");
    }
    Spool spool(in, options_.spool_folder, buffers_, destination_.activity());
    const ReadAt read_at = [&](std::uint64_t offset, std::size_t size) { return spool.read_at(offset, size); };
    const std::string_view own_name = base_name(file.name).substr(0, base_name(file.name).rfind('.'));
    if (format == Format::seven_zip) {
      SevenZip seven_zip(read_at, buffers_);
      SeekableArchive(fs::path(spool.path()), buffers_).read(visitor(scope), own_name, [&](std::size_t entry) {
        return seven_zip.name_of(entry);
      });
      if (spool.cut_at(seven_zip.end())) doubt_end(file.name);
      return;
    }
    const auto directory = read_zip_directory(read_at, spool.size(), destination_.limits());
    if (!directory) refuse_zip_without_directory();
    if (spool.cut_at(directory->end)) doubt_end(file.name);
    if (Reader again(spool); directory->is_plain()) return read_zip(again, *directory, buffers_, visitor(scope));
    // libarchive too goes by the members' offsets.
    const auto name_of = [&](std::size_t entry) {
      if (entry >= directory->members.size()) refuse_zip_directory();
      return std::string(directory->name_of(directory->members[entry]));
    };
    const std::size_t count = SeekableArchive(fs::path(spool.path()), buffers_).read(visitor(scope), own_name, name_of);
    if (count != directory->members.size()) refuse_zip_directory();
  }

  Destination& destination_;
  ExtractOptions options_;
  BufferPool buffers_{1U << 20U};
  std::uint64_t skipped_ = 0;
  Doubts doubts_;
  TreeBuilder<> tree_;
  InnerLinks<> inner_links_{tree_};
};

}  // namespace ddpnode::detail
