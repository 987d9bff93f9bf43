// The steps of staging, in order. All ranks go through all of them; most have nothing to do in most.
#pragma once

#include <ddpnode/storage/cache.hpp>
#include <ddpnode/storage/mend.hpp>
#include <ddpnode/storage/pipeline.hpp>
#include <ddpnode/storage/placement.hpp>
#include <ddpnode/storage/staged_data.hpp>
#include <ddpnode/storage/tree_use.hpp>
#include <ddpnode/storage/turn.hpp>
#include <ddpnode/storage/walk.hpp>
#include <memory>
#include <set>

namespace ddpnode::detail {

template <class = WhenUsed>
class Stager {
 public:
  /// `source` and `options.link` are absolute.
  Stager(const Crew& all, fs::path source, StageOptions options)
      : all_(all), path_(std::move(source)), options_(std::move(options)) {}

  /// Collective.
  Staged run() {
    const Span span("staging", "stage");
    pool_cores();
    list();
    choose_place();
    choose_writers();
    const auto turn = take_turn(all_, writer_ ? &*cache_ : nullptr, name_, path_);
    check_cache();
    const std::vector<std::string> cold = all_.all_gather(cold_ ? "cold" : "");
    const auto cold_count = std::ranges::count(cold, "cold");
    if (cold_count > 0) build();
    const auto own_writer = static_cast<std::size_t>(owners_[static_cast<std::size_t>(all_.rank())]);
    Staged staged{.cache = *cache_, .name = name_, .is_writer = writer_, .reused = cold[own_writer].empty()};
    take_into_use(all_, staged, options_);
    if (all_.rank() == 0) report(staged, cold_count);
    return staged;
  }

 private:
  [[nodiscard]] int node_of(int rank) const {
    return all_.is_alone() ? 0 : all_.call().context().topology.place(rank).node_rank;
  }

  /// The node's other ranks sleep meanwhile, so the writer may use their cores.
  void pool_cores() {
    std::string own;
    for (const int core : allowed_cores()) put(own, core);
    std::set<int> cores;
    for (const std::string& theirs : all_.node().all_gather(own)) {
      for (WireReader wire(theirs); !wire.empty();) cores.insert(wire.get<int>());
    }
    cores_.assign(cores.begin(), cores.end());
    if (options_.threads == 0) options_.threads = std::clamp<std::size_t>(cores.size(), 2, 16);
  }

  void list() {
    const Crew masters = all_.masters();
    all_.delegate(masters, [&] {
      Listing listing = list_source(masters, source_, path_, options_.unpack, options_.limits);
      masters.together([&] {
        if (options_.shard) listing = share_of(listing, masters.rank(), masters.size());
        masters.rest(time_to_settle(listing, std::chrono::system_clock::now()));
      });
      name_ = entry_name(listing, options_);
      listing_ = std::make_shared<Listing>(std::move(listing));
    });
    name_ = all_.node().broadcast(name_);
  }

  /// Not collective, and done at most once: a zip's directory can be large.
  const Survey& survey() {
    if (survey_) return *survey_;
    survey_ = all_.run_io(
        [source = source_, listing = listing_, options = options_, timeout = all_.timeout()](Activity& activity) {
          ChunkReader reader(source, listing, true, timeout);
          return std::make_shared<Survey>(survey_source(reader, options.unpack, options.limits, activity));
        });
    return *survey_;
  }

  void choose_place() {
    std::optional<ScratchPlace> place;
    all_.together([&] {
      place = all_.run_io([scratch = options_.scratch, name = name_](Activity& activity) {
        const auto places = find_scratch_places(scratch, activity);
        for (const Cache& cache : find_caches(places, activity)) cache.reclaim(activity);
        return find_entry(places, name, activity);
      });
    });
    if (all_.any(!place)) {
      std::string room;
      const bool surveys = options_.shard ? all_.masters().is_member() : all_.rank() == 0;
      all_.together([&] { put(room, surveys ? survey().room : Room{}); });
      const Room needed = WireReader((options_.shard ? all_.node() : all_).broadcast(room)).get<Room>();
      all_.together([&] {
        if (place || !options_.cache_limit) return;
        all_.run_io([options = options_, name = name_, needed](Activity& activity) {
          evict_for(find_scratch_places(options.scratch, activity), name, needed, *options.cache_limit, activity);
        });
      });
      all_.together([&] {
        if (place) return;
        place = all_.run_io([scratch = options_.scratch, name = name_, needed](Activity& activity) {
          const auto places = find_scratch_places(scratch, activity);
          const auto found = find_entry(places, name, activity);  // a neighbour may have begun meanwhile
          return found ? *found : choose_for(places, needed);
        });
      });
    }
    cache_.emplace(*place);
    all_.together([&] {
      if (listing_) check_destinations();
      on_cache("mkdir", [](const Cache& cache) { cache.create(); });
    });
  }

  void check_destinations() const {
    all_.run_io([source = path_, cache = *cache_, name = name_, link = options_.link,
                 token = all_.token()](Activity& activity) {
      require_outside(cache.root(), source, activity);
      if (link.empty()) return;
      TreeLink(link, cache.tree_of(name)).require_free({own_scheduler_job(), token}, activity);
      require_outside(link, source, activity);
    });
  }

  /// One writer per distinct disk, or with shards, per disk and node.
  void choose_writers() {
    owners_ = all_.is_alone() ? std::vector{0} : find_disk_owners(all_.call(), cache_->root());
    std::map<std::pair<int, int>, int> first;
    for (int rank = 0; int& owner : owners_) {
      owner = first.try_emplace({owner, options_.shard ? node_of(rank) : 0}, rank).first->second;
      ++rank;
    }
    writer_count_ = first.size();
    writer_ = owners_[static_cast<std::size_t>(all_.rank())] == all_.rank();
  }

  void check_cache() {
    all_.together([&] {
      if (!writer_) return;
      const Span span("staging", "check cache");
      cold_ = !on_cache("stat", [name = name_](const Cache& cache) { return status_of(cache.folder_of(name)); });
      if (cold_) return;
      const auto damage =
          all_.run_io([cache = *cache_, name = name_, options = options_, cores = cores_](Activity& activity) {
            run_on_cores(cores);
            auto found = cache.find_damage(name, options.verify, options.threads, activity);
            if (found && cache.is_local() && !cache.find_user(name, activity)) cache.remove(name, activity);
            return found;
          });
      cold_ = damaged_ = damage.has_value();
      if (damage)
        all_.log().write(LogLevel::warning, concat("staging ", path_, " anew: in its cached tree, ", *damage));
    });
  }

  void build() {
    // Only node masters have the listing, and a rank with a disk of its own needs it too.
    if (const Crew node = all_.node(); node.any(cold_ && !listing_)) {
      const std::string bytes = node.broadcast(listing_ ? listing_->encode() : "");
      if (cold_ && !listing_) listing_ = std::make_shared<Listing>(Listing::decode(bytes));
    }
    const Crew builders = all_.split(!cold_ ? -1 : options_.shard ? node_of(all_.rank()) : 0);
    const fs::path folder = cache_->new_temporary(name_);
    const auto clean_up = [&] {
      if (cold_) all_.run_io([folder](Activity& activity) { remove_all(activity, folder); });
    };
    try {
      all_.delegate(builders, [&] { build_in(builders, folder); });
      all_.together([&] {
        if (!cold_) return;
        if (on_cache("rename", [folder, name = name_](const Cache& cache) { return cache.publish(folder, name); }))
          return;
        if (!damaged_) return;  // on a network scratch, another builder was first
        all_.run_io([folder, entry = cache_->folder_of(name_), threads = options_.threads](Activity& activity) {
          mend_entry(entry, folder, threads, activity);
        });
      });
    } catch (const CollectiveError&) {
      all_.together([&] { failure_of(clean_up); });  // what stays is reclaimed by the next run
      throw;
    } catch (const Error&) {
      failure_of(clean_up);
      throw;
    }
    all_.together(clean_up);
  }

  void build_in(const Crew& builders, const fs::path& folder) {
    builders.together([&] {
      if (builders.rank() == 0) survey();
    });
    if (builders.size() > 1) {
      const std::string bytes = builders.broadcast(builders.rank() == 0 ? survey_->encode() : "");
      if (builders.rank() != 0) survey_ = std::make_shared<Survey>(Survey::decode(bytes));
    }
    std::optional<Pipeline<>> pipeline;
    builders.together([&] {
      const ScratchPlace place = all_.run_io([cache = *cache_, name = name_, room = survey_->room](Activity& activity) {
        cache.reclaim(activity, name);
        return choose_scratch(
            {activity.step("statfs", cache.root().native(), [&] { return probe_scratch(cache.place()); })}, room.least);
      });
      pipeline.emplace(builders, BuildOrder{source_, listing_, survey_, options_, cores_, place, folder});
    });
    builders.together([&] { pipeline->run(); });
    builders.together(
        [&] { on_cache("write", [folder, source = path_](const Cache&) { Cache::seal(folder, source); }); });
  }

  void report(const Staged& staged, std::int64_t cold_count) const {
    const ManifestHeader& header = staged.manifest->header();
    if (header.files == 0) all_.log().write(LogLevel::warning, concat(path_, " has no files"));
    all_.log().write(
        LogLevel::info,
        concat(describe_staging(cold_count == 0, path_, since(start_), *staged.manifest),
               options_.shard ? " in this node's share" : "",
               listing_->is_folder() || listing_->files().size() == 1
                   ? ""
                   : concat(", from ", listing_->files().size(), " parts"),
               header.skipped == 0 ? "" : concat(", skipped ", header.skipped, " (devices, FIFOs, macOS metadata)"),
               writer_count_ == 1 ? "" : concat("; written to ", cold_count, " of ", writer_count_, " disks")));
  }

  /// One watched step on this rank's cache.
  template <class Work>
  std::invoke_result_t<Work, const Cache&> on_cache(const char* call, Work work) const {
    return all_.run_io([call, work, cache = *cache_](Activity& activity) {
      return activity.step(call, cache.root().native(), [&] { return work(cache); });
    });
  }

  const Crew& all_;
  fs::path path_;
  StageOptions options_;
  Clock::time_point start_ = Clock::now();
  std::shared_ptr<const Source> source_ = std::make_shared<FileSystemSource>(all_.log(), all_.timeout());
  std::vector<int> cores_;
  std::shared_ptr<const Listing> listing_;
  std::shared_ptr<const Survey> survey_;
  std::string name_;
  std::optional<Cache> cache_;
  std::vector<int> owners_;  // each rank's writer
  std::size_t writer_count_ = 0;
  bool writer_ = false;
  bool cold_ = false;
  bool damaged_ = false;
};

}  // namespace ddpnode::detail
