// model.safetensors.index.json, which says in which shard each tensor of a large model is.
#pragma once

#include <ddpnode/detail/weights/strict_json.hpp>
#include <filesystem>
#include <map>
#include <string>

namespace ddpnode::detail {

/// Whether `name`, appended to a folder, spells a path below that folder.
inline bool stays_inside(const std::string& name) {
  const std::filesystem::path path = name;
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::none_of(path.begin(), path.end(), [](const std::filesystem::path& part) { return part == ".."; });
}

/// The shard of each tensor, as a path below the index's folder.
inline std::map<std::string, std::string> parse_weight_index(std::string_view text) {
  const nlohmann::json index = parse_json_object(text, 16);
  const nlohmann::json& map = json_member(index, "weight_map");
  if (!map.is_object()) fail("'weight_map' is not an object");
  std::map<std::string, std::string> shards;
  for (const auto& [tensor, value] : map.get_ref<const nlohmann::json::object_t&>()) {
    if (!value.is_string()) fail("the shard of '", abridged(tensor), "' is not a string");
    const auto shard = value.get<std::string>();
    if (!stays_inside(shard)) fail("the shard '", printable(abridged(shard)), "' is not in the index's folder");
    shards.emplace(tensor, std::filesystem::path(shard).lexically_normal());
  }
  if (shards.empty()) fail("'weight_map' is empty");
  return shards;
}

}  // namespace ddpnode::detail
