// Images per second of processor time, through ImageFolder::get.     image_rate random|center SAMPLES FOLDER [turbo]
// With `turbo`, the same work is done without our entropy decoder, which shows what that gains.
#include <ctime>
#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/images/decode.hpp>
#include <ddpnode/images.hpp>
#include <ddpnode/stage_alone.hpp>
#include <iostream>

namespace internal = ddpnode::detail::images;

namespace {

struct TurboReader {
  static constexpr int most_shrink = internal::JpegReader::most_shrink;
  internal::JpegReader jpeg;

  ddpnode::ImageBox open(std::string_view file) { return jpeg.open(file); }
  internal::Window read(const ddpnode::ImageBox& part, int shrink) { return jpeg.read_any(part, shrink); }
};

torch::Tensor crop_with_turbo(const std::filesystem::path& file, const ddpnode::ImageCrop& crop, std::uint64_t seed) {
  const auto choose = [&](int width, int height) {
    return std::visit([&](const auto& any) { return internal::view_of(any, width, height, seed); }, crop);
  };
  return ddpnode::to_tensor(internal::decode_with<TurboReader>(ddpnode::detail::read_file(file), choose));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) throw ddpnode::Error("usage: image_rate random|center SAMPLES FOLDER [turbo]");
  torch::set_num_threads(1);
  ddpnode::ImageFolderOptions options;
  if (std::string_view(argv[1]) == "center") options.crop = ddpnode::CenterCrop{};
  const ddpnode::StagedData data = ddpnode::stage_alone(argv[3]);
  const ddpnode::ImageFolder images(data, options);
  const std::size_t samples = std::stoul(argv[2]);
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  torch::manual_seed(0);

  const auto take = [&](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t index = i % images.size();
      if (argc == 4) {
        static_cast<void>(images.get(index, generator));
      } else {
        const auto seed = torch::empty({}, torch::kLong).random_(generator).item<std::int64_t>();  // as get() does
        crop_with_turbo(data.path() / images.name(index), options.crop, static_cast<std::uint64_t>(seed));
      }
    }
  };
  take(images.size());
  const std::clock_t start = std::clock();
  take(samples);
  std::cout << static_cast<double>(samples) * CLOCKS_PER_SEC / static_cast<double>(std::clock() - start) << '\n';
}
