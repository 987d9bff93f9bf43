// torchrun is started once on each host, and its copies meet. `ddpnode run` is started once, and reaches the hosts
// itself. So the options for that meeting say where rank 0 listens, and show a script that starts one copy per host.
#pragma once

#include "../launcher/launch.hpp"
#include "../launcher/sockets.hpp"

namespace ddpnode::detail {

/// The options as they were typed.
struct Rendezvous {
  std::string backend{};
  std::string endpoint{};
  std::string id{};
  std::string master_address{};
  int master_port = 0;
  std::string local_address{};
  std::optional<int> node_rank{};
};

/// An empty host, or port 0, leaves the choice open.
struct Endpoint {
  std::string host{};
  int port = 0;
};

inline std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

/// HOST or HOST:PORT, with an IPv6 address in brackets.
inline Endpoint parse_endpoint(const std::string& text) {
  const auto colon = text.ends_with(']') ? std::string::npos : text.rfind(':');
  if (colon == std::string::npos) return {without_brackets(text)};
  return {without_brackets(text.substr(0, colon)), static_cast<int>(parse_whole(text.substr(colon + 1), 0, 65535))};
}

/// What the options say about MASTER_ADDR and MASTER_PORT. `is_master` says whether this host gets rank 0.
inline Endpoint named_master(const Rendezvous& given, bool standalone, bool is_master) {
  const bool is_static = !standalone && (given.backend.empty() || given.backend == "static");
  if (is_static && !given.endpoint.empty()) return parse_endpoint(given.endpoint);
  const bool is_local = !is_static && is_master && !given.local_address.empty();
  return {without_brackets(is_local ? given.local_address : given.master_address), given.master_port};
}

/// Throws if this looks like one of several copies, each of which would run the whole job. The copy on the job's first
/// host cannot be told from the only one, so it goes on, and no rank runs twice. Keep the result while the job runs.
inline File refuse_copies(const Rendezvous& given, const LaunchOptions& options, const Launch& launch,
                          const Environment& env) {
  if (options.standalone) return {};
  constexpr std::string_view advice =
      ". torchrun is started on each host, but `ddpnode run` starts the ranks of all hosts itself: call it once, "
      "without --node-rank and --rdzv-endpoint, from the job script or with --hostfile";
  if (given.node_rank > 0) fail("--node-rank is ", *given.node_rank, advice);
  const bool spans_hosts = launch.layout.size() > 1;
  if (spans_hosts && launch.is_on_later_host && (given.node_rank || !given.endpoint.empty())) {
    fail("this is not the job's first host", advice);
  }
  const Endpoint endpoint = parse_endpoint(given.endpoint);
  const bool expects_more = options.layout.most_nodes != LayoutOptions().most_nodes &&
                            options.layout.most_nodes > std::ssize(launch.layout) && !launch.sees_whole_job;
  if (expects_more && !endpoint.host.empty() && !is_loopback(endpoint.host)) {
    fail("--nnodes and --rdzv-endpoint let other hosts join, but only ", counted(launch.layout.size(), "host"),
         " can be seen from here", advice);
  }
  const bool has_any_port = given.endpoint.ends_with(":0");
  if (given.endpoint.empty() || has_any_port || !(spans_hosts || expects_more) || options.dry_run) return {};
  File claim = claim_name(concat("ddpnode-rendezvous-", ::geteuid(), '-',
                                 hex(text_hash(shell_line({scheduler_job_of(env), given.endpoint, given.id})))));
  if (!claim) fail("another `ddpnode run` on this host has the same --rdzv-endpoint and --rdzv-id", advice);
  return claim;
}

}  // namespace ddpnode::detail
