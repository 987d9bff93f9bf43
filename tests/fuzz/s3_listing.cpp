// A page of an S3 listing is refused, or holds no more text than its XML.
#include <cstdlib>
#include <ddpnode/detail/remote/s3_xml.hpp>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ddpnode::detail::remote;
  KeyPage page;
  try {
    page = parse_key_page({reinterpret_cast<const char*>(data), size});
  } catch (const ddpnode::Error&) {
    return 0;
  }
  std::size_t bytes = 0;
  for (const KeyPage::ListedKey& object : page.objects) bytes += object.key.size();
  if (bytes > size || page.next.size() > size) std::abort();
  return 0;
}
