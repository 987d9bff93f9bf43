// All that another process of the node needs to read a tree, or its source.
#pragma once

#include <ddpnode/detail/source/request.hpp>
#include <ddpnode/stage_options.hpp>

namespace ddpnode::detail {

/// Which part of the data a node gets.
struct Shard {
  int index = 0;
  int count = 1;
};

/// What a call asks for. With the state of the source, it decides what is in the tree.
struct Recipe {
  SourceRequest request{};
  StageOptions options{};
  Shard shard{};
  /// The cache limit, where it decides which files become links.
  std::uint64_t link_limit = options.overflow == Overflow::link ? options.cache_limit.value_or(UINT64_MAX) : UINT64_MAX;

  /// They hold the secrets that URLs do.
  static auto fields(auto& self) {
    auto& [request, options, shard, link_limit] = self;
    return std::tie(request.sources, options.include, options.exclude, options.everywhere, options.join,
                    request.is_several, options.shard, options.allow_unterminated, options.unpack, options.overflow,
                    link_limit, options.limits, shard);
  }
};

/// All that a TreeReader is made from.
struct TreeAddress {
  fs::path tree{};        ///< once it is whole
  fs::path unfinished{};  ///< until then
  fs::path catalog{};     ///< there while the tree is unfinished. Later, a reader that needs one puts it there
  std::string recipe{};   ///< encoded. Without one, a reader cannot turn to the source
  bool is_local = true;
  bool is_shard = false;
  Seconds timeout = usual_stall_timeout;

  static auto fields(auto& self) {
    return std::tie(self.tree, self.unfinished, self.catalog, self.recipe, self.is_local, self.is_shard, self.timeout);
  }
};

}  // namespace ddpnode::detail
