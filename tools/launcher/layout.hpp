// The layout that the options of `ddpnode run` ask for. Pure functions.
#pragma once

#include <ddpnode/detail/launch/layout.hpp>

namespace ddpnode::detail {

struct LayoutOptions {
  int least_nodes = 1;
  int most_nodes = std::numeric_limits<int>::max();
  std::string per_node{};  ///< as the user wrote it
  int count = 0;           ///< if that is a number

  [[nodiscard]] bool needs_gpu_counts() const { return count == 0 && per_node != "cpu"; }
};

/// From torchrun's "N" or "MIN:MAX" nodes, and "N", "gpu", "cpu" or "auto" ranks on each. Either may be empty.
inline LayoutOptions parse_layout_options(const std::string& nodes, const std::string& per_node) {
  LayoutOptions options{.per_node = per_node};
  if (!nodes.empty()) {
    const auto colon = nodes.find(':');
    options.least_nodes = parse_count(nodes.substr(0, colon));
    options.most_nodes = colon == std::string::npos ? options.least_nodes : parse_count(nodes.substr(colon + 1));
    if (options.most_nodes < options.least_nodes) fail('\'', nodes, "' is not a rising range");
  }
  if (!per_node.empty() && !matches_any(per_node, "gpu cpu auto")) options.count = parse_count(per_node);
  return options;
}

/// With one rank per GPU, hosts without any are left out. Those beyond the most that is asked for go to `spares`.
/// Throws if the hosts cannot give what is asked for.
inline RankLayout choose_layout(const std::vector<Host>& hosts, const LayoutOptions& options,
                                RankLayout* spares = nullptr) {
  const bool per_gpu = options.needs_gpu_counts() && has_gpus(hosts);
  if (options.per_node == "gpu" && !per_gpu) fail("--nproc-per-node is 'gpu', but this job has no GPU");
  RankLayout layout = layout_with(hosts, [&](const Host& host) {
    if (per_gpu) return host.gpus;
    return options.count > 0 ? options.count : options.per_node.empty() ? host.slots : host.cores;
  });
  if (std::ssize(layout) < options.least_nodes) {
    fail("--nnodes asks for ", options.least_nodes, " nodes, but this job has ", layout.size(),
         per_gpu ? " with GPUs" : "", ". Ask the scheduler for more, or name the hosts with --hostfile");
  }
  const auto used = std::min<std::ptrdiff_t>(std::ssize(layout), options.most_nodes);
  if (spares != nullptr) spares->assign(layout.begin() + used, layout.end());
  layout.erase(layout.begin() + used, layout.end());
  return layout;
}

/// The reverse of expand_counts().
inline std::string compress_counts(const std::vector<int>& counts) {
  Words parts;
  for (std::size_t first = 0, end = 0; first < counts.size(); first = end) {
    while (end < counts.size() && counts[end] == counts[first]) ++end;
    parts.push_back(concat(counts[first], end - first > 1 ? concat("(x", end - first, ')') : ""));
  }
  return join_words(parts, ",");
}

}  // namespace ddpnode::detail
