// Who shares a disk. Paths, device numbers and host names prove nothing, so the ranks race for a token.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/group/call.hpp>
#include <ddpnode/detail/scratch/cache.hpp>
#include <map>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// The rank that made `token` first. A symbolic link gets its name and content in one atomic step, even on NFS.
inline int race_for_token(const fs::path& token, int rank) {
  const auto start = Clock::now();
  while (::symlink(concat(rank).c_str(), token.c_str()) != 0) {
    if (errno != EEXIST) fail_errno("cannot create ", token);
    std::error_code error;
    const fs::path winner = fs::read_symlink(token, error);
    if (!error) return parse_number<int>(winner.native()).value_or(rank);
    // A network file system may remember "not found" for a while.
    if (since(start) > Seconds(90)) throw SystemError(concat("cannot read ", token), error.value());
    std::this_thread::sleep_for(Seconds(0.05));
  }
  return rank;
}

/// For each rank, the lowest rank whose `folder` is the same as its own. Collective.
template <class = WhenUsed>
std::vector<int> find_disk_owners(const Call& call, const fs::path& folder) {
  if (call.size() == 1) return {0};
  const fs::path token = folder / concat(disk_token_prefix, call.broadcast(random_token()));
  const Call quick = call.uncancellable();  // so that the winner knows of its token, and removes it
  int winner = -1;
  const auto failure = failure_of([&] {
    winner = quick.run_io([token, rank = call.rank()](Activity& activity) {
      return activity.step("symlink", token.native(), [&] { return race_for_token(token, rank); });
    });
  });
  call.agree(call.name());  // all have seen the token
  call.together([&] {
    if (failure) fail(*failure);
    if (winner != call.rank()) return;
    quick.run_io([token](Activity& activity) { activity.step("unlink", token.native(), [&] { remove_file(token); }); });
  });

  std::map<std::string, int> lowest;
  std::vector<int> owners;
  for (const std::string& disk : call.all_gather(concat(winner)))
    owners.push_back(lowest.try_emplace(disk, static_cast<int>(owners.size())).first->second);
  return owners;
}

}  // namespace ddpnode::detail
