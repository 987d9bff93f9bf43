// The bodies of image_files.hpp.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/wire.hpp>
#include <ddpnode/detail/images/classes.hpp>
#include <ddpnode/detail/images/decode.hpp>
#include <ddpnode/detail/images/labels.hpp>
#include <ddpnode/image_files.hpp>

namespace ddpnode {
namespace detail::images {

/// What a node tells the others about its images, and then what all nodes have found together.
struct Survey {
  std::set<std::uint64_t> images;  ///< a hash of each node's names, and likewise
  std::set<std::uint64_t> given;   ///< of the classes that its program gave
  std::set<std::string> labels;
  std::set<std::string> folders;  ///< directly below the data set's

  static auto fields(auto& self) { return std::tie(self.images, self.given, self.labels, self.folders); }

  void add(Survey node) {
    images.merge(node.images);
    given.merge(node.given);
    labels.merge(node.labels);
    folders.merge(node.folders);
  }
};

/// Errors of `work` begin with the name of the table.
template <class Work>
Words naming_table(const std::string& table, Work work) {
  Words result;
  if (const auto problem = failure_of([&] { result = work(); })) fail(printable(table + ' ' + *problem));
  return result;
}

}  // namespace detail::images

DDPNODE_INLINE Image decode_image(std::string_view file) {
  return detail::images::decode(file, detail::images::whole_view);
}

DDPNODE_INLINE Image decode_image(std::string_view file, const ImageCrop& crop, std::uint64_t seed) {
  detail::images::check(crop);
  return detail::images::decode(file, [&](int width, int height) {
    return std::visit([&](const auto& any) { return detail::images::view_of(any, width, height, seed); }, crop);
  });
}

DDPNODE_INLINE ImageFiles::ImageFiles(const StagedData& data, const ImageFolderOptions& options)
    : ImageFiles(
          data.files(), [data](std::string_view name) { return detail::read_file(data.path() / name); }, options) {}

DDPNODE_INLINE ImageFiles::ImageFiles(const PendingStage& data, const ImageFolderOptions& options)
    : ImageFiles(data.files(), [data](std::string_view name) { return data.read(name); }, options) {}

DDPNODE_INLINE ImageFiles::ImageFiles(FileList files, Read read, const ImageFolderOptions& options)
    : files_(std::move(files)), read_(std::move(read)), crop_(options.crop) {
  using namespace detail;
  using namespace images;
  const std::string prefix = prefix_of(options.folder), table = options.labels.lexically_normal();
  Words labels, classes = options.classes;
  const bool are_given = !classes.empty();
  const auto survey_node = [&] {
    check(crop_);
    Names names;
    for (const std::size_t file : images_below(files_, prefix)) {
      samples_.push_back({file, 0});
      names.push_back(files_[file]);
    }
    labels = table.empty() ? class_folders(names, prefix) : labels_in(table, names, options.label_column);
    if (are_given) number_samples(labels, classes);
    return to_wire(Survey{{text_hash(to_wire(names))},
                          {text_hash(to_wire(classes))},
                          {labels.begin(), labels.end()},
                          table.empty() && !are_given ? folders_below(files_, prefix) : std::set<std::string>()});
  };
  Survey all;
  for (const std::string& node : files_.gather(survey_node)) all.add(WireReader(node).get<Survey>());
  is_shard_ = all.images.size() > 1;
  if (all.given.size() > 1) fail("the nodes give different classes: leave them out, and they are those of all nodes");
  if (!are_given) {
    if (all.labels.size() == 1 && table.empty() && name(0).find('/', prefix.size() + labels[0].size() + 1) < SIZE_MAX) {
      fail("all images would have one class, as they lie below ", printable(prefix + labels[0]),
           ": set folder to the one that holds the class folders, or give classes");
    }
    classes = table.empty() ? classes_of_folders(all.labels, all.folders, prefix)
                            : naming_table(table, [&] { return classes_of_table(all.labels); });
    number_samples(labels, classes);
  }
  classes_ = register_classes(std::move(classes), are_given);
}

DDPNODE_INLINE std::vector<std::string> ImageFiles::labels_in(const std::string& table,
                                                              const std::vector<std::string_view>& images,
                                                              const std::string& heading) const {
  const bool is_staged = !table.starts_with('/');
  if (is_staged && !std::binary_search(files_.begin(), files_.end(), table)) {
    detail::fail(
        "the labels file ", detail::printable(table), " is not in the staged tree: ",
        files_.is_shard() ? "stage it on every node with everywhere" : "give an absolute path for one elsewhere");
  }
  const std::string text = is_staged ? read_(table) : detail::read_file(table);
  return detail::images::naming_table(table, [&] { return detail::images::read_labels(text, images, heading); });
}

DDPNODE_INLINE void ImageFiles::number_samples(const std::vector<std::string>& labels,
                                               const std::vector<std::string>& classes) {
  using detail::fail, detail::printable;
  std::unordered_map<std::string_view, std::int64_t> number_of;
  for (const std::string& one : classes) {
    if (!number_of.emplace(one, std::ssize(number_of)).second) fail("classes has \"", printable(one), "\" twice");
  }
  for (std::size_t image = 0; image < size(); ++image) {
    const auto label = number_of.find(labels[image]);
    if (label == number_of.end()) {
      fail(printable(name(image)), " is labelled \"", printable(labels[image]),
           "\", which is not among the classes. The first of those is \"", printable(classes[0]), '"');
    }
    samples_[image].label = label->second;
  }
}

DDPNODE_INLINE const ImageFiles::Sample& ImageFiles::sample(std::size_t index) const {
  if (index >= size()) detail::fail("there is no image number ", index, " among ", detail::counted(size(), "image"));
  return samples_[index];
}

DDPNODE_INLINE Image ImageFiles::load(std::size_t index, std::uint64_t seed) const {
  const std::string file = read_(name(index));
  Image image;
  const auto problem = detail::failure_of([&] { image = decode_image(file, crop_, seed); });
  if (problem) detail::fail("cannot read the image ", detail::printable(name(index)), ": ", *problem);
  return image;
}

}  // namespace ddpnode
