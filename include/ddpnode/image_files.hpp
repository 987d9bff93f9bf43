// JPEG and PNG files as bytes, without LibTorch. images.hpp makes tensors of them.
#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <ddpnode/image_options.hpp>
#include <ddpnode/pending_stage.hpp>
#include <functional>
#include <string_view>

namespace ddpnode {

/// The whole of a JPEG or PNG file, given its bytes. Throws Error if it is broken.
[[nodiscard]] Image decode_image(std::string_view file);

/// Decodes only what the crop needs. The same seed gives the same crop. Also throws if `crop` is out of range.
[[nodiscard]] Image decode_image(std::string_view file, const ImageCrop& crop, std::uint64_t seed = 0);

/// The labelled images of a staged tree, in the order of its files. Thread-safe.
class ImageFiles {
 public:
  /// Opens no image. Throws Error if there is none, if one's class or a class's number is in doubt, or if an option is
  /// out of range. Collective if `data` is a shard, as the classes are those of all nodes. No other call is.
  explicit ImageFiles(const StagedData& data, const ImageFolderOptions& options = {});
  /// The same, while the files are still being staged.
  explicit ImageFiles(const PendingStage& data, const ImageFolderOptions& options = {});

  [[nodiscard]] std::size_t size() const { return samples_.size(); }
  [[nodiscard]] const std::vector<std::string>& classes() const { return *classes_; }
  /// Whether the nodes have different images, so that a loader gives each rank a part of its own node's.
  [[nodiscard]] bool is_shard() const { return is_shard_; }
  /// An image's path in the staged tree. Throws past the end, as do the next two.
  [[nodiscard]] std::string_view name(std::size_t index) const { return files_[sample(index).file]; }
  /// The place of its class in classes().
  [[nodiscard]] std::int64_t label(std::size_t index) const { return sample(index).label; }
  /// Reads and crops it. Throws an Error that names the file if that is broken.
  [[nodiscard]] Image load(std::size_t index, std::uint64_t seed = 0) const;

 private:
  struct Sample {
    std::size_t file;
    std::int64_t label;
  };
  using Read = std::function<std::string(std::string_view)>;

  ImageFiles(FileList files, Read read, const ImageFolderOptions& options);
  [[nodiscard]] std::vector<std::string> labels_in(const std::string& table,
                                                   const std::vector<std::string_view>& images,
                                                   const std::string& heading) const;
  void number_samples(const std::vector<std::string>& labels, const std::vector<std::string>& classes);
  [[nodiscard]] const Sample& sample(std::size_t index) const;

  FileList files_;
  Read read_;
  ImageCrop crop_;
  bool is_shard_ = false;
  std::shared_ptr<const std::vector<std::string>> classes_;
  std::vector<Sample> samples_;
};

}  // namespace ddpnode

#ifndef DDPNODE_PRECOMPILED
#include <ddpnode/detail/images/image_files_impl.hpp>
#endif
