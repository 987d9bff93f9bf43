// Foretells the files of a tree from the listing, zips' directories and tars' indexes. It follows the rules of
// Extractor, and gives up on what it cannot be sure of.
#pragma once

#include <ddpnode/detail/stage_in/catalog.hpp>
#include <ddpnode/detail/stage_in/preview.hpp>
#include <ddpnode/detail/stage_in/tar_index.hpp>

namespace ddpnode::detail {

/// Why a source cannot be read before it is staged. That is no failure.
class NoRandomAccess : public Error {
 public:
  using Error::Error;
};

/// It makes its calls as steps of `activity`.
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
    for_each_item(listing_, options_.unpack, [&](const Item& item) { add_item(item); });
    resolve_links();
    std::erase_if(files_, [](const Catalog::Named& file) { return file.first.empty(); });
    std::ranges::sort(files_, {}, &Catalog::Named::first);
    return Catalog::encode(files_, folders_, listing_);
  }

 private:
  /// As Extractor's.
  struct Scope {
    std::string folder{};
    int level = 0;
    bool is_included = false;
  };

  template <class... Parts>
  [[noreturn]] static void give_up(const Parts&... parts) {
    throw NoRandomAccess(concat(parts...));
  }

  void add_item(const Item& item) {
    const ListedFile& file = listing_.files()[item.first];
    note_folder(file.kind(), item.name, {});
    if (file.kind() == EntryKind::folder || file.kind() == EntryKind::special) return;
    const Location whole{.extent = item.size, .size = item.size, .file = static_cast<std::uint32_t>(item.first)};
    if (!item.is_source && (is_macos_clutter(item.name) || is_apple_double(item.name, whole))) return;
    if (!item.is_unpacked) {
      if (!filter_.wants(item.name)) return;
      return add(item.name, file.kind() == EntryKind::hard_link ? location_of(item.name, file.target) : whole);
    }
    Scope scope{.level = item.is_source ? 0 : 1};
    if (listing_.is_folder()) {
      scope.folder = item.unpacked_name();
      scope.is_included = filter_.wants_inside(item.name, scope.folder) == Wanted::yes;
      note_folder(EntryKind::folder, scope.folder, scope);
    }
    if (file.kind() == EntryKind::hard_link) give_up(item.name, " is a link to another archive");
    if (has_suffix(item.name, {".tar"})) return add_tar(item, scope);
    if (const ZipDirectory* const zip = preview_.zip_of(item)) return add_zip(item, *zip, scope);
    if (has_suffix(item.name, {".zip"})) {
      const auto zip = read_zip_directory(reading_of(item, reader_, activity_), item.size, options_.limits);
      if (zip && zip->is_plain()) return add_zip(item, *zip, scope);
    }
    give_up(item.name, " can be read only from its start");
  }

  void add_tar(const Item& item, const Scope& top) {
    const ListedFile& tar = listing_.files()[item.first];
    const std::string path = listing_.path_of(tar);
    if (item.end > item.first + 1 || is_url(path))
      give_up(item.name, " can have no index, as it is cut or behind a URL");
    const FoundIndex index = find_index(source_, path, tar.identity, activity_);
    if (!index.problem.empty()) give_up(path, ' ', index.problem, ". Make one with: ddpnode index ", shell_word(path));

    std::vector<Scope> scopes{top};  // of the tars that are open, by depth
    for (WireReader wire(index.members); !wire.empty();) {
      const IndexedMember member = IndexedMember::take_from(wire);
      if (member.depth >= scopes.size()) continue;
      scopes.resize(member.depth + 1U);
      const Scope scope = scopes.back();
      const std::string name = path_below(scope.folder, member.name);
      note_folder(member.kind, name, scope);
      const Wanted wanted = wanted_of(member.kind, name, scope);
      if (wanted == Wanted::no || member.content == Content::apple_double) continue;
      if (is_unpacked_inside(name, options_.unpack, scope.level)) {
        if (member.content != Content::tar) give_up(name, " in ", item.name, " is no plain tar");
        scopes.push_back({std::string(classify_name(name).stem), scope.level + 1, wanted == Wanted::yes});
        note_folder(EntryKind::folder, scopes.back().folder, scopes.back());
      } else if (member.kind == EntryKind::symlink) {
        add_link(name, member.target);
      } else if (member.kind == EntryKind::hard_link) {
        add(name, location_of(name, path_below(scope.folder, member.target)));
      } else {
        if (member.content == Content::sparse) give_up(name, " in ", item.name, " is a sparse file");
        add(name, {member.offset, member.size, member.size, 0, static_cast<std::uint32_t>(item.first)});
      }
    }
  }

  void add_zip(const Item& item, const ZipDirectory& zip, const Scope& scope) {
    for (std::size_t at = 0; at < zip.members.size(); ++at) {
      const ZipMember& member = zip.members[at];
      if (zip.name_of(member).find('\\') != std::string_view::npos) give_up(item.name, " has names with backslashes");
      const std::string name = path_below(scope.folder, zip.name_of(member));
      note_folder(member.kind, name, scope);
      if (wanted_of(member.kind, name, scope) == Wanted::no) continue;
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
      if (is_unpacked_inside(name, options_.unpack, scope.level)) give_up(name, " is packed inside ", item.name);
      member.kind == EntryKind::symlink ? add_link(name, content_of(name, location)) : add(name, location);
    }
  }

  /// The names of the files do not show an empty folder.
  void note_folder(EntryKind kind, std::string_view name, const Scope& scope) {
    if (kind == EntryKind::folder && !is_macos_clutter(name) && filter_.wants(name, scope.is_included))
      put_text(folders_, name);
  }

  /// No for all that never opens as a file.
  [[nodiscard]] Wanted wanted_of(EntryKind kind, std::string_view name, const Scope& scope) const {
    if (kind == EntryKind::folder || kind == EntryKind::special || is_macos_clutter(name)) return Wanted::no;
    if (is_unpacked_inside(name, options_.unpack, scope.level)) {
      return filter_.wants_inside(name, classify_name(name).stem, scope.is_included);
    }
    return filter_.wants(name, scope.is_included) ? Wanted::yes : Wanted::no;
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
    // Where the text alone says where it leads: no link here leads to a folder, but "missing/../a" leads nowhere.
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
  std::deque<Catalog::Named> files_;                       // one that was replaced has no name
  std::map<std::string, std::string, std::less<>> links_;  // symbolic ones, with paths in the tree
};

}  // namespace ddpnode::detail
