// Any bytes, read as a tar and as a zip, give entries that stay inside the tree, or an Error. Read as a 7z's header,
// they give names that lie inside them.
#include <cstdio>
#include <cstdlib>
#include <ddpnode/unpack/seven_zip.hpp>
#include <ddpnode/unpack/tar.hpp>
#include <ddpnode/unpack/zip.hpp>
#include <support/memory_stream.hpp>

using namespace ddpnode::detail;

namespace {

struct Enough {};

/// Or the fuzzer would spend its time guessing them.
void repair_tar_checksums(std::string& bytes) {
  for (std::size_t at = 0; at + tar_block <= bytes.size(); at += tar_block) {
    if (bytes.compare(at + 257, 5, "ustar") != 0) continue;
    bytes.replace(at + 148, 8, 8, ' ');
    unsigned sum = 0;
    for (const char byte : std::string_view(bytes).substr(at, tar_block)) sum += static_cast<unsigned char>(byte);
    std::snprintf(&bytes[at + 148], 7, "%06o", sum);
  }
}

void visit(const Entry& entry, ByteStream& stored) {
  const std::string path = '/' + path_below("tree", entry.name) + '/';
  if (!path.starts_with("/tree/") || path.find("/../") != std::string::npos) std::abort();
  static const BufferPool buffers(4096);
  std::optional<ZipContentStream> inflated;
  if (entry.coding) inflated.emplace(stored, *entry.coding, entry.name, buffers);
  ByteStream& content = inflated ? *inflated : stored;
  for (int slices = 0; !content.next().empty();) {
    if (++slices > 100'000) throw Enough();  // a hole may be an exabyte long
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string bytes(data, data + size);
  repair_tar_checksums(bytes);
  const ddpnode::StageLimits limits;
  const auto read_at = [&](std::uint64_t offset, std::size_t count) {
    if (offset > size || count > size - offset) std::abort();
    return bytes.substr(offset, count);
  };
  test::MemoryStream stream(bytes, 1 + size % 700);
  Reader reader(stream);
  try {
    if (bytes.starts_with(SevenZipHeader::plain_header) && SevenZipHeader(bytes).find_names().size() > size)
      std::abort();
    const auto directory = read_zip_directory(read_at, size, limits);
    if (!directory) TarReader(reader, limits).read(visit, true);
    if (directory && directory->is_plain()) read_zip(reader, *directory, BufferPool(4096), visit);
  } catch (const ddpnode::Error&) {
    return 0;
  } catch (const Enough&) {
    return -1;
  }
  return 0;
}
