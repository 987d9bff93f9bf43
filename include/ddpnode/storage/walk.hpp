// Lists a source. The metadata calls of a folder are divided among the crew, and among threads.
#pragma once

#include <ddpnode/base/thread_pool.hpp>
#include <ddpnode/base/trace.hpp>
#include <ddpnode/storage/crew.hpp>
#include <ddpnode/storage/folder_parts.hpp>
#include <ddpnode/storage/listing.hpp>
#include <ddpnode/storage/parts.hpp>
#include <ddpnode/storage/stage_options.hpp>
#include <ddpnode/unpack/zip_directory.hpp>
#include <deque>
#include <memory>

namespace ddpnode::detail {

using SourceHandle = std::shared_ptr<const Source>;

[[noreturn]] inline void refuse_missing(const fs::path& path, std::string_view advice = "") {
  fail(path, ": No such file or directory", advice);
}

/// Takes up to `limit` paths off `queue` and has the crew answer `ask(path, activity)` for each, each member for a
/// run of them. Calls `take(path, answer)` for all, in order, on every member. Collective.
template <class Ask, class Take>
void ask_in_turns(const Crew& crew, std::deque<std::string>& queue, std::size_t limit, Ask ask, Take take) {
  static constexpr std::size_t threads = 8;  // metadata calls are round trips, not work
  const std::size_t count = std::min(limit, queue.size());
  const auto bound = [&](int member) {
    return queue.begin() + static_cast<std::ptrdiff_t>(count) * member / crew.size();
  };
  std::string own;
  crew.together([&] {
    own = crew.run_io([ask, paths = std::vector(bound(crew.rank()), bound(crew.rank() + 1))](Activity& activity) {
      std::vector<std::string> answers(paths.size());
      // Each thread has a run of its own, so that they are mostly in different folders.
      parallel_for(threads, std::min(threads, paths.size()), [&](std::size_t run) {
        for (std::size_t i = paths.size() * run / threads; i < paths.size() * (run + 1) / threads; ++i) {
          answers[i] = ask(paths[i], activity);
        }
      });
      std::string joined;
      for (const std::string& answer : answers) put_text(joined, answer);
      return joined;
    });
  });
  const std::vector<std::string> parts = crew.all_gather(std::move(own));
  crew.together([&] {
    for (const std::string& part : parts) {
      for (WireReader answers(part); !answers.empty(); queue.pop_front()) take(queue.front(), answers.text());
    }
  });
}

/// Collective. Every member gets the whole listing, sorted.
template <class = WhenUsed>
Listing walk_folder(const Crew& crew, const SourceHandle& source, const std::string& root, const StageLimits& limits) {
  const auto list = [source, root](const std::string& folder, Activity& activity) {
    const std::string path = join_path(root, folder);
    std::string names;
    for (const std::string& name : activity.step("listing", path, [&] { return source->list(path); })) {
      put_text(names, name);
    }
    return names;
  };
  const auto look_at = [source, root](const std::string& name, Activity& activity) {
    const std::string path = join_path(root, name);
    const auto identity = activity.step("stat", path, [&] { return source->identity(path); });
    if (!identity) fail(path, " is a broken symbolic link, or was removed while the folder was read");
    for (std::string_view above = name; S_ISDIR(identity->mode) && !above.empty();) {
      above = folder_of(above);
      if (activity.step("stat", path, [&] { return source->is_same(path, join_path(root, above)); })) {
        fail(path, " is a symbolic link to a folder that holds it, a loop");
      }
    }
    std::string answer;
    put(answer, *identity);
    return answer;
  };

  Listing listing;
  listing.root = root;
  std::deque<std::string> folders{""};
  std::deque<std::string> names;
  while (!folders.empty()) {  // in rounds of bounded size, so that only the listing grows with the source
    ask_in_turns(crew, folders, 256, list, [&](const std::string& folder, std::string_view answer) {
      for (WireReader found(answer); !found.empty();)
        check_path(names.emplace_back(join_path(folder, found.text())), limits);
      if (listing.files().size() + names.size() > limits.entries) {
        fail("it has more entries than the limit of ", limits.entries);
      }
    });
    while (!names.empty()) {
      ask_in_turns(crew, names, 131072, look_at, [&](const std::string& name, std::string_view answer) {
        if (listing.add(name, WireReader(answer).get<Identity>()).kind() == EntryKind::folder) folders.push_back(name);
      });
    }
  }
  listing.sort();
  return listing;
}

/// wget numbers the copies of one download .1 and .2, as others number parts.
inline bool start_alike(const Source& source, const fs::path& one, const fs::path& other) {
  const auto head = [&](const fs::path& path) {
    std::string bytes(512, '\0');
    bytes.resize(source.open(path, true)->read_at(bytes, 0));
    return bytes;
  };
  return head(one) == head(other);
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
  listing.file_name = path.filename();
  std::vector<std::string> parts;
  if (unpack != Unpack::never) {
    const std::string suffix = lower_case(path.extension().native());
    if (suffix.size() == 4 && suffix.starts_with(".z") && decimal_digits.spells(suffix.substr(2))) refuse_spanned_zip();
    if (const auto part = parse_part_name(listing.file_name)) {
      parts = find_parts(*part, activity.step("listing", listing.root, [&] { return source.list(listing.root); }));
      if (!parts.empty()) listing.file_name = part->whole;
      const auto are_copies = [&] {
        return start_alike(source, path.parent_path() / parts[0], path.parent_path() / parts[1]);
      };
      if (parts.size() > 1 && parts[0] == part->whole + ".1" && activity.step("read", path.native(), are_copies)) {
        parts = {path.filename()};
      }
    }
  }
  if (parts.empty()) parts.push_back(listing.file_name);
  for (const std::string& name : parts) {
    const fs::path part = path.parent_path() / name;
    const auto identity = activity.step("stat", part.native(), [&] { return source.identity(part); });
    if (!identity) refuse_missing(part);
    if (listing.add(name, *identity).kind() != EntryKind::file) {
      fail(part, " is neither a regular file nor a folder");
    }
  }
  return listing;
}

/// For a file that is staged as it is, though it may be only the start of what the user wants.
template <class = WhenUsed>
void warn_of_likely_parts(const Source& source, const fs::path& path, const LogSink& log, Activity& activity) {
  const auto size_of = [&](const std::string& name) {
    const fs::path other = path.parent_path() / name;
    const auto identity = activity.step("stat", other.native(), [&] { return source.identity(other); });
    return identity && S_ISREG(identity->mode) ? std::optional(identity->size) : std::nullopt;
  };
  std::optional<std::string> other;
  failure_of([&] { other = find_likely_part(path.filename().native(), size_of); });  // they need not be readable
  if (!other) return;
  log.write(LogLevel::warning,
            concat("staging only ", path, ", though it may be one of several parts, with ", *other,
                   ". To stage them as one file, join them with cat, or name them like data.tar.gz.001"));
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

/// Collective. Every member checks that it sees the source, and gets the same listing.
template <class = WhenUsed>
Listing list_source(const Crew& crew, const SourceHandle& source, const fs::path& path, Unpack unpack,
                    const StageLimits& limits) {
  const Span span("staging", "list");
  std::string file;
  crew.together([&] {
    file = crew.run_io([=, first = crew.rank() == 0, log = crew.log()](Activity& activity) {
      const auto identity = activity.step("stat", path.native(), [&] { return source->identity(path); });
      if (!identity && first)
        activity.step("listing", path.parent_path().native(), [&] { point_to_parts(*source, path); });
      if (!identity) refuse_missing(path);
      if (S_ISDIR(identity->mode) || !first) return std::string();
      const Listing listing = list_file(*source, path, unpack, activity);
      if (unpack != Unpack::never && classify_name(listing.file_name).packing == Packing::none) {
        warn_of_likely_parts(*source, path, log, activity);
      }
      return listing.encode();
    });
  });
  file = crew.broadcast(std::move(file));
  if (!file.empty()) return Listing::decode(file);
  Listing folder = walk_folder(crew, source, path, limits);
  if (unpack == Unpack::nested) crew.together([&] { line_up_parts(folder); });
  return folder;
}

}  // namespace ddpnode::detail
