// Foretells the files of a tree from the listing, zips' directories and tars' indexes. It gives up on what it
// cannot be sure of.
#pragma once

#include <ddpnode/detail/stage_in/catalog.hpp>
#include <ddpnode/detail/stage_in/preview.hpp>
#include <ddpnode/detail/stage_in/tar_index.hpp>
#include <ddpnode/detail/unpack/entry_rules.hpp>

namespace ddpnode::detail {

/// Why a source cannot be read before it is staged. That is no failure.
class NoRandomAccess : public Error {
 public:
  using Error::Error;
};

/// For one thread. It borrows its arguments, and makes its calls as steps of `activity`.
template <class = WhenUsed>
class Cataloguer {
 public:
  Cataloguer(const Source& source, ChunkReader& reader, const Preview& preview, const StageOptions& options,
             NameFilter filter, Activity& activity)
      : source_(source),
        reader_(reader),
        preview_(preview),
        options_(options),
        filter_(std::move(filter)),
        activity_(activity) {}

  /// The bytes of a Catalog. Throws NoRandomAccess.
  std::string run() {
    if (listing_.access == Access::stream) give_up("its server sends only whole files");
    for_each_item(listing_, options_.unpack, [&](const SourceItem& item) { add_item(item); });
    resolve_links();
    std::erase_if(files_, [](const Catalog::NamedLocation& file) { return file.first.empty(); });
    std::ranges::sort(files_, {}, &Catalog::NamedLocation::first);
    return Catalog::encode(files_, folders_, listing_);
  }

 private:
  template <class... Parts>
  [[noreturn]] static void give_up(const Parts&... parts) {
    throw NoRandomAccess(concat(parts...));
  }

  void add_item(const SourceItem& item) {
    const ListedFile& file = listing_.files()[item.first];
    const EntryPlan plan = item.is_source ? plan_source(item.name, listing_.is_folder(), options_.unpack, filter_)
                                          : plan_entry(file.kind(), item.name, {}, options_.unpack, filter_);
    const Location whole{.extent = item.size, .size = item.size, .file = static_cast<std::uint32_t>(item.first)};
    if (!admit(file.kind(), plan) || (!item.is_source && is_apple_double(item.name, whole))) return;
    if (plan.action == EntryPlan::add)
      return add(item.name, file.kind() == EntryKind::hard_link ? location_of(item.name, file.target) : whole);
    const ArchiveScope& scope = plan.inside;
    note_folder_of(scope);
    if (file.kind() == EntryKind::hard_link) give_up(item.name, " is a link to another archive");
    if (has_suffix(item.name, {".tar"})) return add_tar(item, scope);
    if (const ZipDirectory* const zip = preview_.zip_of(item)) return add_zip(item, *zip, scope);
    if (has_suffix(item.name, {".zip"})) {
      const auto zip = read_zip_directory(reading_of(item, reader_, activity_), item.size, options_.limits);
      if (zip && zip->is_plain()) return add_zip(item, *zip, scope);
    }
    give_up(item.name, " can be read only from its start");
  }

  void add_tar(const SourceItem& item, const ArchiveScope& top) {
    const ListedFile& tar = listing_.files()[item.first];
    const std::string path = listing_.path_of(tar);
    if (item.end > item.first + 1 || is_url(path))
      give_up(item.name, " can have no index, as it is cut or behind a URL");
    const FoundIndex index = find_index(source_, path, tar.identity, activity_);
    if (!index.problem.empty()) give_up(path, ' ', index.problem, ". Make one with: ddpnode index ", shell_word(path));

    std::vector<ArchiveScope> scopes{top};  // of the tars that are open, by depth
    for (WireReader wire(index.members); !wire.empty();) {
      const auto member = wire.get<IndexedMember>();
      if (member.depth >= scopes.size()) continue;
      scopes.resize(member.depth + 1U);
      const EntryPlan plan = plan_entry(member.kind, member.name, scopes.back(), options_.unpack, filter_);
      const std::string& name = plan.path;
      if (!admit(member.kind, plan) || member.content == Content::apple_double) continue;
      if (plan.action == EntryPlan::unpack) {
        if (member.content != Content::tar) give_up(name, " in ", item.name, " is no plain tar");
        note_folder_of(scopes.emplace_back(plan.inside));
      } else if (member.kind == EntryKind::symlink) {
        add_link(name, member.target);
      } else if (member.kind == EntryKind::hard_link) {
        add(name, location_of(name, path_below(scopes.back().folder, member.target)));
      } else {
        if (member.content == Content::sparse) give_up(name, " in ", item.name, " is a sparse file");
        add(name, {member.offset, member.size, member.size, 0, static_cast<std::uint32_t>(item.first)});
      }
    }
  }

  void add_zip(const SourceItem& item, const ZipDirectory& zip, const ArchiveScope& scope) {
    for (std::size_t at = 0; at < zip.members.size(); ++at) {
      const ZipMember& member = zip.members[at];
      if (zip.name_of(member).find('\\') != std::string_view::npos) give_up(item.name, " has names with backslashes");
      const EntryPlan plan = plan_entry(member.kind, zip.name_of(member), scope, options_.unpack, filter_);
      const std::string& name = plan.path;
      if (!admit(member.kind, plan)) continue;
      const std::uint64_t next = at + 1 < zip.members.size() ? zip.members[at + 1].offset : zip.start;
      constexpr std::uint64_t longest_header = 30 + 2 * 65535;
      const Location location{member.offset,
                              std::min(next - member.offset, longest_header + member.stored_size),
                              member.size,
                              member.stored_size,
                              static_cast<std::uint32_t>(item.first),
                              member.crc,
                              member.method == 8 ? Storage::zip_deflated : Storage::zip_stored};
      if (member.kind == EntryKind::file && is_apple_double(name, location)) continue;
      if (plan.action == EntryPlan::unpack) give_up(name, " is packed inside ", item.name);
      member.kind == EntryKind::symlink ? add_link(name, content_of(name, location)) : add(name, location);
    }
  }

  /// Whether the entry gives the tree any file. A folder is noted instead, since no file shows an empty one.
  bool admit(EntryKind kind, const EntryPlan& plan) {
    if (plan.action == EntryPlan::leave_out || plan.action == EntryPlan::skip) return false;
    if (kind == EntryKind::folder) put(folders_, plan.path);
    return kind != EntryKind::folder;
  }

  void note_folder_of(const ArchiveScope& archive) {
    if (!archive.folder.empty() && filter_.wants(archive.folder, archive.is_included)) put(folders_, archive.folder);
  }

  std::string content_of(std::string_view name, const Location& location) {
    std::string bytes(location.extent, '\0');
    reader_.read({location.file, location.offset, bytes.size()}, bytes, activity_);
    return decode_extent(location, std::move(bytes), name);
  }

  bool is_apple_double(std::string_view name, Location location) {
    if (!may_be_apple_double(name)) return false;
    if (location.storage == Storage::plain) location.extent = std::min<std::uint64_t>(location.extent, signature_bytes);
    return content_of(name, location).starts_with(apple_double_signature);
  }

  /// A record's `size` is its place in files_.
  void add(std::string_view name, Location location) {
    check_path(name, options_.limits);
    const auto [record, is_new] = names_.insert(name);
    check_entry_count(names_.records().size(), options_.limits);
    if (links_.contains(name)) give_up(name, " is both a link and a file");
    if (!is_new) files_[record.size].first = {};
    location.is_written_twice = !is_new;
    record.size = files_.size();
    files_.emplace_back(record.path, location);
  }

  Location location_of(std::string_view link, std::string_view target) {
    const TreeRecord* const record = names_.find(target);
    if (record == nullptr) give_up("the link ", link, " leads to no file of the source");
    return files_[record->size].second;
  }

  void add_link(const std::string& name, std::string_view target) {
    if (names_.find(name) != nullptr) give_up(name, " is both a link and a file");
    // A target such as "missing/../a" leads nowhere on disk, though its text simplifies to "a". So it is not resolved.
    const bool is_plain = fs::path(target).lexically_normal() == (target.starts_with("./") ? target.substr(2) : target);
    links_[name] = is_plain ? (fs::path(folder_of(name)) / target).lexically_normal().native() : "";
  }

  void resolve_links() {
    constexpr int most_hops = 8;
    for (const auto& [name, first_target] : links_) {
      std::string_view target = first_target;
      for (int hop = 0; hop < most_hops && links_.contains(target); ++hop) target = links_.find(target)->second;
      files_.emplace_back(name, location_of(name, target));
    }
  }

  const Source& source_;
  ChunkReader& reader_;
  const Listing& listing_ = reader_.listing();
  const Preview& preview_;
  const StageOptions& options_;
  NameFilter filter_;
  Activity& activity_;
  TreeIndex names_;
  std::string folders_;
  std::deque<Catalog::NamedLocation> files_;               // one that was replaced has no name
  std::map<std::string, std::string, std::less<>> links_;  // symbolic ones, with paths in the tree
};

}  // namespace ddpnode::detail
