// Which files of a tree are a folder's images, and which classes they have.
#pragma once

#include <algorithm>
#include <ddpnode/detail/base/path_text.hpp>
#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/staged_data.hpp>
#include <set>
#include <string>
#include <vector>

namespace ddpnode::detail::images {

using Names = std::vector<std::string_view>;

inline bool is_number(std::string_view text) { return parse_number<double>(text).has_value(); }

/// Without the first folder. Empty if there is none.
inline std::string_view after_slash(std::string_view path) {
  return path.find('/') == std::string_view::npos ? "" : path.substr(path.find('/') + 1);
}

inline bool is_image_name(std::string_view name) {
  return has_suffix(name, {".jpg", ".jpeg", ".jpe", ".jfif", ".png"});
}

/// What the paths below `folder` start with: "train/", or nothing for the top.
inline std::string prefix_of(const std::filesystem::path& folder) {
  if (folder.is_absolute()) fail("the folder of images must be relative to the staged tree, but is ", folder);
  const std::string prefix = (folder / "").lexically_normal();
  return prefix == "." ? "" : prefix;
}

/// The numbers of the images below `prefix`. Hidden files and folders, such as .ipynb_checkpoints, are left out.
inline std::vector<std::size_t> images_below(const FileList& files, const std::string& prefix) {
  std::vector<std::size_t> numbers;
  for (auto file = std::lower_bound(files.begin(), files.end(), prefix); file != files.end(); ++file) {
    if (!file->starts_with(prefix)) break;
    const std::string_view name = file->substr(prefix.size());
    if (name.starts_with('.') || name.find("/.") != std::string_view::npos) continue;
    if (is_image_name(name)) numbers.push_back(static_cast<std::size_t>(file - files.begin()));
    if (has_suffix(name, {".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"})) {  // torchvision takes these
      fail(printable(*file), " is neither JPEG nor PNG: convert such files, or stage with the exclude pattern *",
           name.substr(name.rfind('.')));
    }
  }
  if (numbers.empty()) {
    fail("there are no PNG or JPEG files in ", prefix.empty() ? "the staged tree" : printable(prefix),
         files.empty() ? "" : ". The first staged file is " + printable(files.front()));
  }
  return numbers;
}

/// For each image, the folder directly below `prefix` that holds it.
inline Words class_folders(const Names& images, const std::string& prefix) {
  Words labels;
  for (const std::string_view image : images) {
    const std::size_t end = image.find('/', prefix.size());
    if (end == std::string_view::npos) fail(printable(image), " lies in no class folder, and no labels file is given");
    labels.emplace_back(image.substr(prefix.size(), end - prefix.size()));
  }
  return labels;
}

/// The folders directly below `prefix`, hidden ones apart, whether or not they hold a file.
inline std::set<std::string> folders_below(const FileList& files, const std::string& prefix) {
  std::set<std::string> folders;
  const auto add = [&](std::string_view folder) {
    if (!folder.starts_with(prefix) || folder.size() == prefix.size() || folder[prefix.size()] == '.') return;
    folders.emplace(folder.substr(prefix.size(), folder.find('/', prefix.size()) - prefix.size()));
  };
  for (const std::string_view file : files) add(file.substr(0, file.rfind('/') + 1));
  std::ranges::for_each(files.folders(), add);
  return folders;
}

}  // namespace ddpnode::detail::images
