// Tensors as the files of a checkpoint: into a rank's snapshot, and out of a checkpoint that has been loaded.
#pragma once

#include <ddpnode/detail/checkpoint/loaded.hpp>
#include <ddpnode/detail/state/host_copier.hpp>
#include <ddpnode/detail/state/tensor_bytes.hpp>

namespace ddpnode::detail {

/// The files that one rank knows of. It refers to the live tensors.
class TensorFiles {
 public:
  /// See FileLayout for `is_common`.
  void add(const std::string& name, NamedTensors tensors, bool is_common) {
    std::vector<TensorEntry> entries = lay_out(tensors);
    std::string header = safetensors_header(entries);
    layout_.push_back({name, header.size() + data_bytes(entries), is_common, std::move(entries)});
    contents_[name] = {std::move(header), std::move(tensors)};
  }

  void add_text(const std::string& name, std::string text) {
    layout_.push_back({name, text.size()});
    contents_[name] = {std::move(text)};
  }

  [[nodiscard]] const std::vector<FileLayout>& layout() const { return layout_; }

  /// Copies the bytes that are this rank's share.
  void fill(const Snapshot& snapshot) const {
    std::map<c10::DeviceIndex, HostCopier> gpus;
    for (std::size_t index = 0; const CheckpointFile& file : snapshot.files()) {
      const auto& [header, tensors] = contents_.at(file.name);
      snapshot.put(index, 0, header);
      char* const room = snapshot.room(index++).data();
      for (std::uint64_t end = header.size(); const auto& [name, whole] : tensors) {
        const std::uint64_t begin = std::exchange(end, end + whole.nbytes());
        const std::uint64_t from = std::max(begin, file.begin());
        const std::uint64_t to = std::min(end, file.end());
        if (from >= to) continue;
        const auto element = [&](std::uint64_t at) {
          return static_cast<std::int64_t>(at - begin) / whole.element_size();
        };
        const torch::Tensor part =
            to - from == whole.nbytes() ? whole : whole.detach().reshape(-1).slice(0, element(from), element(to));
        char* const out = room + (from - file.begin());
        if (part.is_cuda()) {
          gpus.try_emplace(part.device().index(), part.device()).first->second.add(part, out);
        } else {
          copy_elements(part, out);
        }
      }
    }
    for (auto& [index, copier] : gpus) copier.finish();
  }

 private:
  struct Content {
    std::string header;
    NamedTensors tensors{};
  };

  std::vector<FileLayout> layout_;
  std::map<std::string, Content> contents_;
};

/// A tensor in a file of a checkpoint, whose manifest must outlive this.
struct StoredTensor {
  const CheckpointFile* file = nullptr;
  TensorEntry entry{};

  /// Whether its bytes can go straight into `tensor`.
  [[nodiscard]] bool fits(const torch::Tensor& tensor) const {
    return tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
           tensor.sizes().vec() == entry.shape && tensor.scalar_type() == scalar_type_of(entry);
  }

  /// For a tensor that fits.
  [[nodiscard]] FileRange into(const torch::Tensor& tensor) const {
    return {file->name, file->size - data_bytes(file->tensors) + entry.begin,
            std::span(static_cast<char*>(tensor.data_ptr()), tensor.nbytes())};
  }
};

}  // namespace ddpnode::detail
