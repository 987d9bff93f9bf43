// Some rows of a PNG, through libpng.
#pragma once

#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/images/window.hpp>
#include <string_view>

namespace ddpnode::detail::images {

/// As in torchvision, transparency and gamma are ignored. libpng's simplified calls would apply both.
class PngReader : NonCopyable {
 public:
  static constexpr int most_shrink = 1;

  PngReader() = default;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// Reads the header, and gives the whole image's box.
  ImageBox open(std::string_view file) {
    rest_ = file;
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) fail("libpng could not start: out of memory, or not the version that was compiled against");
    guarded([&] {
      png_set_read_fn(png_, this, on_read);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // all that the pixels do not need
      png_read_info(png_, info_);
    });
    whole_.width = static_cast<int>(png_get_image_width(png_, info_));
    whole_.height = static_cast<int>(png_get_image_height(png_, info_));
    return whole_;
  }

  /// The rows of `part`, in full.
  Window read(const ImageBox& part, int /*shrink*/) {
    guarded([&] {
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_strip_alpha(png_);
      passes_ = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    Window window({0, part.top, whole_.width, part.height}, png_get_channels(png_, info_));
    guarded([&] {
      const int bottom = part.top + part.height;
      for (int pass = 1; pass <= passes_; ++pass) {
        for (int y = 0; y < (pass < passes_ ? whole_.height : bottom); ++y) {
          png_read_row(png_, y >= part.top && y < bottom ? window.at(0, y) : nullptr, nullptr);
        }
      }
      // Checksums come after their data, and damage can inflate without complaint. The rest is not unfiltered.
      png_read_end(png_, nullptr);
    });
    return window;
  }

 private:
  static void on_read(png_structp png, png_bytep to, std::size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "Premature end of PNG file");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
  }

  static void on_error(png_structp png, png_const_charp text) {
    auto& message = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    std::snprintf(message.data(), message.size(), "%s", text);
    png_longjmp(png, 1);
  }

  /// libpng fails by a jump out of `calls`, which must therefore hold nothing with a destructor.
  template <class Calls>
  [[gnu::noinline]] void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) == 0) return calls();  // NOLINT(*-setjmp-longjmp)
    fail(std::string_view(message_.data()));
  }

  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::string_view rest_;
  ImageBox whole_;
  int passes_ = 1;
  std::array<char, 256> message_{};
};

}  // namespace ddpnode::detail::images
