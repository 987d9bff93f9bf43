// Makes the checked copy of a file or folder, under its temporary name.
#pragma once

#include <atomic>
#include <ddpnode/detail/base/thread_pool.hpp>
#include <ddpnode/detail/fs/leftovers.hpp>
#include <ddpnode/detail/stage_out/delivery.hpp>
#include <ddpnode/detail/stage_out/file_copy.hpp>
#include <ddpnode/detail/stage_out/retry.hpp>
#include <vector>

namespace ddpnode::detail::out {

struct Settings {
  bool replace = false;  ///< whether a folder may take the place of one that exists
  int retries = usual_retries;
  Seconds stall_timeout = usual_stall_timeout;  ///< the watcher's; calls are sized to stay well below it
  Sweep sweep = Sweep::always;
  /// The original only stands in for a write to the destination, so the result gets the permissions of such a write.
  bool is_save = false;
  std::shared_ptr<Delivery> delivery{};  ///< a saved file needs one; none where no name is used twice
};

/// How the mode that a copy is made with follows from its original's.
struct ModeRule {
  bool is_open = false;  ///< ask for all rights, and let a default ACL choose
  mode_t at_most = 0777;

  [[nodiscard]] mode_t of(const InventoryItem& item) const {
    return (is_open ? (S_ISDIR(item.mode) ? 0777 : 0666) : item.mode) & at_most;
  }
};

class TreeCopy {
 public:
  /// Messages name files as they will be called under `destination`.
  TreeCopy(Activity& activity, const LogSink& log, const Settings& settings, fs::path original, fs::path part,
           fs::path destination, ModeRule modes)
      : activity_(activity),
        log_(log),
        settings_(settings),
        original_(std::move(original)),
        part_(std::move(part)),
        destination_(std::move(destination)),
        modes_(modes) {}

  /// False if the read-back is left to the caller, as the delivery is urgent.
  bool run(const std::vector<InventoryItem>& items) {
    std::vector<const InventoryItem*> files;
    for (const InventoryItem& item : items) {
      if (S_ISREG(item.mode)) {
        files.push_back(&item);
      } else {
        retrying([&] { create(item); });
      }
    }
    copy_files(files);
    for (const InventoryItem& item : items) {
      if (S_ISDIR(item.mode)) retrying([&] { watched::sync_folder(activity_, item.under(part_)); });
    }
    return is_checked_;
  }

 private:
  static constexpr std::size_t threads = 4;  // small files cost round trips, which these overlap

  void retrying(const std::function<void()>& work) {
    with_retries(activity_, log_, settings_.retries, work,
                 [&](const Error& error) { return !failed_ && !needs_fresh_start(error); });
    touch_copy();
  }

  void create(const InventoryItem& item) {
    const fs::path path = item.under(part_);
    const fs::path shown = item.under(destination_);
    activity_.step(S_ISDIR(item.mode) ? "mkdir" : "symlink", shown.native(), [&] {
      const int result = S_ISDIR(item.mode) ? ::mkdir(path.c_str(), modes_.of(item) | S_IRWXU)
                                            : ::symlink(item.link.c_str(), path.c_str());
      if (result != 0 && errno != EEXIST) fail_errno("cannot create ", shown);  // EEXIST: a failed try took effect
    });
  }

  void copy_files(const std::vector<const InventoryItem*>& files) {
    std::atomic<std::size_t> next{0};
    std::exception_ptr failure;
    const auto work = [&](std::size_t /*thread*/) {
      try {
        FileCopier copier(activity_, settings_.stall_timeout, [&] {
          if (failed_) fail("another file has failed");
          touch_copy();
        });
        for (std::size_t i = next++; i < files.size() && !failed_; i = next++) copy_file(copier, *files[i]);
      } catch (...) {
        if (!failed_.exchange(true)) failure = std::current_exception();
      }
    };
    parallel_for(std::min(threads, files.size()), threads, work);
    if (failure) std::rethrow_exception(failure);
  }

  /// After a failed write or fsync nothing in the file can be trusted, so each try makes a new one.
  void copy_file(FileCopier& copier, const InventoryItem& item) {
    bool tried = false;
    retrying([&] {
      if (std::exchange(tried, true)) watched::remove_all(activity_, item.under(part_));
      const fs::path from = item.under(original_), to = item.under(part_), shown = item.under(destination_);
      copier.copy(item, from, to, shown, modes_.of(item));
      std::uint64_t done = 0;
      const auto is_urgent = [&] { return settings_.delivery && settings_.delivery->is_urgent; };
      if (!copier.check(item, from, to, shown, done, is_urgent)) is_checked_ = false;
    });
  }

  /// Keeps other senders from taking the copy for abandoned.
  void touch_copy() {
    if (since(touched_.load()) < Leftovers::touch_interval) return;
    touched_ = Clock::now();
    activity_.step("utimensat", destination_.native(), [&] { ::utimensat(AT_FDCWD, part_.c_str(), nullptr, 0); });
  }

  Activity& activity_;
  const LogSink& log_;
  Settings settings_;
  fs::path original_;
  fs::path part_;
  fs::path destination_;
  ModeRule modes_;
  std::atomic<bool> is_checked_{true};
  std::atomic<bool> failed_{false};
  std::atomic<Clock::time_point> touched_{Clock::now()};
};

}  // namespace ddpnode::detail::out
