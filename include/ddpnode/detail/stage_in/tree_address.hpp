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

  /// The bytes hold the secrets that URLs do.
  [[nodiscard]] std::string encode() const {
    std::string bytes;
    for (const Words* words : {&request.sources, &options.include, &options.exclude, &options.everywhere}) {
      put(bytes, words->size());
      for (const std::string& word : *words) put_text(bytes, word);
    }
    put_text(bytes, options.join);
    put(bytes, std::array{request.is_several, options.shard, options.allow_unterminated});
    put(bytes, options.unpack);
    put(bytes, options.overflow);
    put(bytes, options.overflow == Overflow::link ? options.cache_limit.value_or(UINT64_MAX) : UINT64_MAX);
    put(bytes, options.limits);
    put(bytes, shard);
    return bytes;
  }

  static Recipe decode(std::string_view bytes) {
    WireReader wire(bytes);
    Recipe recipe;
    auto& [request, options, shard] = recipe;
    for (Words* words : {&request.sources, &options.include, &options.exclude, &options.everywhere}) {
      for (auto count = wire.get<std::size_t>(); count > 0; --count) words->emplace_back(wire.text());
    }
    options.join = wire.text();
    for (bool* flag : {&request.is_several, &options.shard, &options.allow_unterminated}) *flag = wire.get<bool>();
    options.unpack = wire.get<Unpack>();
    options.overflow = wire.get<Overflow>();
    options.cache_limit = wire.get<std::uint64_t>();
    options.limits = wire.get<StageLimits>();
    shard = wire.get<Shard>();
    return recipe;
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

  [[nodiscard]] std::string encode() const {
    std::string bytes;
    for (const std::string& text : {tree.native(), unfinished.native(), catalog.native(), recipe})
      put_text(bytes, text);
    put(bytes, std::array{is_local, is_shard});
    put(bytes, timeout);
    return bytes;
  }

  static TreeAddress decode(std::string_view bytes) {
    WireReader wire(bytes);
    return {wire.text(),      wire.text(),      wire.text(),        std::string(wire.text()),
            wire.get<bool>(), wire.get<bool>(), wire.get<Seconds>()};
  }
};

}  // namespace ddpnode::detail
