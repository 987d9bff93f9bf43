// The ranks' output travels to `ddpnode run`, which alone writes it. Launchers would cut long lines and mix the parts,
// and srun would hold back a prompt. This has connections of its own, so a slow reader holds up no signal.
//
// A keeper's `hello` is answered by `welcome`. It then sends each OutputPiece as `output stream prefix label`, with the
// text as its body.
#pragma once

#include <ddpnode/detail/fs/watched.hpp>

#include "channel.hpp"
#include "lines.hpp"

namespace ddpnode::detail {

/// Holds KeeperPort::address().
inline constexpr const char* output_hub_variable = "DDPNODE_RUN_OUTPUT";

inline constexpr std::array<int, 2> stream_descriptors{STDOUT_FILENO, STDERR_FILENO};
inline constexpr std::array<const char*, 2> stream_names{"standard output", "standard error"};

/// Also for a descriptor that another process has made non-blocking, as ssh does. False, with errno, if it fails.
inline bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = uninterrupted([&] { return ::write(descriptor, bytes.data(), bytes.size()); });
    if (count < 0 && errno != EAGAIN) return false;
    pollfd room{descriptor, POLLOUT, 0};
    count < 0 ? static_cast<void>(::poll(&room, 1, -1)) : bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

/// A keeper's end. Where a firewall blocks the connection, it writes to its own stdout and stderr, which the
/// launcher forwards.
class OutputSender {
 public:
  OutputSender(const std::string& address, int rank)
      : connecting_(run_detached([=] {
          Channel channel = call_port(address, rank);
          return channel.await() ? std::move(channel) : Channel();
        })) {}

  /// Waits while the reader is behind.
  void send(const OutputPiece& piece) {
    if (auto connecting = std::move(connecting_); connecting.valid() && is_ready(connecting, Seconds(10))) {
      channel_ = connecting.get();
    }
    const LaunchMessage message{
        "output", {{"stream", piece.stream}, {"prefix", piece.prefix}, {"label", piece.label}}, piece.text};
    if (channel_ && channel_.send(message, /*flags=*/0)) return;
    channel_ = Channel();
    const std::string bytes = joiners_.at(piece.stream).join(0, piece);
    for (std::string_view rest = bytes; !rest.empty();) {  // a write for each line, which a pipe keeps together
      const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size()) + 1);
      write_all(stream_descriptors.at(piece.stream), line);
      rest.remove_prefix(line.size());
    }
  }

 private:
  std::future<Channel> connecting_;
  Channel channel_;
  std::array<LineJoiner, 2> joiners_;
};

/// Writes what the keepers send to this process's stdout and stderr. Its thread may hang in those, so it is never
/// joined, and shares in the ownership of this object.
class OutputCollector {
 public:
  explicit OutputCollector(bool local) : port_(local) {
    std::array<struct stat, 2> files{};
    for (std::size_t stream = 0; stream < 2; ++stream) {
      ::fstat(stream_descriptors.at(stream), &files.at(stream));
      is_file_.at(stream) = S_ISREG(files.at(stream).st_mode);
    }
    error_joiner_ = files[0].st_dev == files[1].st_dev && files[0].st_ino == files[1].st_ino ? 0 : 1;
  }

  /// Returns after `is_ending` is set, once the keepers have hung up or fallen silent.
  void serve() {
    StallClock silence(Seconds(2));
    for (std::uint64_t news = 0; !is_ending || (port_.has_keepers() && !silence.expired()); silence.observe(news)) {
      if (port_.receive(100, std::bind_front(&OutputCollector::handle, this)) || !is_ending) ++news;
    }
  }

  // The rest is for other threads too.

  std::atomic<bool> is_ending{false};
  std::array<std::atomic<bool>, 2> has_failed{};  ///< by stream
  Activity file_writes;
  Activity other_writes;

  [[nodiscard]] const std::string& address() const { return port_.address(); }

  /// What stderr needs before a record of our own.
  std::string end_line() {
    const std::scoped_lock lock(mutex_);
    return joiners_.at(error_joiner_).end_line();
  }

 private:
  void handle(KeeperPort::Caller& keeper, LaunchMessage message) {
    if (message.kind == "hello") keeper.channel.send({"welcome"});
    if (message.kind != "output") return;
    const auto stream = message.number<std::size_t>("stream");
    const OutputPiece piece{stream, message.text("prefix"), message.text("label"), std::move(message.body)};
    const std::size_t source = 2 * static_cast<std::size_t>(*keeper.rank) + stream;
    std::unique_lock lock(mutex_);
    const std::string bytes = joiners_.at(stream == 0 ? 0 : error_joiner_).join(source, piece);
    lock.unlock();
    Activity& activity = is_file_.at(stream) ? file_writes : other_writes;
    const int error = activity.step("write", stream_names.at(stream),
                                    [&] { return write_all(stream_descriptors.at(stream), bytes) ? 0 : errno; });
    activity.advance(bytes.size());
    if (error == 0 || has_failed.at(stream).exchange(true)) return;
    const SystemError failure(concat("some of the ranks' output is lost: cannot write ", stream_names.at(stream)),
                              error);
    LogSink().write(LogLevel::error, failure.what());
  }

  KeeperPort port_;
  std::array<bool, 2> is_file_{};
  std::size_t error_joiner_ = 1;  // 0 if both streams go to one file
  std::mutex mutex_;              // for the joiners
  std::array<LineJoiner, 2> joiners_;
};

/// The end in `ddpnode run`: starts the collector, and watches it. A pipe or a terminal may be read as slowly as its
/// reader likes, but a file that takes nothing is a stall.
class OutputHub : NonCopyable {
 public:
  OutputHub(bool local, Seconds timeout)
      : collector_(std::make_shared<OutputCollector>(local)),
        served_(run_detached([collector = collector_] { collector->serve(); })),
        clock_(timeout) {}
  ~OutputHub() { collector_->is_ending = true; }

  [[nodiscard]] const std::string& address() const { return collector_->address(); }

  /// A log whose records start a line of their own, even after a progress bar.
  [[nodiscard]] const LogSink& log() const { return log_; }

  /// Warns while a write to a file stands still. True after the time-out.
  bool has_stalled() {
    clock_.watch(collector_->file_writes);
    if (clock_.warning_is_due()) log_.write(LogLevel::warning, stall() + "; still waiting");
    return clock_.expired();
  }

  [[nodiscard]] std::string stall() const { return clock_.describe(collector_->file_writes, log_.host()); }

  /// Waits for the rest of the output of a job that has ended. Returns its exit code, which is 1 if results were lost.
  int finish(int exit_code) {
    collector_->is_ending = true;
    const SignalInbox signals;
    ActivityClock reader_clock(StandardError::exit_timeout);
    bool hurried = exit_code != 0;
    while (!is_ready(served_, Seconds(0.05))) {
      for (const int number : signals.take())
        hurried = hurried || number == SIGINT || number == SIGTERM || number == SIGHUP;
      reader_clock.watch(collector_->other_writes);
      if (has_stalled() || (hurried && std::max(clock_.idle(), reader_clock.idle()) > reader_clock.timeout())) {
        log_.write(LogLevel::error, concat("the end of the ranks' output is lost: ",
                                           clock_.idle() > reader_clock.idle() ? stall() : "nobody reads it"));
        return std::max(exit_code, 1);
      }
    }
    served_.get();
    return std::max(exit_code, collector_->has_failed[0] ? 1 : 0);
  }

 private:
  std::shared_ptr<OutputCollector> collector_;
  std::future<void> served_;
  ActivityClock clock_;
  CallLog log_{LogSink(), [this, plain = LogSink()](LogLevel level, std::string_view message) {
                 if (const std::string end = collector_->end_line(); !end.empty()) write_to_stderr(end);
                 plain.write(level, message);
               }};
};

}  // namespace ddpnode::detail
