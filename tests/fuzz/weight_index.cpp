// An index of shards is refused, or each of its shards lies below its folder.
#include <cstdlib>
#include <ddpnode/detail/weights/weight_index.hpp>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::map<std::string, std::string> shards;
  try {
    shards = ddpnode::detail::parse_weight_index({reinterpret_cast<const char*>(data), size});
  } catch (const ddpnode::Error&) {
    return 0;
  }
  for (const auto& [tensor, shard] : shards) {
    const std::string opened = (std::filesystem::path("/folder") / shard).string();
    if (opened.find('\0') != std::string::npos) std::abort();
    if (!std::filesystem::path(opened).lexically_normal().native().starts_with("/folder/")) std::abort();
  }
  return 0;
}
