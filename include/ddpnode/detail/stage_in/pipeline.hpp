// read -> exchange -> decode -> parse -> write, all at once. The calling thread only watches and talks to the group.
#pragma once

#include <ddpnode/detail/report/progress.hpp>
#include <ddpnode/detail/stage_in/build_order.hpp>
#include <ddpnode/detail/stage_in/exchange.hpp>
#include <memory>

namespace ddpnode::detail {

struct ReadPlan {
  std::size_t threads = 0;
  std::size_t chunk_bytes = 0;
};

/// How each of `members` reads its part of `total` bytes.
inline ReadPlan plan_reads(const BuildOrder& order, std::uint64_t total, int members) {
  constexpr std::size_t unit = 256U << 10U;
  const Listing& listing = *order.listing;
  const bool has_small_files = listing.is_folder() && total < 4 * unit * listing.files().size();
  // A lone reader has the kernel's read-ahead to make its requests large, and small buffers stay in the cache.
  // They also get a file to those who read early sooner.
  const bool prefers_small = members == 1 || !order.catalog.empty();
  const std::uint64_t most = prefers_small && listing.access == Access::file ? 4 : 16;
  ReadPlan plan{listing.is_folder() ? 8U : 2U,
                unit * std::clamp<std::uint64_t>(total / unit / 16 / static_cast<unsigned>(members), 1, most)};
  if (listing.access == Access::stream) plan.threads = 1;
  // A request takes tens of milliseconds, and a connection is slow. Yet all that is under way must fit in memory.
  if (listing.access == Access::ranges)
    plan = has_small_files ? ReadPlan{64, 4 * unit} : ReadPlan{16, plan.chunk_bytes};
  if (order.options.chunk_bytes != 0) plan.chunk_bytes = order.options.chunk_bytes;
  return plan;
}

template <class = WhenUsed>
class Pipeline : NonCopyable {
 public:
  Pipeline(const Call& call, const BuildOrder& order)
      : call_(call),
        total_(order.preview->bytes_to_read(*order.listing)),
        only_reader_(order.only_reader),
        reader_(std::make_shared<ChunkReader>(order.source, order.listing, call.size() > 1 && !only_reader_,
                                              call.timeout())),
        meter_(call.log(), "staging " + order.label, call.rank() == 0 ? total_ : 0) {
    if (!order.catalog.empty() && order.listing->access == Access::file) {
      reader_->serve_early_readers([catalog = order.catalog] { return age_of(catalog) < Seconds(1); });
    }
    const ReadPlan plan = plan_reads(order, total_, call.size());
    fetcher_ = std::make_shared<Fetcher<>>(reader_, cut_into_chunks(*order.listing, total_, plan.chunk_bytes),
                                           own_share(), plan.threads, order.cores, activity_);
    std::shared_ptr<ByteStream> bytes = inbox_;
    if (call.size() == 1) bytes = fetcher_;
    std::thread(Task([order, bytes, activity = activity_, builder = builder_] {
      builder->after([&] {
        if (order.folder.empty()) return bytes->drain();
        build_tree(order, *bytes, *activity);
      });
    })).detach();
  }
  ~Pipeline() {
    stop();
    // Closing the source can hang like any other call on it.
    run_detached([reader = std::move(reader_), fetcher = std::move(fetcher_)]() mutable {
      fetcher.reset();
      reader.reset();
    });
  }

  /// Collective. Throws this member's own failure. After another member's, it returns with the tree unfinished,
  /// so agree before using the tree.
  void run() {
    std::exception_ptr failure;
    try {
      if (call_.size() > 1 && !Exchange(call_, only_reader_, *fetcher_, *inbox_).run([&] { check(); })) return;
      inbox_->chunks.close();
      while (builder_) check(Seconds(0.02));
    } catch (...) {
      if (stalled_) throw;
      failure = std::current_exception();
    }
    // A changed source is the better error, since it explains any damage. Only readers check: other nodes may lack it.
    if (only_reader_.value_or(call_.rank()) == call_.rank()) {
      call_.run_io(
          [reader = reader_, own = own_share()](Activity& activity) { reader->check_unchanged(activity, own); });
    }
    if (failure) std::rethrow_exception(failure);
  }

 private:
  [[nodiscard]] ReaderShare own_share() const {
    if (only_reader_) return {call_.rank() == *only_reader_ ? 0 : SIZE_MAX, 1};
    return {static_cast<std::size_t>(call_.rank()), static_cast<std::size_t>(call_.size())};
  }

  void check(Seconds wait = Seconds(0)) {
    if (builder_ && builder_->wait_for(wait)) std::exchange(builder_, nullptr)->wait();
    stalled_ = true;
    watch_.check();
    stalled_ = false;
    meter_.update(activity_->bytes());
    call_.keep_in_touch(std::exchange(seen_, activity_->progress()) != activity_->progress());
  }

  /// The builder stops at its next file. Unless scratch itself hangs, nothing writes to the tree after this.
  void stop() {
    activity_->cancel();
    inbox_->chunks.cancel();
    if (builder_) builder_->wait_for(std::min(call_.timeout(), Seconds(10)));
  }

  const Call& call_;
  std::uint64_t total_;
  std::optional<int> only_reader_;
  std::shared_ptr<Activity> activity_ = std::make_shared<Activity>();
  std::shared_ptr<ChunkReader> reader_;
  std::shared_ptr<Fetcher<>> fetcher_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>(activity_);
  ActivityWatch watch_{*activity_, call_.log(), call_.timeout()};
  ProgressMeter meter_;
  /// The end of the detached thread that builds the tree; null once its outcome is taken. It is no std::promise, whose
  /// exception that thread might free, in an order that the thread sanitizer cannot see.
  std::shared_ptr<Completion> builder_ = std::make_shared<Completion>();
  std::uint64_t seen_ = 0;
  bool stalled_ = false;
};

}  // namespace ddpnode::detail
