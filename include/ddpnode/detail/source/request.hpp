// What a call names as its sources, before anybody has looked at them.
#pragma once

#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/fs/hash.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/source/urls.hpp>
#include <ddpnode/detail/unpack/braces.hpp>

namespace ddpnode::detail {

inline std::string and_more(std::size_t count) { return count > 1 ? concat(" and ", count - 1, " more") : ""; }

/// "/lustre/train.tar and 2 more", without secrets.
inline std::string label_of(std::string_view first, std::size_t count) { return shown_name(first) + and_more(count); }

inline std::string label_of(const std::vector<fs::path>& sources, const fs::path& list) {
  // They have not been parsed yet, so a name may hold several URLs, or a pipe: command, and so any secret.
  const std::string& first = (sources.empty() ? list : sources.front()).native();
  const std::string shown =
      is_flattened_url(first)
          ? "a URL"
          : without_url_secrets(shown_name(first.substr(0, first.starts_with("pipe:") ? 5 : first.size())));
  return sources.empty() ? concat("what ", shown, " lists") : concat(shown, and_more(sources.size()));
}

/// What stands for a source wherever the working directory is.
inline std::string full_name(const fs::path& given) {
  return is_url(given.native()) ? given.native() : source_path(given).native();
}

/// Whether a label is that of a call whose first or only source is `name`.
inline bool is_label_of(std::string_view label, const std::string& name) {
  return label == name || (label.starts_with(name + " and ") && label.ends_with(" more"));
}

inline void check_source_count(std::size_t count) {
  constexpr std::size_t most = 4'000'000;
  if (count > most) fail("there are more sources than the limit of ", most);
}

/// The sources that WebDataset's a::b stands for. A URL may have a :: of its own, so only another URL ends it.
inline Words split_at_double_colons(std::string_view text) {
  Words sources;
  for (auto at = text.find("::"); at != std::string_view::npos; at = text.find("::", at)) {
    const std::string_view next = text.substr(at + 2, text.find("::", at + 2) - at - 2);
    if (is_url(text.substr(0, at)) && !is_web_url(next) && !next.starts_with("s3://")) {
      ++at;
      continue;
    }
    sources.emplace_back(text.substr(0, at));
    text.remove_prefix(std::exchange(at, 0) + 2);
  }
  sources.emplace_back(text);
  return sources;
}

/// The full names of the sources in one name as the user gave it. A file or folder that has :: in its name is one.
/// Not collective.
template <class = WhenUsed>
Words sources_in(const Call& call, const std::string& given) {
  Words sources = split_at_double_colons(given);
  if (sources.size() > 1 && given.find("://") == std::string::npos) {
    const bool exists = call.run_io([path = given.substr(0, given.find('/', given.rfind("::")))](Activity& activity) {
      return activity.step("stat", path, [&] { return ::access(path.c_str(), F_OK) == 0; });
    });
    if (exists) sources = {given};
  }
  for (std::string& source : sources) {
    if (source.starts_with("pipe:")) fail("WebDataset's pipe: is not read. Name the file or the URL itself");
    const std::string name = full_name(source);
    const bool names_only_folders = !is_url(name) && has_wildcards(name) && source.ends_with('/');
    source = names_only_folders ? name + '/' : name;
  }
  return sources;
}

struct SourceRequest {
  Words sources;            ///< absolute paths, patterns for them, and URLs, which may hold secrets
  bool is_several = false;  ///< for certain. A pattern for paths may yet turn out to be one

  [[nodiscard]] std::string label() const { return label_of(sources.front(), sources.size()); }

  /// A web server cannot be asked whether a name with braces exists, so they are expanded here.
  void add(const std::string& name) {
    check_source_count(sources.size() + 1);
    if (!is_web_url(name)) return sources.push_back(name);
    const std::size_t server = name.find("://") + 3;
    const std::size_t start = std::max(server, name.rfind('@', name.find_first_of("/?#", server)) + 1);  // past a login
    const std::size_t query = std::min(name.find('?', start), name.size());
    for (const std::string& path : expand_braces(name.substr(start, query - start))) {
      const std::string& url = sources.emplace_back(concat(name.substr(0, start), path, name.substr(query)));
      is_several = is_several || url != name;
      if (!login_size(url.substr(0, server), std::string_view(url).substr(server))) refuse_invalid_url();
      if (std::ranges::count(shown_name(url), '/') < 3) fail(shown_name(url), " names a server, but no file on it");
    }
  }
};

/// A file that was given by mistake, such as the archive itself, is refused by its start or its size.
inline std::string read_list(const File& file) {
  constexpr std::size_t most_bytes = 256'000'000;
  std::string content = read_stream(file, 1);
  if (content.find('\0') != std::string::npos)
    fail("the list ", file.path(),
         " is no text, or is UTF-16: save it as UTF-8. To stage the file itself, leave out --from-file");
  content += read_stream(file, most_bytes);
  if (content.size() > most_bytes)
    fail("the list ", file.path(), " is larger than the limit of ", human_bytes(most_bytes));
  check_source_count(static_cast<std::size_t>(std::ranges::count(content, '\n')));
  return content;
}

/// A line is a source. Blanks around it, empty lines and lines that start with # are ignored.
inline Words sources_in_list(const std::string& content) {
  Words sources;
  for (const std::string& line : split_words(plain_text(content), "\n")) {
    const std::string_view source = without_blanks_around(line);
    if (source.empty() || source.starts_with('#')) continue;
    sources.emplace_back(source);
  }
  if (sources.empty()) fail("it names no source");
  return sources;
}

/// `given`, and what the file `list` names, if there is one. Rank 0 reads that. Collective.
template <class = WhenUsed>
SourceRequest make_request(const Call& call, const std::vector<fs::path>& given, const fs::path& list) {
  std::string listed;
  if (!list.empty()) {
    listed = call.from_rank_0([&] {
      static_cast<void>(source_path(list));  // refuses a URL
      const std::string content = call.run_io([list](Activity& activity) {
        return activity.step("read", list.native(), [&] { return read_list(File(list, O_RDONLY)); });
      });
      std::string names;
      const auto failure = failure_of([&] {
        for (const std::string& line : sources_in_list(content)) {
          for (const std::string& source : sources_in(call, line)) put(names, source);
        }
      });
      if (failure) fail("the list ", list, ": ", *failure);
      return names;
    });
  }
  SourceRequest request{{}, !list.empty()};
  const auto failure = failure_of([&] {
    for (const fs::path& one : given) {
      for (const std::string& source : sources_in(call, one)) request.add(source);
    }
    for (WireReader wire(listed); !wire.empty();) request.add(std::string(wire.text()));
    request.is_several = request.is_several || request.sources.size() > 1;
    if (request.sources.empty()) fail("no source is named");
  });
  Hasher names;
  for (const std::string& source : request.sources) names.add(shown_name(source) + '\0');
  call.agree(
      failure ? "" : concat("stage of ", request.label(), request.is_several ? " (" + hex(names.value()) + ')' : ""),
      failure);
  return request;
}

}  // namespace ddpnode::detail
