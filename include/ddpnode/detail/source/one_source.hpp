// Lists one source: a folder, a file, or the parts of a cut file.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/source/parts.hpp>
#include <ddpnode/detail/source/walk.hpp>
#include <ddpnode/detail/unpack/format/zip_directory.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>

namespace ddpnode::detail {

[[noreturn]] inline void refuse_missing(const fs::path& path, std::string_view advice = "") {
  fail(path, ": No such file or directory", advice);
}

inline std::string head_of(const Source& source, const fs::path& path) {
  std::string bytes(sniff_bytes, '\0');
  bytes.resize(source.open(path, source.identity(path).value_or(Identity{}), true)->read_at(bytes, 0));
  return bytes;
}

/// For a source that is missing, where its parts are not.
template <class = WhenUsed>
void point_to_parts(const Source& source, const fs::path& path) {
  if (classify_name(path.native()).packing == Packing::none || !source.identity(path.parent_path())) return;
  std::vector<std::string> names;
  failure_of([&] { names = source.list(path.parent_path()); });
  for (const std::string& name : names) {
    const auto part = name.starts_with(path.filename().native()) ? parse_part_name(name) : std::nullopt;
    if (!part || part->whole != path.filename() || find_parts(*part, names).empty()) continue;
    refuse_missing(path, ". To stage its parts, name one of them: " + name);
  }
}

/// One file, or all the parts that it is one of.
template <class = WhenUsed>
Listing list_file(const Source& source, const fs::path& path, Unpack unpack, Activity& activity) {
  Listing listing;
  listing.root = path.parent_path();
  listing.file_name = source.served_name(path);
  if (listing.file_name.empty()) listing.file_name = path.filename();
  std::vector<std::string> parts;
  if (unpack != Unpack::never) {
    const std::string suffix = lower_case(path.extension().native());
    if (suffix.size() == 4 && suffix.starts_with(".z") && decimal_digits.spells(suffix.substr(2))) refuse_spanned_zip();
    if (const auto part = parse_part_name(listing.file_name)) {
      parts = find_parts(*part, activity.step("listing", listing.root, [&] { return source.list(listing.root); }));
      if (!parts.empty()) listing.file_name = part->whole;
      // wget numbers the copies of one download .1 and .2, as others number parts.
      const auto are_copies = [&] {
        return head_of(source, path.parent_path() / parts[0]) == head_of(source, path.parent_path() / parts[1]);
      };
      if (parts.size() > 1 && parts[0] == part->whole + ".1" && activity.step("read", path.native(), are_copies)) {
        parts = {path.filename()};
      }
    }
  }
  if (parts.empty()) parts.push_back(path.filename());
  for (const std::string& name : parts) {
    const fs::path part = path.parent_path() / name;
    const auto identity = activity.step("stat", part.native(), [&] { return source.identity(part); });
    if (!identity) refuse_missing(part);
    if (listing.add(name, *identity).kind() != EntryKind::file) {
      fail(part, " is neither a regular file nor a folder");
    }
    listing.access =
        std::max(listing.access, activity.step("stat", part.native(), [&] { return source.access(part); }));
  }
  return listing;
}

/// For a file that would be staged as it is. Throws if its name or the content of its series shows it to be a part of
/// something larger, and warns if it only may be one.
template <class = WhenUsed>
void check_is_whole(const Source& source, const fs::path& path, const LogSink& log, Activity& activity) {
  const auto size_of = [&](const std::string& name) {
    const fs::path other = path.parent_path() / name;
    const auto identity = activity.step("stat", other.native(), [&] { return source.identity(other); });
    return identity && S_ISREG(identity->mode) ? std::optional(identity->size) : std::nullopt;
  };
  const auto format_of = [&](const std::string& name) {
    const fs::path other = path.parent_path() / name;
    return activity.step("read", other.native(), [&] { return sniff(head_of(source, other), false); });
  };
  std::optional<SeriesStart> series;
  Format first = Format::unknown;
  Format second = Format::unknown;
  failure_of([&] {  // the others need not be readable
    series = find_series(path.filename().native(), size_of);
    if (series) std::tie(first, second) = std::pair(format_of(series->first), format_of(series->second));
  });
  if (!series || (first == Format::zip && second == Format::zip)) return;  // as checkpoints are
  const std::string advice =
      concat(" one of several parts, with ", path.filename() == series->first ? series->second : series->first,
             ". To stage them as one file, name them all, and add --join with the name of the whole");
  if (series->is_marked || (first != Format::unknown && second == Format::unknown)) {
    fail("it looks like", advice, ". To stage it alone, add --unpack never");
  }
  log.write(LogLevel::warning, concat("staging only ", path, ", though it may be", advice));
}

/// A file's identity vouches for its content only once the file system's clock has moved on from its last change:
/// until then, another change could leave the same times. Whole seconds mean a coarse clock, as on Lustre.
inline Seconds time_to_settle(const Listing& listing, std::chrono::system_clock::time_point now) {
  const std::int64_t now_ns = std::chrono::duration_cast<std::chrono::nanoseconds>(now.time_since_epoch()).count();
  constexpr std::int64_t second = 1'000'000'000;
  constexpr std::int64_t allowed_skew = 3 * second;  // between the server's clock and ours
  Seconds wait(0);
  for (const ListedFile& file : listing.files()) {
    const std::int64_t changed = file.identity.changed_ns;
    if (changed < now_ns - 2 * second - allowed_skew) continue;
    wait = std::max(wait, Seconds(changed % second == 0 ? 2 : 0.03));
  }
  return wait;
}

/// The listing of a file, or for a folder, one without files yet. Nothing if there is nothing at `path`.
template <class = WhenUsed>
std::optional<Listing> look_at(const Source& source, const std::string& path, Unpack unpack, Activity& activity) {
  const auto identity = activity.step("stat", path, [&] { return source.identity(path); });
  if (!identity) return std::nullopt;
  if (!S_ISDIR(identity->mode)) return list_file(source, path, unpack, activity);
  Listing folder;
  folder.root = path;
  folder.access = activity.step("stat", path, [&] { return source.access(path); });
  return folder;
}

/// Collective. Every member checks that it sees a path, and gets the same listing.
template <class = WhenUsed>
Listing list_source(const Call& call, const SourceHandle& source, const std::string& path, const ListOptions& options) {
  std::string first_look;
  call.together([&] {
    first_look = call.run_io([=, first = call.rank() == 0, log = call.log()](Activity& activity) {
      if (!first) {
        if (!is_url(path) && !activity.step("stat", path, [&] { return source->identity(path); })) refuse_missing(path);
        return std::string();
      }
      const auto listing = look_at(*source, path, options.unpack, activity);
      if (!listing) {
        if (!is_url(path)) activity.step("listing", folder_of(path), [&] { point_to_parts(*source, path); });
        refuse_missing(path);
      }
      const bool is_plain_file = !listing->is_folder() && classify_name(listing->file_name).packing == Packing::none;
      if (options.unpack != Unpack::never && is_plain_file) check_is_whole(*source, path, log, activity);
      return listing->encode();
    });
  });
  Listing listing = Listing::decode(call.broadcast(std::move(first_look)));
  return listing.is_folder() ? list_tree(call, source, listing, options) : std::move(listing);
}

}  // namespace ddpnode::detail
