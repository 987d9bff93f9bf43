// Bytes in, checked tree out: sniff, decode, parse, and again for what is nested.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/unpack/codec/decoders.hpp>
#include <ddpnode/detail/unpack/entry_rules.hpp>
#include <ddpnode/detail/unpack/format/seven_zip.hpp>
#include <ddpnode/detail/unpack/format/tar.hpp>
#include <ddpnode/detail/unpack/format/zip.hpp>
#include <ddpnode/detail/unpack/inner_links.hpp>
#include <ddpnode/detail/unpack/side_jobs.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>
#include <ddpnode/detail/unpack/spool.hpp>
#include <ddpnode/detail/unpack/threaded_stream.hpp>
#include <ddpnode/detail/unpack/tree/tree_builder.hpp>
#include <map>
#include <memory>
#include <string>

namespace ddpnode::detail {

struct ExtractOptions {
  Unpack unpack = Unpack::automatic;
  bool allow_unterminated = false;
  std::size_t threads = 2;
  fs::path spool_folder{};
  NameFilter filter{};
  std::uint64_t source_bytes = UINT64_MAX;  ///< a compressed file gets threads by its share of these
  std::uint64_t spare_bytes = 0;            ///< on scratch, for compressed files that wait for their decoder
};

/// Give it a tree's sources through the add calls, then finish(). For one thread. `destination` must outlive it.
template <class = WhenUsed>
class Extractor {
 public:
  Extractor(TreeDestination& destination, ExtractOptions options)
      : destination_(destination), options_(std::move(options)), tree_(destination, options_.threads, 1) {}

  /// A source that is one file. `zip` is its directory, if that has been read. Then `content` may end where that
  /// begins.
  void add_file(const Entry& file, ByteStream& content, bool is_one_of_several = false,
                const ZipDirectory* zip = nullptr) {
    const EntryPlan plan = plan_source(file.name, is_one_of_several, options_.unpack, options_.filter);
    if (plan.action != EntryPlan::unpack) return add_plain_file(file, content, is_one_of_several);
    if (zip != nullptr)
      return naming_errors(plan.inside.origin, [&] { add_zip(file.name, *zip, content, plan.inside); });
    is_one_of_several ? unpack_anywhere(file, content, plan.inside) : unpack(file, content, plan.inside);
  }

  /// One entry of a source that is a folder.
  void add_member(const Entry& entry, ByteStream& content) { add(entry, content, {}); }

  TreeIndex finish() {
    side_jobs_.finish();
    inner_links_.add_held_links();
    TreeIndex index = tree_.finish();
    for (const std::string_view link : tree_.broken_links()) warn("symbolic links that lead nowhere", link);
    return index;
  }

  /// What was staged, but may not be what the user meant: one line for each kind, however many files it is about.
  [[nodiscard]] Words warnings() const {
    Words lines;
    for (const auto& [kind, cases] : warnings_)
      lines.push_back(concat(kind, ": ", cases.count, ", such as ", abridged(cases.first)));
    return lines;
  }

  /// Devices, FIFOs and macOS metadata.
  [[nodiscard]] std::uint64_t skipped() const { return skipped_; }

 private:
  static constexpr int compression_layers = 4;
  static constexpr std::uint64_t threaded_decoding_bytes = 256U << 10U;  // less is decoded before a thread would start
  static constexpr std::uint64_t side_job_bytes = 64U << 10U;

  struct WarningCases {
    std::uint64_t count = 0;
    std::string first;
  };

  /// For a side job of `whole`. With one thread it does all on that, which leaves the data in one core's cache.
  Extractor(const Extractor& whole, std::size_t threads)
      : destination_(whole.destination_),
        options_(whole.options_),
        is_side_job_(true),
        buffers_(threads == 1 ? whole.small_buffers_ : whole.buffers_),
        tree_(destination_, threads == 1 ? 0 : threads,
              static_cast<double>(threads) / static_cast<double>(options_.threads)) {
    options_.threads = threads;
  }

  void add_plain_file(const Entry& file, ByteStream& content, bool is_one_of_several) {
    if (options_.unpack == Unpack::never || file.kind != EntryKind::file) return add_if_wanted(file, content, {});
    Reader reader(content);
    const std::string_view head = reader.peek(sniff_bytes);
    if (is_lfs_pointer(head) || (is_data_name(file.name) && !(head.empty() && is_one_of_several))) {
      naming_errors(is_one_of_several ? file.name : "", [&] { refuse_failed_download(head); });
    }
    if (has_suffix(file.name, {".rar", ".lzo", ".br"})) warn("files in a format that is not unpacked", file.name);
    add_if_wanted(file, reader, {});
  }

  void add_zip(std::string_view name, const ZipDirectory& directory, ByteStream& content, const ArchiveScope& scope) {
    if (directory.is_followed) warn_of_extra_bytes(name);
    Reader reader(content);
    add_if_wanted({EntryKind::folder, scope.folder}, reader, scope);
    read_zip(reader, directory, buffers_, visitor(scope));
  }

  void add_if_wanted(const Entry& entry, ByteStream& content, const ArchiveScope& scope) {
    if (options_.filter.wants(entry.name, scope.is_included)) tree_.add(entry, content, scope.origin);
  }

  /// `kind` is a literal that can follow "it has".
  void warn(std::string_view kind, std::string_view path, std::uint64_t count = 1) {
    WarningCases& cases = warnings_[kind];
    if (cases.count == 0) cases.first = path;
    cases.count += count;
  }

  void warn_of_extra_bytes(std::string_view name) {
    warn("files with extra bytes after their end, which are ignored", name);
  }

  /// `scope` must outlive it.
  EntryVisitor visitor(const ArchiveScope& scope) {
    return [this, &scope](const Entry& entry, ByteStream& content) { add(entry, content, scope); };
  }

  void add(Entry entry, ByteStream& content, const ArchiveScope& scope) {
    destination_.activity().check_cancelled();
    const EntryPlan plan = plan_entry(entry.kind, entry.name, scope, options_.unpack, options_.filter);
    if (plan.action == EntryPlan::leave_out || plan.action == EntryPlan::skip) {
      if (entry.kind == EntryKind::folder) return;
      if (plan.action == EntryPlan::leave_out) return inner_links_.note_incomplete(scope.origin);
      ++skipped_;
      return;
    }
    const std::string& path = plan.path;
    const bool nested = plan.action == EntryPlan::unpack;
    entry.name = path;
    if (entry.kind == EntryKind::folder && entry.size > 0U)
      warn("folder entries with content, which is left out", path);
    const std::string target = entry.kind == EntryKind::hard_link ? path_below(scope.folder, entry.target) : "";
    if (entry.kind == EntryKind::hard_link) entry.target = target;
    side_jobs_.wait_for_path(path);
    side_jobs_.wait_for_path(target);
    if (options_.unpack == Unpack::nested && inner_links_.hold(entry, scope.origin, plan.inside.is_included)) return;
    if (entry.kind == EntryKind::hard_link && !tree_.has(target)) return pass_over_link(entry, scope);
    // Only files that may be nested, Finder's or a pointer are looked into here. The rest go straight to the writers.
    const bool maybe_apple_double = may_be_apple_double(path);
    const bool maybe_pointer = has_size_of_lfs_pointer(entry.size.value_or(0));
    if (entry.kind != EntryKind::file || (!nested && !maybe_apple_double && !maybe_pointer)) {
      return tree_.add(entry, content, scope.origin);
    }

    std::optional<ZipContentStream> inflated;
    if (const auto coding = std::exchange(entry.coding, std::nullopt))
      inflated.emplace(content, *coding, path, buffers_);
    Reader reader(inflated ? *inflated : content);
    if (maybe_apple_double && reader.peek(apple_double_signature.size()).starts_with(apple_double_signature)) {
      ++skipped_;
    } else if (nested) {
      inner_links_.note_unpacked(path);
      unpack_anywhere(entry, reader, plan.inside);
    } else {
      if (is_lfs_pointer(reader.peek(sniff_bytes))) note_pointer(path);
      tree_.add(entry, reader, scope.origin);
    }
  }

  void note_pointer(std::string_view path) {
    if (options_.unpack != Unpack::never) {
      fail(abridged(path), " is a Git LFS pointer, not the data: run git lfs pull, or leave it out with --exclude");
    }
    warn("Git LFS pointers in place of data (run git lfs pull)", path);
  }

  /// For a hard link whose file is not in the tree.
  void pass_over_link(const Entry& link, const ArchiveScope& scope) {
    if (is_macos_clutter(link.target) || may_be_apple_double(link.target)) {
      ++skipped_;
    } else if (options_.filter.wants(link.target, scope.is_included)) {
      refuse_hard_link(link);
    } else {
      fail(abridged(link.name), " is a hard link to ", abridged(link.target),
           ", which is left out. The archive has the content only under that name, so choose both or neither");
    }
  }

  /// On this thread, or as a side job. That is not worth it in three cases: a plain tar needs no decoder, a zip's
  /// members are inflated side by side anyway, and a file that is most of the source has use for all threads.
  void unpack_anywhere(const Entry& file, ByteStream& content, const ArchiveScope& scope) {
    side_jobs_.wait_for_path(scope.folder);
    Reader reader(content);
    const Format format = sniff(reader.peek(sniff_bytes));
    const double share = static_cast<double>(file.size.value_or(0)) / static_cast<double>(options_.source_bytes);
    const bool is_worth_it = (is_compression(format) || format == Format::seven_zip) && file.size >= side_job_bytes &&
                             share < 0.75 && options_.threads > 1;
    if (!is_worth_it || is_side_job_ || tree_.has(scope.folder) || tree_.has(file.name)) {
      return naming_errors(file.name, [&] { unpack(file, reader, scope); });
    }
    const auto threads =
        std::max<std::size_t>(1, static_cast<std::size_t>(share * static_cast<double>(options_.threads)));
    const std::uint64_t memory = decoder_memory(format, reader.peek(sniff_bytes).substr(0, sniff_bytes), threads);
    const std::shared_ptr<Extractor> part(new Extractor(*this, threads));
    tree_.share_folder(folder_of(file.name), part->tree_);
    const auto work = [part, scope, mode = file.mode, size = file.size](ByteStream& bytes) {
      naming_errors(scope.origin, [&] {
        part->unpack({.name = scope.origin, .mode = mode, .size = size}, bytes, scope);
        part->tree_.wait_for_writes();
      });
    };
    side_jobs_.start({{scope.origin, scope.folder}, threads, memory, work, [this, part] { absorb(*part); }}, reader);
  }

  void absorb(Extractor& part) {
    tree_.absorb(part.tree_);
    inner_links_.absorb(part.inner_links_);
    for (const auto& [kind, cases] : part.warnings_) warn(kind, cases.first, cases.count);
    skipped_ += part.skipped_;
  }

  /// Takes off one layer of compression, or reads what is under the last.
  void unpack(const Entry& file, ByteStream& content, const ArchiveScope& scope, int layer = 0) {
    Reader reader(content);
    const Format format = sniff_stream(reader, layer == 0);
    if (layer == 0 && format == Format::unknown) refuse_failed_download(reader.peek(sniff_bytes));

    if (layer == 0 && is_torch_tar(file.name, reader.peek(sniff_bytes))) {
      add_if_wanted(file, reader, scope);
    } else if (is_compression(format)) {
      if (layer == compression_layers) fail("it is compressed more than ", compression_layers, " times over");
      unpack(file, *decoder(format, reader, file.size), scope, layer + 1);
      if (skip_after_streams(reader, format)) warn_of_extra_bytes(file.name);
    } else if (opens_as_archive(file.name, reader.peek(sniff_bytes), layer)) {
      add_if_wanted({EntryKind::folder, scope.folder}, reader, scope);
      read_archive(format, reader, file, scope);
    } else {
      if (layer == 0) accept_uncompressed(file.name, reader.peek(sniff_bytes));
      add_if_wanted({.name = classify_name(file.name).stem, .mode = file.mode}, reader, scope);
    }
    reader.drain();
  }

  /// Browsers decompress what they download and keep the name. Other bytes are more likely a damaged header.
  void accept_uncompressed(std::string_view name, std::string_view head) {
    if (head.size() < signature_bytes || !looks_like_text(head)) {
      fail("it is damaged, or not compressed with gzip, zstd, xz, bzip2 or lz4. To copy it, use --unpack never");
    }
    if (is_refusal(head))
      fail("it is not the data but a message, so download it again: ", without_secrets(abridged(head)));
    warn("files that are not compressed, whatever their names say", name);
  }

  std::unique_ptr<ByteStream> decoder(Format format, Reader& in, std::optional<std::uint64_t> size) {
    std::unique_ptr<ByteStream> stream = make_decoder(format, in, buffers_, options_.threads);
    const bool worth_a_thread =
        size.value_or(UINT64_MAX) > threaded_decoding_bytes && (!is_side_job_ || options_.threads > 1);
    return worth_a_thread ? std::make_unique<ThreadedStream<>>(std::move(stream)) : std::move(stream);
  }

  void read_archive(Format format, Reader& in, const Entry& file, const ArchiveScope& scope) {
    const std::string_view head = in.peek(sniff_bytes).substr(0, sniff_bytes);
    if (format == Format::tar || (head.size() == sniff_bytes && is_all_zeros(head))) {
      const bool needs_end_marker = format == Format::tar && !options_.allow_unterminated;
      if (TarReader(in, destination_.limits()).read(visitor(scope), needs_end_marker)) warn_of_extra_bytes(file.name);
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
      const std::uint64_t end = seven_zip::read(spool.path(), read_at, buffers_, visitor(scope), own_name);
      if (spool.cut_at(end)) warn_of_extra_bytes(file.name);
      return;
    }
    const auto directory = read_zip_directory(read_at, spool.size(), destination_.limits());
    if (!directory) refuse_zip_without_directory();
    if (spool.cut_at(directory->end)) warn_of_extra_bytes(file.name);
    if (Reader again(spool); directory->is_plain()) return read_zip(again, *directory, buffers_, visitor(scope));
    // libarchive too goes by the members' offsets.
    const auto name_of = [&](std::size_t entry) {
      if (entry >= directory->members.size()) refuse_zip_directory();
      return std::string(directory->name_of(directory->members[entry]));
    };
    const std::size_t count = SeekableArchive(fs::path(spool.path()), buffers_).read(visitor(scope), own_name, name_of);
    if (count != directory->members.size()) refuse_zip_directory();
  }

  TreeDestination& destination_;
  ExtractOptions options_;
  bool is_side_job_ = false;
  BufferPool buffers_{1U << 20U};
  BufferPool small_buffers_{256U << 10U};
  std::uint64_t skipped_ = 0;
  std::map<std::string_view, WarningCases> warnings_;
  TreeBuilder<> tree_;
  InnerLinks<> inner_links_{tree_, options_.filter};
  SideJobs<> side_jobs_{options_.threads, options_.spool_folder, options_.spare_bytes, buffers_,
                        destination_.activity()};
};

}  // namespace ddpnode::detail
