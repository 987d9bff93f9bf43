// How images are chosen, labelled and cropped.
#pragma once

#include <array>
#include <cstdint>
#include <ddpnode/detail/base/compiler.hpp>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

namespace ddpnode {

/// For training: torchvision's RandomResizedCrop, and then its RandomHorizontalFlip.
struct RandomResizedCrop {
  /// The side of the square that results, in pixels.
  int size = 224;
  /// The least and the greatest share of the image's area.
  std::array<double, 2> scale{0.08, 1.0};
  /// The least and the greatest width over height.
  std::array<double, 2> ratio{3.0 / 4, 4.0 / 3};
  /// The chance that left and right are swapped.
  double flip = 0.5;
};

/// For validation: torchvision's Resize(resize), and then its CenterCrop(size).
struct CenterCrop {
  int size = 224;
  /// The shorter side before the crop: `size` or more. 0 stands for 8/7 of `size`, which is 256 for 224.
  int resize = 0;
};

using ImageCrop = std::variant<RandomResizedCrop, CenterCrop>;

struct ImageFolderOptions {
  /// Where in the staged tree the images are. Empty for its top.
  std::filesystem::path folder{};
  /// A table of images and their classes: a file of the staged tree, or an absolute path. Without one, an image's class
  /// is the folder that it lies in, directly below `folder`.
  std::filesystem::path labels{};
  /// The heading of the table's column of classes, unless that is a usual one, such as "label".
  std::string label_column{};
  /// The classes in the order of their numbers, such as a training set's classes(). If empty, those found, sorted.
  std::vector<std::string> classes{};
  ImageCrop crop{};
};

/// A part of an image, in its pixels.
struct ImageBox {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
};

/// Bytes: a plane each of red, green and blue, row by row.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> pixels{};
  /// The part of the file's image that this shows, to the nearest pixel, and whether mirrored.
  ImageBox box{};
  bool flipped = false;
};

}  // namespace ddpnode
