// A data set of JPEG and PNG files. Link ddpnode::images.
#pragma once

#include <torch/torch.h>

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/image_files.hpp>

namespace ddpnode {

/// Bytes of shape [3, height, width]. The tensor takes the pixels over, without a copy.
[[nodiscard]] inline torch::Tensor to_tensor(Image image) {
  const auto pixels = std::make_shared<std::vector<std::uint8_t>>(std::move(image.pixels));
  if (image.width < 0 || std::ssize(*pixels) != std::int64_t{3} * image.height * image.width) {
    detail::fail("an image of ", image.width, " x ", image.height, " pixels cannot have ", pixels->size(), " bytes");
  }
  const auto release = [pixels](void*) {};
  return torch::from_blob(pixels->data(), {3, image.height, image.width}, release, torch::kByte);
}

/// ImageFiles for a DataLoader. A sample is bytes of shape [3, size, size], and the number of a class.
class ImageFolder : public ImageFiles {
 public:
  using ImageFiles::ImageFiles;

  /// Draws one number from the generator. Throws an Error that names the file if that is broken.
  [[nodiscard]] torch::data::Example<> get(std::size_t index, at::Generator& generator) const {
    const auto seed = torch::empty({}, torch::kLong).random_(generator).item<std::int64_t>();
    return {to_tensor(load(index, static_cast<std::uint64_t>(seed))), torch::scalar_tensor(label(index), torch::kLong)};
  }
};

/// For red, green and blue, on a scale from 0 to 1. The defaults are ImageNet's.
struct NormalizeOptions {
  std::array<double, 3> mean{0.485, 0.456, 0.406};
  std::array<double, 3> std{0.229, 0.224, 0.225};
};

/// (bytes / 255 - mean) / std, as floats on the device of `bytes`, which has the shape [..., 3, height, width].
/// It copies nothing to that device, and so does not wait for it. Throws Error for other tensors.
[[nodiscard]] inline torch::Tensor normalize_images(const torch::Tensor& bytes, const NormalizeOptions& options = {}) {
  if (!bytes.defined() || bytes.scalar_type() != torch::kByte || bytes.dim() < 3 || bytes.size(-3) != 3) {
    detail::fail("normalize_images needs bytes of shape [..., 3, height, width], but got ", bytes.toString(),
                 bytes.defined() ? c10::str(" ", bytes.sizes()) : "");
  }
  torch::Tensor floats = bytes.to(torch::kFloat);
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const double spread = options.std[channel];
    if (!(spread > 0)) detail::fail("normalize_images needs a std above 0, but got ", spread);
    floats.select(-3, static_cast<std::int64_t>(channel)).sub_(255 * options.mean[channel]).div_(255 * spread);
  }
  return floats;
}

}  // namespace ddpnode
