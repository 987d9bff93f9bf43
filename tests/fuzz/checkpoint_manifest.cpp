// A checkpoint's manifest is refused, or it names only bytes of files in its folder, and survives being written again.
#include <cstdlib>
#include <ddpnode/detail/checkpoint/manifest.hpp>

namespace {

void check(std::string_view text) {
  using namespace ddpnode::detail;
  CheckpointManifest manifest;
  try {
    manifest = parse_checkpoint_manifest(text);
  } catch (const ddpnode::Error&) {
    return;
  }
  for (const CheckpointFile& file : manifest.files) {
    if (!(std::filesystem::path("/in") / file.name).lexically_normal().native().starts_with("/in/")) std::abort();
    if (file.begin() > file.end() || file.end() > file.size) std::abort();
  }
  if (parse_checkpoint_manifest(manifest_text(manifest)) != manifest) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  check(input);
  check(ddpnode::detail::seal_manifest(input.substr(input.find('\n') + 1)));  // with a right checksum
  return 0;
}
