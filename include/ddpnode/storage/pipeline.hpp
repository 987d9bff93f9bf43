// read -> exchange -> decode -> parse -> write, all at once. The calling thread only watches and calls MPI.
#pragma once

#include <ddpnode/base/progress.hpp>
#include <ddpnode/storage/exchange.hpp>
#include <ddpnode/storage/scratch_choice.hpp>
#include <ddpnode/storage/stage_options.hpp>
#include <ddpnode/storage/survey.hpp>
#include <ddpnode/unpack/extractor.hpp>
#include <ddpnode/unpack/manifest.hpp>
#include <memory>

namespace ddpnode::detail {

/// One tree to build. A value, since the threads that work on it may be abandoned.
struct BuildOrder {
  std::shared_ptr<const Source> source;
  std::shared_ptr<const Listing> listing;
  std::shared_ptr<const Survey> survey;
  StageOptions options;
  std::vector<int> cores;
  ScratchPlace place;
  fs::path folder;  ///< gets tree/ and manifest
};

inline void extract_listing(Extractor& extractor, const BuildOrder& order, ByteStream& bytes) {
  const Listing& listing = *order.listing;
  const auto entry_for = [](const ListedFile& file, std::string_view name, std::uint64_t size) {
    return Entry{file.kind(), name, {}, static_cast<std::uint32_t>(file.identity.mode), size};
  };
  if (order.survey->zip) return extractor.add_zip(*order.survey->zip, bytes);
  if (!listing.is_folder()) {
    return extractor.add_file(entry_for(listing.files().front(), listing.file_name, listing.bytes()), bytes);
  }
  Reader reader(bytes);
  for (const ListedFile& file : listing.files()) {
    PartStream content(reader, file.identity.size, file.path);
    extractor.add_member(entry_for(file, file.path, file.identity.size), content);
    content.drain();
  }
}

inline void build_tree(const BuildOrder& order, ByteStream& bytes, Activity& activity) {
  const Span span("staging", "unpack");
  run_on_cores(order.cores);
  const fs::path tree = order.folder / "tree";
  activity.step("mkdir", tree.native(), [&] { make_folders(tree, 0755); });
  Destination destination(tree, order.options.limits, order.place.free_bytes, order.place.memory_limited, activity);
  try {
    Extractor extractor(destination,
                        {order.options.unpack, order.options.allow_unterminated, order.options.threads, order.folder});
    extract_listing(extractor, order, bytes);
    bytes.drain();
    const TreeIndex index = extractor.finish();
    const fs::path manifest = order.folder / "manifest";
    activity.step("write", manifest.native(), [&] { write_manifest(manifest, index, extractor.skipped()); });
  } catch (const SystemError& error) {
    if (error.code() != ENOSPC && error.code() != EDQUOT) throw;
    fail(error.what(), ". Scratch is full: it had ", human_bytes(order.place.free_bytes), " free, and ",
         human_bytes(destination.bytes_out()), " of files came from the first ", human_bytes(activity.bytes()),
         " of the source's ", human_bytes(order.listing->bytes()));
  } catch (const Error& error) {
    if (order.listing->is_folder() || order.listing->files().front().path == order.listing->file_name) throw;
    fail(error.what(), " (its last part here is ", order.listing->files().back().path, ')');
  }
}

class Pipeline {
 public:
  Pipeline(const Crew& crew, const BuildOrder& order)
      : crew_(crew),
        total_(order.survey->zip ? order.survey->zip->start : order.listing->bytes()),
        reader_(std::make_shared<ChunkReader>(order.source, order.listing, crew.size() > 1, crew.timeout())),
        fetcher_(std::make_shared<Fetcher>(reader_, cut_into_chunks(*order.listing, total_, chunk_bytes(order)),
                                           crew.rank(), crew.size(), order.cores, activity_)),
        meter_(crew.log(), concat("staging ", join_path(order.listing->root, order.listing->file_name)),
               crew.rank() == 0 ? total_ : 0) {
    std::shared_ptr<ByteStream> bytes = inbox_;
    if (crew.size() == 1) bytes = fetcher_;
    builder_ = run_detached([order, bytes, activity = activity_] { build_tree(order, *bytes, *activity); });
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
    crew_.run_io([reader = reader_](Activity& activity) { reader->check_unchanged(activity); });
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
    if (builder_.valid() && is_ready(builder_, patience)) builder_.get();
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
  ProgressMeter meter_;
  std::future<void> builder_;
  std::uint64_t seen_ = 0;
  bool stalled_ = false;
};

}  // namespace ddpnode::detail
