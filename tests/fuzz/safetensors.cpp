// A safetensors file is refused, or its tensors lie inside it and survive being written again.
// As weights, they fit a model of the same names.
#include <cstdlib>
#include <ddpnode/detail/weights/weight_files.hpp>

namespace {

void check(std::string_view file) {
  using namespace ddpnode::detail;
  std::vector<TensorEntry> entries;
  std::vector<SavedWeight> weights;
  try {
    weights = weights_in(file, 0);
    entries = parse_safetensors(file);
  } catch (const ddpnode::Error&) {
    return;
  }
  std::string again = safetensors_header(entries);
  for (const TensorEntry& entry : entries) {
    if (entry_bytes(file, entry).size() != bytes_needed(entry)) std::abort();
    again += entry_bytes(file, entry);
  }
  if (parse_safetensors(again) != entries) std::abort();

  std::vector<ModelWeight> model;
  for (const SavedWeight& weight : weights) {
    if (entry_bytes(file, weight.entry).size() != bytes_needed(weight.entry)) std::abort();
    model.push_back({weight.entry, model.size()});
  }
  if (!match_weights(weights, model, "").differences.empty()) std::abort();
  likely_prefix(weights, match_weights(weights, model, "m.").missing);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  check(input);
  // Mutations seldom keep the length right, so the input is also taken as a header, a newline and data.
  const auto newline = input.find('\n');
  std::string framed;
  ddpnode::detail::put(framed, input.substr(0, newline));
  if (newline != std::string_view::npos) framed += input.substr(newline + 1);
  check(framed);
  return 0;
}
