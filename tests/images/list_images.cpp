// For classes.sh: each rank prints "[shard] CLASSES: NAME=NUMBER ..." or its error.
//
//   list_images stage|background whole|shard SOURCE FOLDER [LABELS [CLASS]]
#include <ddpnode/detail/images/image_files_impl.hpp>
#include <ddpnode/staging.hpp>
#include <iostream>

int main(int argc, char** argv) {
  using namespace ddpnode;
  const Job job(argc, argv);
  detail::Words arguments(argv + 1, argv + argc);
  arguments.resize(6);
  StageOptions staging{.unpack = Unpack::nested, .shard = arguments[1] == "shard"};
  staging.exclude = {"unwanted"};
  if (staging.shard) staging.everywhere = {"everywhere"};
  const ImageFolderOptions options{
      .folder = arguments[3], .labels = arguments[4], .classes = detail::split_words(arguments[5])};
  std::string line;
  const auto list = [&](const auto& data) {
    const ImageFiles images(data, options);
    line = detail::concat(images.is_shard() ? "shard " : "", detail::join_words(images.classes()), ':');
    for (std::size_t i = 0; i < images.size(); ++i) line += detail::concat(' ', images.name(i), '=', images.label(i));
  };
  const auto problem = detail::failure_of([&] {
    if (arguments[0] == "stage") return list(stage(job, arguments[2], staging));
    list(stage_in_background(job, arguments[2], staging));
  });
  std::cout << problem.value_or(line) + '\n' << std::flush;
}
