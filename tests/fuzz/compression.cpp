// gzip and zstd give the same bytes however their input is sliced, or an Error.
#include <cstdlib>
#include <ddpnode/unpack/gzip.hpp>
#include <ddpnode/unpack/zstd.hpp>
#include <support/memory_stream.hpp>

using namespace ddpnode::detail;

namespace {

std::optional<std::string> decode(std::string_view bytes, std::size_t slice) {
  test::MemoryStream stream(bytes, slice);
  Reader reader(stream);
  const BufferPool buffers(4096);
  GzipStream gzip(reader, buffers);
  ZstdStream zstd(reader, buffers, 1);
  try {
    return read_all(bytes.starts_with('\x1f') ? static_cast<ByteStream&>(gzip) : zstd, 1U << 20U, "the output");
  } catch (const ddpnode::Error&) {
    return std::nullopt;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(data, data + size);
  const auto whole = decode(bytes, size);
  const auto sliced = decode(bytes, 1 + size % 13);
  if (whole && sliced && *whole != *sliced) std::abort();
  return 0;
}
