// libjpeg-turbo's decompressor, with exceptions.
#pragma once

// clang-format off
#include <cstdio>  // jpeglib.h needs it first
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <csetjmp>
#include <ddpnode/detail/base/fail.hpp>
#include <ddpnode/detail/images/window.hpp>
#include <string_view>
#include <vector>

namespace ddpnode::detail::images {

class Libjpeg : NonCopyable {
 public:
  jpeg_decompress_struct info{};
  /// Whether to let it make up pixels that it cannot find, rather than throw.
  bool may_invent = false;

  Libjpeg() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = [](j_common_ptr common) {
      std::longjmp(static_cast<Libjpeg*>(common->client_data)->jump_, 1);  // NOLINT(*-setjmp-longjmp)
    };
    errors_.emit_message = [](j_common_ptr common, int level) {
      if (level >= 0 || static_cast<Libjpeg*>(common->client_data)->may_invent) return;
      if (loses_pixels(common->err->msg_code)) common->err->error_exit(common);
    };
  }
  ~Libjpeg() { jpeg_destroy_decompress(&info); }

  /// libjpeg fails by a jump out of `calls`, which must therefore hold nothing with a destructor.
  template <class Calls>
  [[gnu::noinline]] void guarded(const Calls& calls) {
    if (setjmp(jump_) == 0) return calls();  // NOLINT(*-setjmp-longjmp)
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), message.data());
    fail(std::string_view(message.data()));
  }

  /// Reads the header, up to the data of the first scan, and gives its length.
  std::size_t open(std::string_view file) {
    guarded([&] {
      jpeg_create_decompress(&info);
      jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
      jpeg_read_header(&info, TRUE);
    });
    return file.size() - info.src->bytes_in_buffer;
  }

  void start(int shrink) {
    info.scale_num = 1;
    info.scale_denom = static_cast<unsigned>(shrink);
    info.out_color_space = info.num_components == 1 ? JCS_GRAYSCALE : info.num_components == 4 ? JCS_CMYK : JCS_RGB;
    guarded([&] { jpeg_start_decompress(&info); });
  }

  /// Puts the next rows into those of `window` from `top` up to `bottom`.
  void read_rows(const Window& window, int top, int bottom) {
    std::vector<JSAMPROW> rows(static_cast<std::size_t>(bottom - top));
    for (int y = top; y < bottom; ++y) rows[y - top] = window.at(window.box().left, y);
    guarded([&] {
      for (JDIMENSION done = 0, all = static_cast<JDIMENSION>(rows.size()); done < all;) {
        const JDIMENSION more = jpeg_read_scanlines(&info, &rows[done], all - done);
        if (more == 0) ERREXIT(&info, JERR_TOO_LITTLE_DATA);
        done += more;
      }
    });
  }

 private:
  /// Its other warnings, such as for stray bytes, do no harm.
  static bool loses_pixels(int code) {
    return code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf jump_{};
};

}  // namespace ddpnode::detail::images
