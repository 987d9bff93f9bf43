// ImageNet's layout as data sets: class folders for training, and a flat folder with a labels file for validation.
#pragma once

#include <torch/torch.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "read_image.hpp"

struct LabelledImage {
  std::filesystem::path path;
  std::string label;
};

inline bool is_image(const std::filesystem::path& path) {
  std::string suffix = path.extension();
  for (char& c : suffix) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return suffix == ".jpeg" || suffix == ".jpg" || suffix == ".png";
}

/// The images among `files` (relative to `root`) that lie in `folder`, each labelled with the next folder's name.
template <class Files>
std::vector<LabelledImage> images_in(const std::filesystem::path& root, const Files& files, const std::string& folder) {
  std::vector<LabelledImage> images;
  for (const std::string_view name : files) {
    const std::filesystem::path file(name);
    if (!file.native().starts_with(folder + '/') || !is_image(file)) continue;
    images.push_back({root / file, *file.lexically_relative(folder).begin()});
  }
  if (images.empty()) throw std::runtime_error("there are no PNG or JPEG files in " + (root / folder).string());
  return images;
}

/// Takes the labels from lines that begin "IMAGE CLASS" or "IMAGE,CLASS". The image's suffix is optional.
inline void read_labels(const std::filesystem::path& path, std::vector<LabelledImage>& images) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open the labels file " + path.string());
  std::map<std::string, std::string> labels;
  for (std::string line; std::getline(file, line);) {
    std::ranges::replace(line, ',', ' ');
    std::string name;
    std::string label;
    if (std::istringstream(line) >> name >> label) labels[name] = label;
  }
  for (LabelledImage& image : images) {
    auto found = labels.find(image.path.filename());
    if (found == labels.end()) found = labels.find(image.path.stem());
    if (found == labels.end()) throw std::runtime_error(path.string() + " has no line for " + image.path.string());
    image.label = found->second;
  }
}

using Classes = std::map<std::string, std::int64_t>;

/// Numbered in alphabetical order.
inline Classes classes_of(const std::vector<LabelledImage>& images) {
  Classes classes;
  for (const LabelledImage& image : images) classes[image.label];
  std::int64_t count = 0;
  for (auto& [name, number] : classes) number = count++;
  return classes;
}

/// Square crops of `side` pixels: random and at times mirrored for training, else the centre.
class ImageFolder {
 public:
  ImageFolder(std::vector<LabelledImage> images, Classes classes, std::int64_t side, bool training)
      : images_(std::move(images)), classes_(std::move(classes)), side_(side), training_(training) {
    for (const LabelledImage& image : images_) {
      if (classes_.contains(image.label)) continue;
      throw std::runtime_error(image.path.string() + " is labelled " + image.label + ", which is no training class");
    }
  }

  [[nodiscard]] std::size_t size() const { return images_.size(); }

  [[nodiscard]] torch::data::Example<> get(std::size_t index, at::Generator& generator) const {
    const torch::Tensor dice = torch::rand({4}, generator);
    const auto roll = [&](int die) { return training_ ? dice[die].item<double>() : 0.5; };
    const auto share = [](std::int64_t pixels, double part) {
      return std::llround(static_cast<double>(pixels) * part);
    };

    torch::Tensor image = read_image(images_[index].path);
    const std::int64_t crop = share(std::min(image.size(1), image.size(2)), 0.75 + 0.25 * roll(0));
    image = image.narrow(1, share(image.size(1) - crop, roll(1)), crop)
                .narrow(2, share(image.size(2) - crop, roll(2)), crop);
    if (roll(3) > 0.5) image = image.flip(2);
    image = torch::_upsample_bilinear2d_aa(image.to(torch::kFloat).unsqueeze(0), {side_, side_}, false).squeeze(0);
    return {image.div_(255).sub_(0.45).div_(0.225), torch::tensor(classes_.at(images_[index].label))};
  }

 private:
  std::vector<LabelledImage> images_;
  Classes classes_;
  std::int64_t side_;
  bool training_;
};
