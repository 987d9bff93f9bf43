// A keeper reads its program's stdout and stderr, and passes them on in whole lines.
#pragma once

#include <termios.h>

#include "keeper_link.hpp"
#include "output_hub.hpp"
#include "output_plan.hpp"

namespace ddpnode::detail {

/// Like make_pipe(), but programs take the end to write for a terminal. It changes no byte.
inline std::pair<File, File> make_terminal_pipe() {
  File master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), "a terminal");
  std::array<char, 64> name{};
  const bool named = master && ::grantpt(master.descriptor()) == 0 && ::unlockpt(master.descriptor()) == 0 &&
                     ::ptsname_r(master.descriptor(), name.data(), name.size()) == 0;
  File slave(named ? ::open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC) : -1, "a terminal");
  termios settings{};
  if (!slave || ::tcgetattr(slave.descriptor(), &settings) != 0) return make_pipe();  // a container may have none
  ::cfmakeraw(&settings);
  ::tcsetattr(slave.descriptor(), TCSANOW, &settings);
  return {std::move(master), std::move(slave)};
}

/// A slow reader or log file holds up the program, as it would without a keeper. Nothing is dropped.
class RankOutput : NonCopyable {
 public:
  /// Makes the folder and the files, or throws. `link`, which must outlive this, gets the problems, and `port_advice`
  /// if the program says that a port is in use.
  RankOutput(OutputPlan plan, OutputSender sender, KeeperLink& link, std::string port_advice)
      : plan_(std::move(plan)), sender_(std::move(sender)), link_(link), port_advice_(std::move(port_advice)) {
    if (!plan_.temporary_root.empty()) make_private_folder(plan_.temporary_root);
    if (!plan_.folder.empty()) make_folders(plan_.folder);
    for (std::size_t index = 0; index < streams_.size(); ++index) {
      Stream& stream = streams_.at(index);
      const fs::path& file = plan_.streams.at(index).file;
      if (!file.empty()) stream.file = File(file, O_WRONLY | O_CREAT | O_APPEND);
      // C's stdio writes line by line to a terminal only. Open MPI gives ranks one, and true times need one.
      const bool by_line = index == 0 && (!plan_.origin.empty() || ::isatty(STDOUT_FILENO) != 0);
      std::tie(stream.source, stream.program_end) = by_line ? make_terminal_pipe() : make_pipe();
    }
  }

  /// Waits until what the program has written is passed on. Its children get a second more.
  ~RankOutput() {
    ended_ = true;
    if (pump_.joinable()) pump_.join();
  }

  [[nodiscard]] ChildOptions child_options() const {
    return {.traceable = true,
            .output = streams_[0].program_end.descriptor(),
            .error = streams_[1].program_end.descriptor()};
  }

  /// Call this once the program has its ends.
  void start() {
    for (Stream& stream : streams_) stream.program_end = File();
    pump_ = std::thread([this] { pump(); });
  }

 private:
  struct Stream {
    File source;
    File program_end;
    File file;
    LineCutter cutter;
    LineJoiner file_lines;
    std::chrono::system_clock::time_point read_at;
  };

  static void make_private_folder(const fs::path& folder) {
    make_folders(folder, 0700);
    struct stat status{};
    if (::lstat(folder.c_str(), &status) != 0 || status.st_uid != ::geteuid()) fail(folder, " belongs to another user");
  }

  void pump() {
    constexpr int reads_to_empty = 64;  // more than a pipe or a terminal needs, but an end to a child that never stops
    std::optional<Clock::time_point> ended_at;
    for (int late_reads = 0; (streams_[0].source || streams_[1].source) && late_reads < reads_to_empty;) {
      if (ended_ && !ended_at) ended_at = Clock::now();
      const bool late = ended_at && since(*ended_at) > Seconds(1);
      const bool holding = streams_[0].cutter.holds_any() || streams_[1].cutter.holds_any();
      std::array<pollfd, 2> ready{
          {{streams_[0].source.descriptor(), POLLIN, 0}, {streams_[1].source.descriptor(), POLLIN, 0}}};
      const int count = uninterrupted([&] { return ::poll(ready.data(), ready.size(), holding ? 50 : 250); });
      if (late) late_reads = count > 0 ? late_reads + 1 : reads_to_empty;
      for (std::size_t index = 0; index < streams_.size(); ++index) {
        LineCutter& cutter = streams_.at(index).cutter;
        if (ready.at(index).revents == 0 && cutter.is_overdue()) pass_on(index, cutter.take_rest());
      }
      for (std::size_t index = 0; index < streams_.size(); ++index) {
        if (ready.at(index).revents == 0) continue;
        read(index);
        LineCutter& cutter = streams_.at(index).cutter;  // a bar that moves fast never lets the poll above time out
        if (cutter.is_overdue() && ::poll(&ready.at(index), 1, 0) == 0) pass_on(index, cutter.take_rest());
      }
    }
    for (std::size_t index = 0; index < streams_.size(); ++index) {
      Stream& stream = streams_.at(index);
      pass_on(index, stream.cutter.take_rest());
      if (stream.file) try_on_file(stream, [&] { stream.file.close(); });
    }
  }

  void read(std::size_t index) {
    Stream& stream = streams_.at(index);
    const auto count =
        uninterrupted([&] { return ::read(stream.source.descriptor(), buffer_.data(), buffer_.size()); });
    if (count <= 0) {
      stream.source = File();
      return pass_on(index, stream.cutter.take_rest());
    }
    stream.read_at = std::chrono::system_clock::now();
    pass_on(index, stream.cutter.add({buffer_.data(), static_cast<std::size_t>(count)}));
  }

  void pass_on(std::size_t index, std::string text) {
    if (text.empty()) return;
    if (index == 1 && !port_advice_.empty() &&
        (text.find("EADDRINUSE") != text.npos || text.find("ddress already in use") != text.npos)) {
      link_.say(LogLevel::warning, std::exchange(port_advice_, {}), "advice");
    }
    Stream& stream = streams_.at(index);
    OutputPiece piece{.stream = index, .prefix = plan_.streams.at(index).prefix, .text = std::move(text)};
    if (!plan_.origin.empty()) piece.label = concat(timestamp(stream.read_at), ' ', plan_.origin, ": ");
    if (plan_.streams.at(index).shown) sender_.send(piece);
    piece.prefix.clear();
    if (stream.file) try_on_file(stream, [&] { stream.file.write(stream.file_lines.join(0, piece)); });
  }

  /// A log that cannot be written is no reason to stop the training.
  void try_on_file(Stream& stream, const std::function<void()>& work) const {
    if (const auto failure = failure_of(work)) {
      stream.file = File();
      link_.say(LogLevel::warning, *failure + ". The file ends there");
    }
  }

  OutputPlan plan_;
  OutputSender sender_;
  KeeperLink& link_;
  std::string port_advice_;
  std::array<Stream, 2> streams_;
  std::string buffer_ = std::string(std::size_t{1} << 16U, '\0');
  std::atomic<bool> ended_{false};
  std::thread pump_;
};

}  // namespace ddpnode::detail
