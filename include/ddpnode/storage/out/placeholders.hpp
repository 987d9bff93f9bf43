// {rank} and {host} in a destination.
#pragma once

#include <ddpnode/base/system.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ddpnode::detail::out {

/// The rank that a launcher gave this process. Launchers nest (torchrun or mpiexec inside srun), and the
/// innermost counts.
inline std::optional<int> launcher_rank(const Environment& variables) {
  const auto number = [&](std::string_view name) -> std::optional<int> {
    const auto value = lookup_number(variables, name).value_or(-1);
    return value >= 0 && std::in_range<int>(value) ? std::optional(static_cast<int>(value)) : std::nullopt;
  };
  if (number("RANK") && number("WORLD_SIZE")) return number("RANK");
  for (const auto* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "JSM_NAMESPACE_RANK", "SLURM_PROCID"}) {
    if (const auto rank = number(name)) return rank;
  }
  if (const auto task = number("LSF_PM_TASKID"); task > 0) return *task - 1;
  return number("RANK");
}

/// Other braces stay as they are.
inline std::string expand_placeholders(std::string_view text, int rank, std::string_view host) {
  std::string result;
  while (!text.empty()) {
    const bool is_rank = text.starts_with("{rank}");
    const bool is_host = text.starts_with("{host}");
    result += is_rank ? concat(rank) : std::string(is_host ? host : text.substr(0, 1));
    text.remove_prefix(is_rank || is_host ? 6 : 1);
  }
  return result;
}

/// Words in braces that look like placeholders and are none, such as {RANK} or {hostname}.
inline std::vector<std::string> false_placeholders(std::string_view text) {
  std::vector<std::string> found;
  for (auto end = text.find('}'); end != std::string_view::npos; end = text.find('}', end + 1)) {
    const auto start = text.rfind('{', end);
    if (start == std::string_view::npos) continue;
    const std::string word(text.substr(start, end + 1 - start));
    const auto has = [&](const char* part) { return lower_case(word).find(part) != std::string::npos; };
    if (word != "{rank}" && word != "{host}" && word.find('}') + 1 == word.size() && (has("rank") || has("host")))
      found.push_back(word);
  }
  return found;
}

}  // namespace ddpnode::detail::out
