// Lists one source: a folder, a file, or the parts of a cut file.
#pragma once

#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/source/parts.hpp>
#include <ddpnode/detail/source/walk.hpp>
#include <ddpnode/detail/unpack/format/zip_directory.hpp>
#include <ddpnode/detail/unpack/sniff.hpp>

namespace ddpnode::detail {

[[noreturn]] inline void refuse_missing(const fs::path& path) { fail(path, ": No such file or directory"); }

/// One file, or all the parts that it is one of.
template <class = WhenUsed>
Listing list_file(const Source& source, const fs::path& path, Unpack unpack, Activity& activity) {
  Listing listing;
  listing.root = path.parent_path();
  listing.file_name = source.served_name(path);
  if (listing.file_name.empty()) listing.file_name = path.filename();
  Words parts;
  if (unpack != Unpack::never) {
    const std::string suffix = lower_case(path.extension().native());
    if (suffix.size() == 4 && suffix.starts_with(".z") && consists_of(suffix.substr(2), decimal_digits))
      refuse_spanned_zip();
    if (const auto part = parse_part_name(listing.file_name); part && !part->whole.empty()) {
      parts = find_parts(*part, activity.step("listing", listing.root, [&] { return source.list(listing.root); }));
      if (!parts.empty()) listing.file_name = part->whole;
      // wget numbers the copies of one download .1 and .2. Unlike parts, they start with the same bytes.
      const auto head_of = [&](const std::string& name) {
        return read_start(source, path.parent_path() / name, sniff_bytes, activity);
      };
      if (parts.size() > 1 && parts[0] == part->whole + ".1" && head_of(parts[0]) == head_of(parts[1])) parts.clear();
    }
  }
  if (parts.empty()) parts.push_back(path.filename());
  for (const std::string& name : parts) {
    const fs::path part = path.parent_path() / name;
    const auto identity = identity_at(source, part, activity);
    if (!identity) refuse_missing(part);
    if (listing.add(name, *identity).kind() != EntryKind::file) {
      fail(part, " is neither a regular file nor a folder");
    }
    listing.access = std::max(listing.access, source.access(part));
  }
  return listing;
}

/// For a file that would be staged as it is. Throws if it is named like a part, and the first two parts are there.
/// With a bare counter, the first must also start an archive, and the second not. It lists nothing: folders can be
/// huge.
template <class = WhenUsed>
void check_is_whole(const Source& source, const fs::path& path, Activity& activity) {
  const auto marked = parse_part_name(path.filename().native());
  const auto part = marked ? marked : parse_counted_name(path.filename());
  if (!part) return;
  const auto head_at = [&](const std::string& counter) {
    std::optional<std::string> head;  // nothing also for a neighbour that cannot be read
    failure_of([&] { head = read_start(source, path.parent_path() / part->with(counter), sniff_bytes, activity); });
    return head;
  };
  const std::string first = first_counter(part->counter, alphabet_of(part->counter), head_at);
  const std::string second = counter_after(first, alphabet_of(part->counter));
  const auto one = head_at(first);
  const auto two = one ? head_at(second) : std::nullopt;
  if (!two || (sniff(*one) == Format::zip && sniff(*two) == Format::zip)) return;  // numbered checkpoints are zips
  if (!marked && (sniff(*one, false) == Format::unknown || sniff(*two, false) != Format::unknown)) return;
  fail("it looks like one of several parts, with ", part->with(part->counter == first ? second : first),
       ". To stage them as one file, name them all, and add --join with the name of the whole. To stage it alone, add "
       "--unpack never");
}

/// How long to wait before reading. A file's identity stands for its content only once the file system's clock has
/// moved on from its last change: until then, another change could leave the same times. Whole seconds mean a coarse
/// clock, as on Lustre.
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
  const auto identity = identity_at(source, path, activity);
  if (!identity) return std::nullopt;
  if (!S_ISDIR(identity->mode)) return list_file(source, path, unpack, activity);
  Listing folder;
  folder.root = path;
  folder.access = source.access(path);
  return folder;
}

/// Collective. Every member checks that it sees a path, and gets the same listing.
template <class = WhenUsed>
Listing list_source(const Call& call, const SourceHandle& source, const std::string& path, const ListOptions& options) {
  std::string encoded;
  call.together([&] {
    encoded = call.run_io([=, first = call.rank() == 0](Activity& activity) {
      if (!first) {
        if (!is_url(path) && !identity_at(*source, path, activity)) refuse_missing(path);
        return std::string();
      }
      const auto listing = look_at(*source, path, options.unpack, activity);
      if (!listing) refuse_missing(path);
      const bool is_plain_file = !listing->is_folder() && classify_name(listing->file_name).packing == Packing::none;
      if (options.unpack != Unpack::never && is_plain_file) check_is_whole(*source, path, activity);
      return listing->encode();
    });
  });
  Listing listing = Listing::decode(call.broadcast(std::move(encoded)));
  return listing.is_folder() ? list_tree(call, source, listing, options) : std::move(listing);
}

}  // namespace ddpnode::detail
