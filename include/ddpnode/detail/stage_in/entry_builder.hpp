// Builds a cache entry on the disks that lack it: from a disk that has it, or else from the source.
#pragma once

#include <ddpnode/detail/scratch/repair.hpp>
#include <ddpnode/detail/stage_in/pipeline.hpp>
#include <ddpnode/detail/stage_in/sources.hpp>
#include <ddpnode/detail/stage_in/warm_tree.hpp>

namespace ddpnode::detail {

/// What a disk's writer has found there.
enum class Finding : std::uint8_t { none, warm, cold, damaged };

/// All calls are collective, among all ranks.
template <class = WhenUsed>
class EntryBuilder {
 public:
  /// `findings` are those of all ranks. `order` has the options, cores, label and request.
  EntryBuilder(const Call& all, Sources<>& sources, Cache cache, const std::vector<Finding>& findings, BuildOrder order)
      : all_(all),
        sources_(sources),
        cache_(std::move(cache)),
        finding_(findings[static_cast<std::size_t>(all.rank())]),
        order_(std::move(order)),
        builders_(all.split(!is_cold()             ? -1
                            : order_.options.shard ? all.topology().node_rank()
                                                   : 0)) {
    // One warm disk serves all cold ones, which each receive every byte anyway. With shards, no two trees are alike.
    const auto warm = std::ranges::find(findings, Finding::warm);
    if (warm != findings.end() && !order_.options.shard) {
      sender_ = static_cast<int>(warm - findings.begin());
      sender_in_group_ =
          static_cast<int>(std::count_if(findings.begin(), warm, [](Finding one) { return one > Finding::warm; }));
      with_sender_.emplace(all.split(is_cold() || all.rank() == sender_ ? 0 : -1));
    }
    sources.share_listing(is_cold());
    all.together([&] {
      if (is_cold())
        all.run_io([cache = cache_, name = sources.name](Activity& activity) { cache.reclaim(activity, name); });
    });
  }

  /// A cold writer builds from the source in the pending entry with this token.
  [[nodiscard]] const std::string& token() const { return token_; }

  /// Each cold writer writes a catalog to its `path`. Returns why there can be none, if so.
  std::string write_catalogs(const fs::path& path) {
    std::string obstacle;
    all_.delegate(builders_, [&] {
      sources_.share_preview(builders_);
      const auto bytes = std::make_shared<const std::string>(builders_.from_rank_0([&] {
        try {
          return sources_.catalog();
        } catch (const NoRandomAccess& error) {
          obstacle = error.what();
          return std::string();
        }
      }));
      builders_.together([&] {
        if (!bytes->empty()) cache_.run_step(all_, "write", [path, bytes](const Cache&) { write_file(path, *bytes); });
      });
    });
    obstacle = std::ranges::max(all_.all_gather(obstacle));
    if (obstacle.empty()) catalog_ = path;
    return obstacle;
  }

  /// Returns the rank whose tree was copied, if one was.
  std::optional<int> run() {
    bool is_copied = false;
    try {
      is_copied = with_sender_ && copy_warm_tree();
      if (!is_copied) all_.delegate(builders_, [&] { build_from_source(); });
      all_.together([&] {
        if (is_cold()) publish(is_copied ? from_peer_ : from_source_);
      });
    } catch (const CollectiveError&) {
      all_.together([&] { failure_of([&] { discard_unfinished(); }); });  // what stays is reclaimed by the next run
      throw;
    } catch (const Error&) {
      failure_of([&] { discard_unfinished(); });
      throw;
    }
    all_.together([&] { discard_unfinished(); });
    return is_copied ? std::optional(sender_) : std::nullopt;
  }

  /// After run(): whether a warm tree could not be copied, and so must be checked before its own node uses it.
  [[nodiscard]] bool doubts_sender() const { return doubts_sender_; }

 private:
  [[nodiscard]] bool is_cold() const { return finding_ > Finding::warm; }

  // These are not collective.

  void discard_unfinished() const {
    if (!is_cold()) return;
    all_.uncancellable().run_io([entries = std::array{from_source_, from_peer_}](Activity& activity) {
      for (const PendingPath& entry : entries) entry.remove(activity);
    });
  }

  /// It cannot be cancelled: the clean-up would race with a rename that is still under way.
  void publish(const PendingPath& entry) const {
    const bool is_damaged = finding_ == Finding::damaged;
    all_.uncancellable().run_io([entry, is_damaged, threads = order_.options.threads](Activity& activity) {
      const int error = entry.try_publish(activity);
      // The name can be taken by a damaged tree that a job still uses, or on a network scratch by another builder.
      if (error != 0 && error != ENOTEMPTY && error != EEXIST) throw entry.rename_error(error);
      if (error != 0 && is_damaged) repair_entry(entry.target(), entry.path(), threads, activity);
    });
  }

  [[nodiscard]] bool evict_for(Room needed) const {
    return all_.run_io([place = cache_.place(), name = sources_.name, needed, log = all_.log()](Activity& activity) {
      return make_room({place}, name, needed, log, activity);
    });
  }

  /// Evicts idle trees until the new one fits, on the disk and under the cache limit. Throws if the disk is too small.
  [[nodiscard]] ScratchPlace place_with(Room needed) const {
    static_cast<void>(evict_for(needed));
    return all_.run_io(
        [cache = cache_, name = sources_.name, needed, limit = order_.options.cache_limit](Activity& activity) {
          if (limit && probe_scratch(cache.place(), activity).free_bytes >= needed.least)
            cache.evict(*limit - std::min(*limit, needed.least), name, activity);
          return choose_scratch({probe_scratch(cache.place(), activity)}, needed.least);
        });
  }

  /// Adds the last small files to a folder that holds tree/ and manifest, and checks it.
  void seal(const BuildOrder& order, Seconds build_time) const {
    try {
      all_.run_io([order, build_time](Activity& activity) {
        activity.step("write", order.folder.native(), [&] {
          write_file(order.folder / "source", order.label);
          write_file(order.folder / "request", order.request);
        });
        run_on_cores(order.cores);
        check_new_entry(order.folder, build_time, order.options.threads, activity);
      });
    } catch (const TreeDamage& damage) {
      fail("something else has changed the unfinished tree in ", order.folder, ", where ", damage.what());
    }
  }

  // These are collective among a part of the ranks.

  /// If this member runs out of room, `least_needed` gets what the tree needs at least.
  void run_pipeline(const Call& members, const BuildOrder& order, std::optional<std::uint64_t>& least_needed) const {
    const auto start = Clock::now();
    std::optional<Pipeline<>> pipeline;
    members.together([&] { pipeline.emplace(members, order); });
    members.together([&] {
      try {
        pipeline->run();
      } catch (const ScratchFull& full) {
        least_needed = full.least;
        throw;
      }
    });
    members.together([&] {
      if (!order.folder.empty()) seal(order, since(start));
    });
  }

  /// After a build has failed: whether a disk that it filled has more room now. The size of a compressed source is only
  /// a guess, so each try gets twice the room of the last. If that much is free already, inodes or a quota are the
  /// limit, and all idle trees go.
  [[nodiscard]] bool make_more_room(std::optional<std::uint64_t> least_needed) const {
    if (!builders_.any(least_needed.has_value())) return false;
    bool has_more = false;
    builders_.together([&] {
      discard_unfinished();
      if (!least_needed) return;
      has_more = evict_for({*least_needed, 2 * *least_needed}) || evict_for({*least_needed, unlimited_bytes});
    });
    return builders_.any(has_more);
  }

  void build_from_source() const {
    sources_.share_preview(builders_);
    BuildOrder order = order_;
    order.source = sources_.source;
    order.preview = sources_.preview();
    order.filter = sources_.filter;
    order.folder = from_source_.path();
    order.catalog = catalog_;
    if (sources_.listing->access == Access::stream) order.only_reader = 0;
    for (;;) {
      order.listing = sources_.listing;
      builders_.together([&] { order.place = place_with(order.preview->room); });
      if (order.options.overflow == Overflow::link) link_what_does_not_fit(order);
      std::optional<std::uint64_t> least_needed;
      try {
        return run_pipeline(builders_, order, least_needed);
      } catch (const CollectiveError&) {
        if (!make_more_room(least_needed)) throw;
      }
    }
  }

  /// All builders get the same tree, so the smallest disk decides. A tenth of it stays free, as for checkpoints.
  void link_what_does_not_fit(BuildOrder& order) const {
    const std::uint64_t own = std::min(order.place.free_bytes / 10 * 9, order.options.cache_limit.value_or(INT64_MAX));
    const auto room = static_cast<std::uint64_t>(builders_.group().minimum({static_cast<std::int64_t>(own)}).front());
    builders_.together([&] {
      const std::uint64_t fixed = order.preview->room.likely - order.preview->linkable;
      order.listing = std::make_shared<Listing>(
          linking_overflow(*order.listing, order.options.unpack, room - std::min(room, fixed)));
    });
  }

  /// False on all ranks if the source is the better way, or the copy has failed.
  bool copy_warm_tree() {
    const Call& members = *with_sender_;
    bool is_worth_it = true;
    try {
      all_.delegate(members, [&] { is_worth_it = copy_among(members); });
      return !all_.any(!is_worth_it);
    } catch (const CollectiveError& error) {
      all_.together([&] {
        all_.keep_in_touch(false);  // throws if the call was cancelled
        discard_unfinished();
        if (all_.rank() != sender_) return;
        cache_.run_step(all_, "unlink",
                        [name = sources_.name](const Cache& cache) { Baseline::invalidate(cache.folder_of(name)); });
      });
      doubts_sender_ = true;
      if (all_.rank() == 0) {
        all_.log().write(LogLevel::warning,
                         concat("reading ", order_.label, " after all, since the tree of ",
                                all_.topology().name_of(sender_), " could not be copied: ", error.what()));
      }
      return false;
    }
  }

  bool copy_among(const Call& members) const {
    BuildOrder order = order_;
    order.source = std::make_shared<FileSystemSource>(all_.log(), all_.timeout());
    order.options.unpack = Unpack::never;
    order.only_reader = sender_in_group_;
    std::string bytes;
    members.together([&] {
      if (is_cold()) return;
      bytes = all_.run_io([order, cache = cache_, name = sources_.name](Activity& activity) {
        run_on_cores(order.cores);
        const Manifest manifest = activity.step("read", cache.root().native(), [&] { return cache.manifest_of(name); });
        if (manifest.find("bin/conda-unpack") || manifest.find("pyvenv.cfg")) return std::string();  // use rewrites it
        const std::string warnings =
            activity.step("read", cache.root().native(), [&] { return cache.warnings_of(name); });
        const Listing files =
            list_warm_tree(*order.source, cache.tree_of(name), manifest, order.options.threads, activity);
        return to_wire(manifest.checksum(), manifest.header().skipped, warnings) + files.encode();
      });
    });
    bytes = members.broadcast(std::move(bytes), sender_in_group_);
    if (bytes.empty()) return false;
    WireReader wire(bytes);
    order.original = Original{wire.get<std::uint64_t>(), wire.get<std::uint64_t>(), std::string(wire.text())};
    order.listing = std::make_shared<Listing>(Listing::decode(wire.rest()));
    bytes = {};
    // Trees travel unpacked. One that is many times its source is mostly zeros or holes.
    constexpr std::uint64_t most_growth = 16;
    const std::uint64_t size = order.listing->bytes();
    if (members.any(is_cold() && size / most_growth > sources_.listing->bytes())) return false;
    // The cold nodes may have room for what the warm one has linked.
    const auto is_linked = [](const ListedFile& file) {
      return file.leads_to_file && file.kind() == EntryKind::symlink;
    };
    if (order.options.overflow == Overflow::link && std::ranges::any_of(order.listing->files(), is_linked))
      return false;
    order.preview = std::make_shared<Preview>(Preview{{size, size}});
    members.together([&] {
      if (!is_cold()) return;
      order.place = place_with(order.preview->room);
      order.folder = from_peer_.path();
    });
    std::optional<std::uint64_t> least_needed;  // a build from the source follows, and makes more room
    run_pipeline(members, order, least_needed);
    return true;
  }

  const Call& all_;
  Sources<>& sources_;
  Cache cache_;
  Finding finding_;
  BuildOrder order_;
  Call builders_;
  std::optional<Call> with_sender_;
  fs::path catalog_;  // empty unless the tree is read early
  bool doubts_sender_ = false;
  int sender_ = 0;
  int sender_in_group_ = 0;
  std::string token_ = random_token();
  PendingPath from_source_ = cache_.pending_entry(sources_.name, token_);
  PendingPath from_peer_ = cache_.pending_entry(sources_.name);  // hidden from readers: it is checked only at its end
};

}  // namespace ddpnode::detail
