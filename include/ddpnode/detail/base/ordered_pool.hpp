// Look-ahead: results that are made side by side, and taken in the order in which they were asked for.
#pragma once

#include <ddpnode/detail/base/queue.hpp>
#include <ddpnode/detail/base/thread.hpp>
#include <limits>
#include <vector>

namespace ddpnode::detail {

/// What a pool's destructor does about work that is running. Work that has not begun is dropped.
enum class AtEnd : std::uint8_t {
  abandon,  ///< for work that may hang, which must then own all that it touches
  join      ///< for work that refers to its caller's variables
};

/// Runs work on up to `threads` threads, which start as it arrives. The owner bounds the look-ahead, by size().
/// For one thread at a time.
template <class T>
class OrderedPool : NonCopyable {
 public:
  explicit OrderedPool(std::size_t threads, AtEnd at_end = AtEnd::abandon) : most_threads_(threads), at_end_(at_end) {}
  ~OrderedPool() {
    waiting_->cancel();
    for (std::thread& thread : threads_) at_end_ == AtEnd::join ? thread.join() : thread.detach();
  }

  /// Work that is not worth a thread runs in take(), as does all work of a pool without threads.
  void submit(std::function<T()> work, bool worth_a_thread = true) {
    const auto slot = std::make_shared<Slot>();
    slot->work = std::move(work);
    slot->runs_in_take = !worth_a_thread || most_threads_ == 0;
    if (!slot->runs_in_take) hand_to_threads(Task([slot] { slot->run(); }));
    slots_.push_back(slot);
  }

  /// How many results have been asked for and not yet taken.
  [[nodiscard]] std::size_t size() const { return slots_.size(); }
  [[nodiscard]] bool empty() const { return slots_.empty(); }

  /// Whether take() has no other thread to wait for, after waiting up to `timeout`. False if the pool is empty.
  [[nodiscard]] bool ready(Seconds timeout = Seconds(0)) const {
    return !empty() && (slots_.front()->runs_in_take || slots_.front()->done.wait_for(timeout));
  }

  /// Waits for the oldest work, and returns or throws what that did. The pool must not be empty.
  T take() {
    const std::shared_ptr<Slot> slot = std::move(slots_.front());
    slots_.pop_front();
    if (slot->runs_in_take) return slot->work();
    slot->done.wait();
    return std::move(*slot->result);
  }

 private:
  /// Shared by the pool and one thread, which has it to itself until it is done.
  struct Slot {
    std::function<T()> work;
    bool runs_in_take = false;
    std::optional<T> result;
    Completion done;

    /// The work lets go of its buffers before its result is there, so that the owner can reuse them.
    void run() {
      done.after([&] { result.emplace(std::exchange(work, nullptr)()); });
    }
  };

  void hand_to_threads(Task task) {
    if (threads_.size() < most_threads_) {
      threads_.emplace_back(Task([waiting = waiting_] {
        while (const auto next = waiting->pop()) (*next)();
      }));
    }
    waiting_->push(std::move(task));
  }

  std::size_t most_threads_;
  AtEnd at_end_;
  std::deque<std::shared_ptr<Slot>> slots_;
  std::shared_ptr<Queue<Task>> waiting_ = std::make_shared<Queue<Task>>(std::numeric_limits<std::size_t>::max());
  std::vector<std::thread> threads_;
};

}  // namespace ddpnode::detail
