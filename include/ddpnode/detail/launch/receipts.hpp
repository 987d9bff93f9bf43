// Each rank's own report of its success. A launcher's exit code cannot say so: Open MPI's mpiexec exits with 0
// when it loses a node. A receipt is a line in a rank's stderr, so it arrives wherever the launcher itself works.
#pragma once

#include <ddpnode/detail/base/process.hpp>
#include <ddpnode/detail/report/standard_error.hpp>
#include <set>

namespace ddpnode::detail {

/// The rank's number and a line end follow.
inline constexpr std::string_view receipt_start = "\036ddpnode: success of rank ";

/// Moves the receipts in `unread` to `ranks`, and returns the rest of its text. What may become a receipt stays.
inline std::string take_receipts(std::string& unread, std::set<std::int64_t>& ranks) {
  std::string text;
  std::string_view rest = unread;
  while (!rest.empty()) {
    const std::size_t end = rest.find_first_not_of("0123456789", receipt_start.size());
    if (!receipt_start.starts_with(rest.substr(0, receipt_start.size())) || (end != rest.npos && rest[end] != '\n')) {
      const std::string_view plain = rest.substr(0, rest.find(receipt_start.front(), 1));
      text += plain;
      rest.remove_prefix(plain.size());
    } else if (end == rest.npos) {
      break;
    } else {
      ranks.insert(parse_number<std::int64_t>(rest.substr(0, end).substr(receipt_start.size())).value_or(-1));
      rest.remove_prefix(end + 1);
    }
  }
  unread.erase(0, unread.size() - rest.size());
  return text;
}

/// Stands between a launcher's stderr and ours.
class ReceiptReader : NonCopyable {
 public:
  ReceiptReader() = default;
  ~ReceiptReader() { finish(); }

  /// To be the launcher's stderr.
  [[nodiscard]] int descriptor() const { return pipe_.second.descriptor(); }

  /// Once the launcher has ended: the ranks whose receipts came.
  std::set<std::int64_t> finish() {
    ending_ = true;
    if (thread_.joinable()) {
      static_cast<void>(!::write(wake_.second.descriptor(), "", 1));
      thread_.join();
    }
    return ranks_;
  }

 private:
  /// The pipe's end cannot be waited for, since what the launcher leaves behind, such as ssh's master, may hold it.
  void serve() {
    std::string unread;
    std::string buffer(std::size_t{1} << 20U, '\0');  // the most that a pipe holds, so the last read empties it
    std::array<pollfd, 2> ready{{{pipe_.first.descriptor(), POLLIN, 0}, {wake_.first.descriptor(), POLLIN, 0}}};
    for (bool is_last = false; !is_last;) {
      is_last = ending_;
      uninterrupted([&] { return ::poll(ready.data(), ready.size(), is_last ? 0 : -1); });
      const auto count = ready[0].revents == 0 ? 0 : ::read(ready[0].fd, buffer.data(), buffer.size());
      unread.append(buffer, 0, count > 0 ? static_cast<std::size_t>(count) : 0);
      std::string text = take_receipts(unread, ranks_);
      if (is_last) text += unread;
      if (!text.empty()) write_to_stderr(std::move(text));
    }
  }

  std::pair<File, File> pipe_ = make_pipe();
  std::pair<File, File> wake_ = make_pipe();
  std::set<std::int64_t> ranks_;  // the thread's, until it is joined
  std::atomic<bool> ending_{false};
  std::thread thread_{[this] { serve(); }};
};

}  // namespace ddpnode::detail
