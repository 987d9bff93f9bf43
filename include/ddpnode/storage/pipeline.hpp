// read -> exchange -> decode -> parse -> write, all at once. The calling thread only watches and calls MPI.
#pragma once

#include <ddpnode/base/progress.hpp>
#include <ddpnode/storage/build_order.hpp>
#include <ddpnode/storage/exchange.hpp>
#include <memory>

namespace ddpnode::detail {

template <class = WhenUsed>
class Pipeline {
 public:
  Pipeline(const Crew& crew, const BuildOrder& order)
      : crew_(crew),
        total_(order.survey->zip ? order.survey->zip->start : order.listing->bytes()),
        reader_(std::make_shared<ChunkReader>(order.source, order.listing, crew.size() > 1, crew.timeout())),
        fetcher_(std::make_shared<Fetcher>(reader_, cut_into_chunks(*order.listing, total_, chunk_bytes(order)),
                                           crew.rank(), crew.size(), order.cores, activity_)),
        label_(concat("staging ", join_path(order.listing->root, order.listing->file_name))),
        meter_(crew.log(), label_, crew.rank() == 0 ? total_ : 0) {
    std::shared_ptr<ByteStream> bytes = inbox_;
    if (crew.size() == 1) bytes = fetcher_;
    builder_ = run_detached([order, bytes, activity = activity_] { return build_tree(order, *bytes, *activity); });
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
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
      if (crew_.size() > 1 && !Exchange(crew_, *fetcher_, *inbox_).run([&] { check(); })) return;
      inbox_->chunks.close();
      while (builder_.valid()) check(Seconds(0.02));
    } catch (...) {
      if (stalled_) throw;
      failure = std::current_exception();
    }
    // A source that changed explains any damage found in it.
    crew_.run_io([reader = reader_, member = crew_.rank(), members = crew_.size()](Activity& activity) {
      reader->check_unchanged(activity, member, members);
    });
    if (failure) std::rethrow_exception(failure);
  }

 private:
  [[nodiscard]] std::size_t chunk_bytes(const BuildOrder& order) const {
    if (order.options.chunk_bytes != 0) return order.options.chunk_bytes;
    constexpr std::uint64_t unit = 256U << 10U;
    // A lone reader has the kernel's read-ahead to make its requests large, and small buffers stay in the cache.
    const std::uint64_t most = crew_.size() == 1 ? 4 : 16;
    return unit * std::clamp<std::uint64_t>(total_ / unit / 16 / static_cast<unsigned>(crew_.size()), 1, most);
  }

  void check(Seconds patience = Seconds(0)) {
    if (builder_.valid() && is_ready(builder_, patience)) {
      for (const std::string& warning : builder_.get()) {
        if (crew_.rank() == 0) crew_.log().write(LogLevel::warning, concat(label_, ": it has ", warning));
      }
    }
    stalled_ = true;
    watch_.check();
    stalled_ = false;
    meter_.update(activity_->bytes());
    crew_.keep_in_touch(std::exchange(seen_, activity_->progress()) != activity_->progress());
  }

  /// The builder stops at its next file. Unless scratch itself hangs, nothing writes to the tree after this.
  void stop() {
    activity_->cancel();
    inbox_->chunks.cancel();
    if (builder_.valid()) is_ready(builder_, std::min(crew_.timeout(), Seconds(10)));
  }

  const Crew& crew_;
  std::uint64_t total_;
  std::shared_ptr<Activity> activity_ = std::make_shared<Activity>();
  std::shared_ptr<ChunkReader> reader_;
  std::shared_ptr<Fetcher> fetcher_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>(activity_);
  ActivityWatch watch_{*activity_, crew_.log(), crew_.timeout()};
  std::string label_;
  ProgressMeter meter_;
  std::future<std::vector<std::string>> builder_;
  std::uint64_t seen_ = 0;
  bool stalled_ = false;
};

}  // namespace ddpnode::detail
