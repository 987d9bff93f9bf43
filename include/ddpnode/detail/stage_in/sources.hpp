// What one rank knows of a call's sources.
#pragma once

#include <ddpnode/detail/source/duplicates.hpp>
#include <ddpnode/detail/source/open_sources.hpp>
#include <ddpnode/detail/source/several.hpp>
#include <ddpnode/detail/stage_in/cataloguer.hpp>
#include <ddpnode/detail/stage_in/placement.hpp>
#include <ddpnode/detail/stage_in/tree_address.hpp>

namespace ddpnode::detail {

template <class = WhenUsed>
class Sources {
 public:
  /// Collective. The node masters list, and all ranks learn the name of the entry.
  Sources(const Call& all, const SourceRequest& request, const StageOptions& options, Shard shard)
      : all_(all), options_(options) {
    all.together([&] { source = open_sources(request.sources, all.log(), all.timeout()); });
    const Call masters = all.masters();
    all.delegate(masters, [&] {
      Listing own = list_request(masters, source, request, options.join, {options.unpack, options.limits, filter});
      masters.together([&] {
        if (options.shard) {
          own = share_of(own, shard.index, shard.count, options.unpack, Patterns(options.everywhere));
        }
        masters.rest(time_to_settle(own, std::chrono::system_clock::now()));
      });
      name = entry_name(own, options);
      // With shards each master works alone, so this comes last.
      link_duplicates(options.shard ? masters.split(masters.rank()) : masters, source, options.unpack, own);
      listing = std::make_shared<Listing>(std::move(own));
    });
    name = all.node().broadcast(name);
  }

  /// Gives the listing to those of a node's ranks that `need` it. Collective.
  void share_listing(bool need) {
    const Call node = all_.node();
    if (!node.any(need && !listing)) return;
    const std::string bytes = node.broadcast(listing ? listing->encode() : "");
    if (need && !listing) listing = std::make_shared<Listing>(Listing::decode(bytes));
  }

  /// Not collective, and done at most once: a zip's directory can be large.
  const std::shared_ptr<const Preview>& preview() {
    if (preview_) return preview_;
    preview_ = all_.run_io(
        [source = source, listing = listing, options = options_, timeout = all_.timeout()](Activity& activity) {
          ChunkReader reader(source, listing, true, timeout);
          return std::make_shared<Preview>(preview_source(reader, options, activity));
        });
    return preview_;
  }

  /// Gives rank 0's preview to all members. Collective.
  void share_preview(const Call& call) {
    call.together([&] {
      if (call.rank() == 0) preview();
    });
    if (!call.any(!preview_)) return;
    const std::string bytes = call.broadcast(call.rank() == 0 ? to_wire(*preview_) : "");
    if (call.rank() != 0) preview_ = std::make_shared<Preview>(WireReader(bytes).get<Preview>());
  }

  /// The bytes of a Catalog. Throws NoRandomAccess. Needs the listing. Not collective.
  std::string catalog() {
    return all_.run_io([source = source, listing = listing, preview = preview(), options = options_, filter = filter,
                        timeout = all_.timeout()](Activity& activity) {
      ChunkReader reader(source, listing, true, timeout);
      return Cataloguer(*source, reader, *preview, options, filter, activity).run();
    });
  }

  /// Throws if `path` would lie inside a source. Needs the listing. Not collective.
  void require_outside_all(const fs::path& path) const {
    all_.run_io([path, listing = listing](Activity& activity) {
      if (!listing->root.empty()) require_outside(path, listing->path(), activity);
      for (const Origin& one : listing->several) {
        if (one.is_folder()) require_outside(path, one.path(), activity);
      }
    });
  }

  /// Rank 0 names the patterns that have matched nowhere. Matches inside archives are seen only by a rank that has
  /// unpacked them, so there is no warning if an archive's `tree_is_reused`. Collective.
  void warn_of_unmatched_patterns(bool tree_is_reused, const std::string& label) const {
    if (filter.empty()) return;
    bool is_unsure = tree_is_reused && listing && !listing->is_folder();
    if (tree_is_reused && listing) {
      for_each_item(*listing, options_.unpack,
                    [&](const SourceItem& item) { is_unsure = is_unsure || item.is_unpacked; });
    }
    for (const auto& [flag, patterns] : {std::pair("--include ", filter.include), {"--exclude ", filter.exclude}}) {
      for (const auto& [text, has_matched] : patterns.outcomes()) {
        if (all_.any(has_matched || is_unsure) || all_.rank() != 0) continue;
        all_.log().write(LogLevel::warning, concat(flag, text, " matches nothing in ", label));
      }
    }
  }

 private:
  const Call& all_;
  const StageOptions& options_;
  std::shared_ptr<const Preview> preview_;

 public:
  NameFilter filter{Patterns(options_.include), Patterns(options_.exclude)};
  SourceHandle source;
  std::shared_ptr<const Listing> listing;  ///< at first, only on node masters
  std::string name;                        ///< of the cache entry
};

}  // namespace ddpnode::detail
