// One Source for all that a call names.
#pragma once

#include <ddpnode/detail/source/file_system.hpp>
#include <ddpnode/detail/source/urls.hpp>

namespace ddpnode::detail {

/// Paths go to the file system, and the rest to the component for URLs.
class MixedSource final : public Source {
 public:
  MixedSource(SourceHandle files, SourceHandle urls) : files_(std::move(files)), urls_(std::move(urls)) {}

  [[nodiscard]] Words list(const std::string& folder) const override { return of(folder).list(folder); }
  [[nodiscard]] std::optional<Identity> identity(const std::string& path) const override {
    return of(path).identity(path);
  }
  [[nodiscard]] std::unique_ptr<SourceFile> open(const std::string& path, const Identity& listed,
                                                 bool in_parts) const override {
    return of(path).open(path, listed, in_parts);
  }
  [[nodiscard]] bool is_same(const std::string& one, const std::string& other) const override {
    return !is_url(one) && !is_url(other) && files_->is_same(one, other);
  }
  [[nodiscard]] Access access(const std::string& path) const override { return of(path).access(path); }
  [[nodiscard]] std::string served_name(const std::string& path) const override { return of(path).served_name(path); }
  void list_below(const std::string& folder, Activity& activity, const Found& found) const override {
    of(folder).list_below(folder, activity, found);
  }

 private:
  [[nodiscard]] const Source& of(const std::string& path) const { return is_url(path) ? *urls_ : *files_; }

  SourceHandle files_;
  SourceHandle urls_;
};

/// It touches no file of the sources yet, and sends no request.
inline SourceHandle open_sources(const Words& sources, const LogSink& log, Seconds timeout) {
  auto files = std::make_shared<FileSystemSource>(log, timeout);
  Words urls;
  for (const std::string& source : sources) {
    const auto scheme = url_scheme(source);
    if (!scheme) continue;
    if (!is_web_url(source) && lower_case(*scheme) != "s3://") {
      fail("sources like ", without_secrets(*scheme),
           " are not supported: name a file, a folder, or a URL with s3://, https:// or http://");
    }
    if (url_source_maker() == nullptr) {
      fail("sources like ", *scheme, " need libcurl. In C++, include <ddpnode/remote.hpp> and link ddpnode::remote. ",
           "The command and the Python package have it if it was there when they were built");
    }
    urls.push_back(source);
  }
  if (urls.empty()) return files;
  return std::make_shared<MixedSource>(files, url_source_maker()(urls, log, timeout));
}

}  // namespace ddpnode::detail
