// Any bytes, read as a tar and as a zip, give entries that stay inside the tree, or an Error. Where libarchive accepts
// them too, it finds the same entries. Read as a 7z's header, they give names that lie inside them.
#include <cstdio>
#include <cstdlib>
#include <ddpnode/detail/unpack/format/seven_zip.hpp>
#include <ddpnode/detail/unpack/format/tar.hpp>
#include <ddpnode/detail/unpack/format/zip.hpp>
#include <random>
#include <support/memory_stream.hpp>

#include "ambiguous.hpp"
#include "libarchive_peer.hpp"

using namespace ddpnode::detail;
using fuzz::ParsedEntry;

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

ParsedEntry read_entry(const Entry& entry, ByteStream& stored) {
  const std::string path = '/' + path_below("tree", entry.name) + '/';
  if (!path.starts_with("/tree/") || path.find("/../") != std::string::npos) std::abort();
  static const BufferPool buffers(4096);
  std::optional<ZipContentStream> inflated;
  if (entry.coding) inflated.emplace(stored, *entry.coding, entry.name, buffers);
  ByteStream& content = inflated ? *inflated : stored;
  const bool is_link = entry.kind == EntryKind::symlink || entry.kind == EntryKind::hard_link;
  ParsedEntry found{entry.kind, std::string(entry.name), std::string(is_link ? up_to_nul(entry.target) : "")};
  if (entry.kind != EntryKind::file) return found;
  for (Slice slice = content.next(); !slice.empty(); slice = content.next()) {
    found.data += slice.bytes;
    if (found.data.size() > fuzz::most_content) throw Enough();
  }
  return found;
}

void require_same(std::vector<ParsedEntry> ours, std::vector<ParsedEntry> theirs) {
  for (auto* entries : {&ours, &theirs}) {
    for (ParsedEntry& found : *entries) found.name = path_below("", found.name);  // as they would be written
  }
  if (ours == theirs) return;
  for (const auto* entries : {&ours, &theirs}) {
    std::fputs(entries == &ours ? "we find:\n" : "libarchive finds:\n", stderr);
    for (const ParsedEntry& found : *entries) {
      const std::string line = concat("  kind ", static_cast<int>(found.kind), " '", abridged(found.name), "', ",
                                      found.data.size(), " bytes with the hash ", hex(text_hash(found.data)));
      std::fprintf(stderr, "%s\n", printable(line).c_str());
    }
  }
  std::abort();
}

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

/// Most changes at random places only shift the blocks and offsets. So three in four change a header in place.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  std::vector<std::size_t> fields;
  for (std::size_t at = 0; at + 2 <= size; ++at) {
    if (at % tar_block == 0 && resembles_tar_header(bytes.substr(at))) {
      // Name, size, type, link, format, prefix, GNU's sparse map, and pax records.
      for (const std::size_t field : {0, 6, 128, 132, 156, 157, 260, 345, 394, 406, 482, 491})
        fields.push_back(at + field);
      fields.push_back(at + tar_block + random() % 200);
    }
    if (bytes.substr(at, 2) == "PK") fields.push_back(at + 4 + random() % 80);
  }
  const std::size_t at = fields.empty() ? size : fields[random() % fields.size()];
  if (at + 4 > size || random() % 4 == 0) return LLVMFuzzerMutate(data, size, most);
  constexpr std::string_view telling("01234567xgLKSDV/\\. \0", 20);
  if (random() % 2 == 0) {
    data[at + random() % 2 * (random() % 4)] = static_cast<std::uint8_t>(telling[random() % telling.size()]);
  } else {
    LLVMFuzzerMutate(data + at, 4, 4);
  }
  return size;
}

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
    if (seven_zip::find_names(bytes).size() > size) std::abort();
    const auto directory = read_zip_directory(read_at, size, limits);
    if (directory && !directory->is_plain()) return 0;
    std::vector<ParsedEntry> ours;
    const auto visit = [&](const Entry& entry, ByteStream& stored) { ours.push_back(read_entry(entry, stored)); };
    if (directory) {
      read_zip(reader, *directory, BufferPool(4096), visit);
    } else {
      TarReader(reader, limits).read(visit, true);
    }
    if (directory ? fuzz::is_ambiguous_zip(bytes, *directory) : fuzz::is_ambiguous_tar(bytes)) return 0;
    if (const auto theirs = fuzz::found_by_libarchive(bytes, directory.has_value())) require_same(ours, *theirs);
  } catch (const ddpnode::Error&) {
    return 0;
  } catch (const Enough&) {
    return -1;
  }
  return 0;
}
