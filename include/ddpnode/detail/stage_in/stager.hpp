// The steps of staging, in order. All ranks go through all of them; most have nothing to do in most.
#pragma once

#include <ddpnode/detail/stage_in/build_lock.hpp>
#include <ddpnode/detail/stage_in/disks.hpp>
#include <ddpnode/detail/stage_in/entry_builder.hpp>
#include <ddpnode/detail/stage_in/tree_reader.hpp>
#include <ddpnode/detail/stage_in/tree_use.hpp>
#include <memory>
#include <set>

namespace ddpnode::detail {

/// For StageOptions::threads of 0. In the background, most cores are left to training.
inline std::size_t default_threads(std::size_t cores, bool in_background = false) {
  return std::clamp<std::size_t>(cores, 2, in_background ? 4 : 16);
}

/// What a staging thread publishes for a caller that reads the tree before it is whole. The caller owns it, and waits
/// for `is_published`. It may then use `reader`, and the rest once the thread has ended.
struct ReaderHandoff {
  LogSink log;  ///< for the reader
  Completion is_published{};
  std::shared_ptr<const TreeReader<>> reader{};  ///< null if staging failed before the names were known
  std::shared_ptr<void> catalog_hold{};          ///< if staging fails later, keeps the catalog on scratch for readers
  bool was_cancelled = false;                    ///< whether it then failed because some rank asked it to stop

  void publish(std::shared_ptr<const TreeReader<>> made) {
    is_published.after([&] { reader = std::move(made); });
  }
};

template <class = WhenUsed>
class Stager {
 public:
  /// `options` are completed(). All ranks pass a `handoff`, or none does.
  Stager(const Call& all, SourceRequest request, StageOptions options, ReaderHandoff* handoff = nullptr)
      : all_(all), request_(std::move(request)), options_(std::move(options)), handoff_(handoff) {}

  /// Collective.
  Staged run() {
    const Span span("staging", "stage");
    pool_cores();
    sources_.emplace(all_, request_, options_, shard());
    name_ = sources_->name;
    choose_place();
    choose_writers();
    for (bool is_first = true; !check_and_build(is_first);) is_first = false;
    if (handoff_ != nullptr) handoff_->catalog_hold = nullptr;
    Staged staged{.cache = *cache_,
                  .name = name_,
                  .is_writer = writer_,
                  .reused = !builders_.contains(own_writer()),
                  .address = address()};
    take_into_use(all_, staged, options_, label_);
    check_result(staged);
    if (all_.rank() == 0) report(staged);
    return staged;
  }

 private:
  [[nodiscard]] int node_of(int rank) const { return all_.topology().place(rank).node_rank; }
  [[nodiscard]] Shard shard() const {
    return options_.shard ? Shard{node_of(all_.rank()), all_.topology().node_count()} : Shard{};
  }
  [[nodiscard]] std::string request_key() const { return hex(hash_bytes(recipe_)); }
  [[nodiscard]] TreeAddress address() const {
    return {.tree = cache_->tree_of(name_),
            .catalog = cache_->pending_entry(name_, hex(text_hash(all_.job_id()))).path(),
            .recipe = recipe_,
            .is_local = cache_->is_local(),
            .is_shard = shard().count > 1,
            .timeout = all_.timeout()};
  }
  [[nodiscard]] std::size_t own_writer() const {
    return static_cast<std::size_t>(owners_[static_cast<std::size_t>(all_.rank())]);
  }

  /// The node's other ranks sleep meanwhile, so the writer may use their cores. If they train, it takes only a few.
  void pool_cores() {
    std::set<int> cores;
    for (const std::string& theirs : all_.node().all_gather(to_wire(allowed_cores()))) {
      for (const int core : WireReader(theirs).get<std::vector<int>>()) cores.insert(core);
    }
    cores_.assign(cores.begin(), cores.end());
    if (options_.threads == 0) options_.threads = default_threads(cores.size(), handoff_ != nullptr);
  }

  void choose_place() {
    std::optional<ScratchPlace> place;
    all_.together([&] {
      place = all_.run_io([scratch = options_.scratch, name = name_, request = request_key(),
                           is_master = all_.masters().is_member()](Activity& activity) {
        const auto places = find_scratch_places(scratch, activity);
        for (const Cache& cache : find_caches(places, activity)) {
          cache.reclaim(activity);
          if (is_master) cache.remove_outdated(request, name, activity);
        }
        return find_entry(places, name, activity);
      });
    });
    if (all_.any(!place)) {
      const Room needed = room_needed(place);
      all_.together([&] {
        if (place) return;
        place = all_.run_io([scratch = options_.scratch, name = name_, needed, log = all_.log()](Activity& activity) {
          make_room(find_scratch_places(scratch, activity), name, needed, log, activity);
          const auto places = find_scratch_places(scratch, activity);  // again, for the room that they have now
          const auto found = find_entry(places, name, activity);       // a neighbour may have begun meanwhile
          return found ? *found : choose_for(places, needed);
        });
      });
    }
    cache_.emplace(*place);
    all_.together([&] {
      if (sources_->listing) check_destinations();
      cleaners_out_ = cache_->run_step(all_, "mkdir", [](const Cache& cache) {
        cache.create();
        return cache.keep_cleaners_out();
      });
    });
  }

  /// Where a node has the tree, its manifest tells, and the source need not be looked into. Collective.
  Room room_needed(const std::optional<ScratchPlace>& place) {
    std::int64_t known = INT64_MAX;
    all_.together([&] {
      if (!place || options_.shard || options_.overflow == Overflow::link) return;
      known = Cache(*place).run_step(all_, "read", [name = name_](const Cache& cache) {
        auto bytes = INT64_MAX;  // it may be unfinished, or damaged
        failure_of([&] { bytes = static_cast<std::int64_t>(cache.manifest_of(name).header().bytes); });
        return bytes;
      });
    });
    const auto bytes = static_cast<std::uint64_t>(all_.group().minimum({known}).front());
    const Call alike = options_.shard ? all_.node() : all_;
    Room room;
    all_.together([&] {
      if (alike.rank() != 0) return;
      room = bytes < INT64_MAX ? Room{std::min(bytes, sources_->listing->bytes()), bytes} : sources_->preview()->room;
    });
    return WireReader(alike.broadcast(to_wire(room))).get<Room>();
  }

  void check_destinations() const {
    sources_->require_outside_all(cache_->root());
    if (options_.link.empty()) return;
    all_.run_io([link = TreeLink(options_.link, cache_->tree_of(name_)), token = all_.job_id()](Activity& activity) {
      link.require_free({own_scheduler_job(), token}, activity);
    });
    sources_->require_outside_all(options_.link);
  }

  /// One writer per distinct disk, or with shards, per disk and node.
  void choose_writers() {
    owners_ = find_disk_owners(all_, cache_->root());
    std::map<std::pair<int, int>, int> first;
    for (int rank = 0; int& owner : owners_) {
      owner = first.try_emplace({owner, options_.shard ? node_of(rank) : 0}, rank).first->second;
      ++rank;
    }
    writer_count_ = first.size();
    writer_ = std::cmp_equal(own_writer(), all_.rank());
  }

  /// Leaves each writer with a tree and its use lock. False if a warm tree must be checked again.
  bool check_and_build(bool is_first) {
    auto build_lock = take_build_lock(all_, writer_ ? &*cache_ : nullptr, name_, label_);
    const auto use = [&] {
      use_lock_ = cache_->run_step(all_, "lock", [name = name_](const Cache& cache) { return cache.use(name); });
      build_lock.reset();  // other jobs on a warm node need not wait for this one's cold nodes
    };
    use_lock_.reset();
    Finding own = Finding::none;
    all_.together([&] {
      if (writer_) own = look_at_entry();
      if (own == Finding::warm) use();
    });
    findings_.clear();
    for (const std::string& one : all_.all_gather({static_cast<char>(own)})) {
      findings_.push_back(static_cast<Finding>(one[0]));
      if (findings_.back() > Finding::warm) builders_.insert(findings_.size() - 1);
    }
    if (std::ranges::max(findings_) <= Finding::warm) return true;

    EntryBuilder builder(all_, *sources_, *cache_, findings_,
                         {.options = options_, .cores = cores_, .label = label_, .request = request_key()});
    if (handoff_ != nullptr && is_first) publish_reader(builder);
    copied_from_ = builder.run();
    all_.together([&] {
      if (own > Finding::warm) use();
    });
    return !builder.doubts_sender();
  }

  [[nodiscard]] Finding look_at_entry() const {
    const Span span("staging", "check cache");
    const auto exists = [name = name_](const Cache& cache) { return status_of(cache.folder_of(name)); };
    if (!cache_->run_step(all_, "stat", exists)) return Finding::cold;
    const auto damage =
        all_.run_io([cache = *cache_, name = name_, options = options_, cores = cores_](Activity& activity) {
          run_on_cores(cores);
          auto found = cache.find_damage(name, options.verify, options.threads, activity);
          if (found && cache.is_local() && !cache.find_user(name, activity)) cache.remove(name, activity);
          return found;
        });
    if (!damage) return Finding::warm;
    all_.log().write(LogLevel::warning, concat("staging ", label_, " anew: in its cached tree, ", *damage));
    return Finding::damaged;
  }

  /// Gives each cold disk a catalog, and publishes a reader: on all ranks, or else on none, with a warning. Collective.
  void publish_reader(EntryBuilder<>& builder) const {
    const std::string token = all_.all_gather(builder.token())[own_writer()];
    TreeAddress address = this->address();
    std::shared_ptr<void> hold;
    all_.together([&] {
      if (findings_[own_writer()] != Finding::cold) return;
      address.unfinished = cache_->pending_entry(name_, token).path() / "tree";
      address.catalog = cache_->pending_entry(name_, token + "-catalog").path();
      hold = hold_catalog(address.catalog);
    });
    const bool is_repair = std::ranges::count(findings_, Finding::damaged) > 0;
    const std::string obstacle = is_repair ? "a cached one is damaged" : builder.write_catalogs(address.catalog);
    if (!obstacle.empty()) {
      if (all_.rank() == 0)
        all_.log().write(LogLevel::warning, concat("waiting for the whole tree of ", label_, ", since ", obstacle));
      return;
    }
    std::shared_ptr<const TreeReader<>> reader;
    all_.together([&] { reader = std::make_shared<const TreeReader<>>(address, handoff_->log); });
    handoff_->catalog_hold = std::move(hold);
    handoff_->publish(std::move(reader));
    all_.log().write(LogLevel::debug, concat("the files of ", label_, " can be read while it is staged"));
  }

  /// The catalog is removed with the last hold on it. On a local disk that is a shared lock, which reclaim() respects.
  [[nodiscard]] std::shared_ptr<void> hold_catalog(const fs::path& path) const {
    if (cache_->is_local()) return std::make_shared<FileLock>(FileLock::share(path));
    return writer_ ? on_release(all_, [path](Activity& activity) { watched::remove_all(activity, path); }) : nullptr;
  }

  void check_result(const Staged& staged) const {
    if (handoff_ != nullptr && handoff_->reader)
      all_.together([&] { handoff_->reader->require_same(*staged.manifest); });
    sources_->warn_of_unmatched_patterns(staged.reused || copied_from_, label_);
    if (all_.any(staged.manifest->header().files > 0)) return;
    all_.together([&] {
      if (!options_.include.empty()) fail("no file is left by --include ", join_some(options_.include));
      fail("it has no files",
           options_.exclude.empty() ? ". Is it mounted, and has it been filled?" : " that --exclude leaves");
    });
  }

  void report(const Staged& staged) const {
    const ManifestHeader& header = staged.manifest->header();
    const Listing& listing = *sources_->listing;
    if (const std::size_t links = options_.overflow == Overflow::link ? staged.manifest->count_links_to_files() : 0) {
      all_.log().write(
          LogLevel::warning,
          concat(links, " of the ", header.files, " files of ", label_, " are links, as scratch had no room",
                 staged.reused ? ". If it has now, run ddpnode cache clean, and stage again" : ""));
    }
    all_.log().write(
        LogLevel::info,
        concat(describe_staging(builders_.empty(), label_, since(start_), *staged.manifest),
               options_.shard ? " in this node's share" : "",
               listing.is_folder() || listing.files().size() == 1 ? ""
                                                                  : concat(", from ", listing.files().size(), " parts"),
               header.skipped == 0 ? "" : concat(", skipped ", header.skipped, " (devices, FIFOs, macOS metadata)"),
               writer_count_ == 1 ? "" : concat("; written to ", builders_.size(), " of ", writer_count_, " disks"),
               copied_from_ ? ", from the tree of " + all_.topology().name_of(*copied_from_) : ""));
  }

  const Call& all_;
  SourceRequest request_;
  StageOptions options_;
  ReaderHandoff* handoff_;
  std::string label_ = request_.label();
  std::string recipe_ = to_wire(Recipe{request_, options_, shard()});
  Clock::time_point start_ = Clock::now();
  std::vector<int> cores_;
  std::optional<Sources<>> sources_;
  std::string name_;
  std::optional<Cache> cache_;
  std::vector<int> owners_;  // each rank's writer
  std::size_t writer_count_ = 0;
  bool writer_ = false;
  std::vector<Finding> findings_;   // of each rank
  std::set<std::size_t> builders_;  // the ranks that had no sound tree
  std::optional<int> copied_from_;
  std::shared_ptr<void> cleaners_out_;
  std::shared_ptr<void> use_lock_;
};

}  // namespace ddpnode::detail
