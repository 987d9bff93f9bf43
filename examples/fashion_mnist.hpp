// Fashion-MNIST from its four IDX files, as a data set.
#pragma once

#include <torch/torch.h>

#include <ddpnode/staging.hpp>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

/// The bytes of the staged IDX file called `name`, as a tensor of its shape.
inline torch::Tensor read_idx(const ddpnode::StagedData& data, const std::string& name) {
  for (const auto& file : data.files()) {
    const std::filesystem::path path = data.path() / file;
    if (path.filename() != name) continue;
    std::ifstream in(path, std::ios::binary);
    const auto number = [&] {  // 32 bits, big-endian
      std::int64_t value = 0;
      for (int byte = 0; byte < 4; ++byte) value = value << 8 | (in.get() & 255);
      return value;
    };
    const std::int64_t magic = number();  // 8 stands for bytes, and the last digit is the number of dimensions
    std::vector<std::int64_t> shape(magic == 0x801 ? 1 : 3);
    double bytes = 1;
    for (std::int64_t& size : shape) bytes *= static_cast<double>(size = number());
    const auto present = static_cast<double>(std::filesystem::file_size(path)) - static_cast<double>(in.tellg());
    if (!in || (magic != 0x801 && magic != 0x803) || bytes != present) {
      throw ddpnode::Error(path.string() + " is not a whole IDX file");
    }
    torch::Tensor tensor = torch::empty(shape, torch::kByte);
    if (!in.read(static_cast<char*>(tensor.data_ptr()), tensor.numel()))
      throw ddpnode::Error("cannot read " + path.string());
    return tensor;
  }
  throw ddpnode::Error("the data has no file called " + name);
}

class FashionMnist {
 public:
  /// `split` is "train" or "t10k".
  FashionMnist(const ddpnode::StagedData& data, const std::string& split)
      : images_(read_idx(data, split + "-images-idx3-ubyte")),
        labels_(read_idx(data, split + "-labels-idx1-ubyte").to(torch::kLong)),
        augment_(split == "train") {
    if (labels_.dim() != 1 || images_.sizes() != torch::IntArrayRef{labels_.size(0), 28, 28}) {
      throw ddpnode::Error("the " + split + " files need one label for each image of 28 x 28 pixels");
    }
    images_ = torch::constant_pad_nd(images_, {1, 1, 1, 1});
  }

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(labels_.size(0)); }

  /// Training images are moved by up to a pixel. The generator is the sample's own for this epoch.
  torch::data::Example<> get(std::size_t index, at::Generator& generator) const {
    const auto row = static_cast<std::int64_t>(index);
    const std::int64_t shift = augment_ ? torch::randint(9, {}, generator, torch::kLong).item<std::int64_t>() : 4;
    return {images_.narrow(0, row, 1).narrow(1, shift / 3, 28).narrow(2, shift % 3, 28), labels_[row]};
  }

 private:
  torch::Tensor images_;
  torch::Tensor labels_;
  bool augment_;
};
