// S3's flat keys, seen as files and folders.
#pragma once

#include <ddpnode/detail/remote/s3_service.hpp>
#include <set>

namespace ddpnode::detail::remote {

/// Paths are shown names. Thread-safe. It borrows its arguments.
class S3Folders {
 public:
  S3Folders(const S3Service& service, const RequestRetries& retries) : service_(service), retries_(retries) {}

  /// Whether a key lies below `path`, or it is a bucket.
  [[nodiscard]] bool exists(const std::string& path) const {
    bool found = false;
    Activity unwatched;
    for_each_page(path, "&delimiter=%2F&encoding-type=url&list-type=2&max-keys=2", unwatched, [&](const KeyPage& page) {
      found = !page.objects.empty() || !page.folders.empty() || S3Path::of(path).key.empty();
      return !found;  // a page may be empty and yet not the last
    });
    return found;
  }

  [[nodiscard]] Words list(const std::string& folder) const {
    Words names;
    const auto add = [&](const std::string& key) {
      std::string name = name_below(folder, key);
      if (name.ends_with('/')) name.pop_back();
      if (is_file_name(name)) names.push_back(std::move(name));
    };
    Activity unwatched;
    for_each_page(folder, "&delimiter=%2F&encoding-type=url&list-type=2", unwatched, [&](const KeyPage& page) {
      for (const KeyPage::ListedKey& object : page.objects) add(object.key);
      for (const std::string& key : page.folders) add(key);
      return true;
    });
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return names;
  }

  /// As Source::list_below(). A key that ends in a slash marks a folder. Only the next key shows whether that is empty.
  void list_below(const std::string& folder, Activity& activity, const Source::Visitor& found) const {
    std::string marker;
    const auto end_marker = [&](std::string_view next) {
      if (!marker.empty() && !next.starts_with(marker)) found(marker.substr(0, marker.size() - 1), prefix_identity);
      marker.clear();
    };
    const auto add = [&](const KeyPage::ListedKey& object) {
      const std::string name = name_below(folder, object.key);
      if (name.empty()) return;
      const bool is_marker = name.ends_with('/');
      if (!is_file_name(std::string_view(name).substr(0, name.size() - (is_marker ? 1 : 0)))) {
        fail("cannot read ", folder, ": the key '", printable(object.key),
             "' is no path of a file, as a part of it is empty, . or ..");
      }
      end_marker(name);
      if (is_marker) {
        marker = name;
      } else {
        found(name, object_identity(object.size, object.etag.empty() ? unknown_version() : version_from(object.etag)));
      }
    };
    const bool has_bucket = for_each_page(folder, "&encoding-type=url&list-type=2", activity, [&](const KeyPage& page) {
      std::ranges::for_each(page.objects, add);
      return true;
    });
    if (!has_bucket) fail("cannot read ", folder, ": there is no such bucket");
    end_marker("");
  }

  /// Whether a relative path stays below its folder, and names no other key once it is tidied.
  static bool is_file_name(std::string_view name) {
    const std::string framed = concat('/', name, '/');
    return name.find('\0') == std::string_view::npos &&
           std::ranges::none_of(std::array{"//", "/./", "/../"},
                                [&](const char* odd) { return framed.find(odd) != std::string::npos; });
  }

 private:
  static std::string name_below(const std::string& folder, const std::string& key) {
    const std::string prefix = S3Path::of(folder).prefix();
    if (!key.starts_with(prefix))
      fail("cannot read ", folder, ": its listing has the key '", printable(key), "', which is not below it");
    return key.substr(prefix.size());
  }

  /// Until `take` returns false. Each request is a step of `activity`. False if there is no such bucket.
  /// `options` are those that sort between the token and the prefix.
  bool for_each_page(const std::string& folder, std::string_view options, Activity& activity,
                     const std::function<bool(const KeyPage&)>& take) const {
    std::set<std::uint64_t> tokens;
    for (std::string token;;) {
      const std::string start = token.empty() ? "" : "&continuation-token=" + percent_encoded(token);
      const auto fetch = [&]() -> std::optional<KeyPage> {
        const S3Path path = S3Path::of(folder);
        const S3Object listing(service_, {path.bucket, ""},
                               concat(start, options, "&prefix=", percent_encoded(path.prefix())).substr(1));
        const ResponseHandle response = listing.get({});
        if (response->status() == 404) return std::nullopt;
        if (response->status() != 200) throw_refusal(*response, listing);
        return parse_key_page(response->text(std::size_t{32} << 20U));
      };
      const auto page = activity.step("listing", folder, [&] { return retries_.run(folder, fetch); });
      if (!page && token.empty()) return false;
      if (!page) fail("cannot read ", folder, ": the server has lost a page of the listing");
      if (!take(*page) || page->next.empty()) return true;
      token = page->next;
      if (!tokens.insert(hash_bytes(token)).second)
        fail("cannot read ", folder, ": the server gives the same page of the listing again");
    }
  }

  const S3Service& service_;
  const RequestRetries& retries_;
};

}  // namespace ddpnode::detail::remote
