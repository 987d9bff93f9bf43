// PNG and JPEG files as tensors of bytes: 3 x height x width.
#pragma once

// clang-format off
#include <cstdio>  // jpeglib.h needs it first
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>
#include <torch/types.h>

#include <csetjmp>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

inline torch::Tensor decode_png(const std::string& bytes) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  if (png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()) == 0)
    throw std::runtime_error(image.message);
  image.format = PNG_FORMAT_RGB;
  const torch::Tensor pixels = torch::zeros({image.height, image.width, 3}, torch::kByte);
  if (png_image_finish_read(&image, nullptr, pixels.data_ptr(), 0, nullptr) == 0) {
    throw std::runtime_error(image.message);
  }
  return pixels.permute({2, 0, 1});
}

/// libjpeg reports errors by a jump, so all state lives here rather than in the function that it jumps to.
class JpegDecoder {
 public:
  JpegDecoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      std::longjmp(static_cast<JpegDecoder*>(info->client_data)->jump_, 1);
    };
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0 && info->err->msg_code == JWRN_JPEG_EOF) info->err->error_exit(info);  // else it pads with grey
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  torch::Tensor decode(const std::string& bytes) {
    if (!read(bytes)) {
      std::string message(JMSG_LENGTH_MAX, '\0');
      errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
      throw std::runtime_error(message.substr(0, message.find('\0')));
    }
    torch::Tensor planes = pixels_.permute({2, 0, 1});
    if (planes.size(0) == 3) return planes;
    return (planes.narrow(0, 0, 3).to(torch::kFloat) * planes[3] / 255).to(torch::kByte);  // Adobe's inverted CMYK
  }

 private:
  bool read(const std::string& bytes) {
    if (setjmp(jump_) != 0) return false;
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&info_, TRUE);
    info_.out_color_space = info_.num_components == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&info_);
    pixels_ = torch::empty({info_.output_height, info_.output_width, info_.output_components}, torch::kByte);
    while (info_.output_scanline < info_.output_height) {
      JSAMPROW row = pixels_.data_ptr<std::uint8_t>() + info_.output_scanline * pixels_.stride(0);
      jpeg_read_scanlines(&info_, &row, 1);
    }
    return true;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf jump_{};
  torch::Tensor pixels_;
};

/// The content decides the format: ImageNet has a PNG that is named .JPEG.
inline torch::Tensor read_image(const std::filesystem::path& path) {
  try {
    std::string bytes(std::filesystem::file_size(path), '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
      throw std::runtime_error("the file is unreadable");
    }
    return bytes.starts_with("\x89PNG") ? decode_png(bytes) : JpegDecoder().decode(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot read the image " + path.string() + ": " + error.what());
  }
}
