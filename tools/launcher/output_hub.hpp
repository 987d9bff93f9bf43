// The ranks' output travels to `ddpnode run`, which alone writes it. Launchers would cut long lines and mix the parts,
// and srun would hold back a prompt. This has connections of its own, so a slow reader holds up no signal.
//
// A keeper sends the secret, gets one byte, and then sends each piece as the line "STREAM SIZE SIZE SIZE" and its three
// texts.
#pragma once

#include <netinet/tcp.h>

#include <ddpnode/detail/base/process.hpp>
#include <ddpnode/detail/fs/watched.hpp>

#include "lines.hpp"
#include "sockets.hpp"

namespace ddpnode::detail {

/// Holds Listener::address().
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

/// A keeper's end. Where a firewall keeps it from the hub, the output takes the launcher's way.
class OutputSender {
 public:
  explicit OutputSender(const Words& address) {
    if (address.size() != 3) return;
    connecting_ = run_detached([=] {
      File socket = connect_to(address[0], address[1]);
      const int on = 1;
      ::setsockopt(socket.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      char welcome = 0;
      const auto receive = [&] { return ::recv(socket.descriptor(), &welcome, 1, 0); };
      return send_all(socket, address[2]) && uninterrupted(receive) == 1 ? std::move(socket) : File();
    });
  }

  /// Waits while the reader is behind.
  void send(const OutputPiece& piece) {
    if (auto connecting = std::move(connecting_); connecting.valid() && is_ready(connecting, Seconds(10))) {
      socket_ = connecting.get();
    }
    if (socket_ && send_all(socket_, concat(piece.stream, ' ', piece.prefix.size(), ' ', piece.label.size(), ' ',
                                            piece.text.size(), '\n', piece.prefix, piece.label, piece.text))) {
      return;
    }
    socket_ = File();
    const std::string bytes = joiners_.at(piece.stream).join(0, piece);
    for (std::string_view rest = bytes; !rest.empty();) {  // a write for each line, which a pipe keeps together
      const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size()) + 1);
      write_all(stream_descriptors.at(piece.stream), line);
      rest.remove_prefix(line.size());
    }
  }

 private:
  std::future<File> connecting_;
  File socket_;
  std::array<LineJoiner, 2> joiners_;
};

/// Writes what the keepers send to this process's stdout and stderr, on a thread that may hang in those.
class OutputCollector {
 public:
  explicit OutputCollector(bool local) : listener_(local), address_(listener_.address()) {
    std::array<struct stat, 2> files{};
    for (std::size_t stream = 0; stream < 2; ++stream) {
      ::fstat(stream_descriptors.at(stream), &files.at(stream));
      is_file_.at(stream) = S_ISREG(files.at(stream).st_mode);
    }
    error_joiner_ = files[0].st_dev == files[1].st_dev && files[0].st_ino == files[1].st_ino ? 0 : 1;
  }

  /// Returns after end(), once the keepers have hung up or fallen silent.
  void serve() {
    for (int silences = 0; !ending_ || (std::ranges::any_of(peers_, &Peer::known) && silences < 20);) {
      std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}};
      for (const Peer& peer : peers_) watched.push_back({peer.socket.descriptor(), POLLIN, 0});
      const bool is_idle = ::poll(watched.data(), watched.size(), 100) <= 0;
      if (ending_ && is_idle) ++silences;
      for (std::size_t i = 1; i < watched.size(); ++i) {
        if (watched[i].revents == 0) continue;
        hear(peers_[i - 1]);
        if (peers_[i - 1].known) silences = 0;
      }
      std::erase_if(peers_, [](const Peer& peer) { return !peer.socket; });
      if (watched[0].revents == 0) continue;
      for (File& socket : listener_.accept_all()) peers_.push_back({std::move(socket), peer_count_++});
    }
  }

  // The rest is for other threads.

  void end() { ending_ = true; }
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool has_lost_results() const { return failed_[0]; }
  [[nodiscard]] const Activity& file_writes() const { return file_writes_; }
  [[nodiscard]] const Activity& other_writes() const { return other_writes_; }

  /// What stderr needs before a record of our own.
  std::string end_line() {
    const std::scoped_lock lock(mutex_);
    return joiners_.at(error_joiner_).end_line();
  }

 private:
  struct Peer {
    File socket;
    std::size_t number;
    bool known = false;  ///< it has shown the secret
    std::string unread{};
  };

  void hear(Peer& peer) {
    const auto bytes = receive_bytes(peer.socket, 1U << 16U);
    peer.unread += bytes.value_or("");
    if (!peer.known && peer.unread.size() >= listener_.secret().size()) {
      peer.known = std::exchange(peer.unread, {}) == listener_.secret();
      peer.known ? send_bytes(peer.socket, "+") : peer.socket.close();
    }
    std::string_view rest = peer.unread;
    while (const auto piece = peer.known ? take_piece(rest) : std::nullopt) write(peer, *piece);
    peer.unread.erase(0, peer.unread.size() - rest.size());
    if (!bytes) peer.socket = File();
  }

  static std::optional<OutputPiece> take_piece(std::string_view& bytes) {
    const auto end = bytes.find('\n');
    if (end == std::string_view::npos) return std::nullopt;
    std::vector<std::size_t> head;
    for (const std::string& word : split_words(bytes.substr(0, end))) head.push_back(std::stoul(word));
    if (bytes.size() <= end + head.at(1) + head.at(2) + head.at(3)) return std::nullopt;
    bytes.remove_prefix(end + 1);
    const auto take = [&](std::size_t size) {
      return std::string(std::exchange(bytes, bytes.substr(size)).substr(0, size));
    };
    return OutputPiece{head[0], take(head[1]), take(head[2]), take(head[3])};
  }

  void write(const Peer& peer, const OutputPiece& piece) {
    const std::size_t stream = piece.stream;
    std::unique_lock lock(mutex_);
    const std::string bytes = joiners_.at(stream == 0 ? 0 : error_joiner_).join(2 * peer.number + stream, piece);
    lock.unlock();
    Activity& activity = is_file_.at(stream) ? file_writes_ : other_writes_;
    const int error = activity.step("write", stream_names.at(stream),
                                    [&] { return write_all(stream_descriptors.at(stream), bytes) ? 0 : errno; });
    activity.advance(bytes.size());
    if (error == 0 || failed_.at(stream).exchange(true)) return;
    const SystemError failure(concat("some of the ranks' output is lost: cannot write ", stream_names.at(stream)),
                              error);
    LogSink().write(LogLevel::error, failure.what());
  }

  Listener listener_;
  std::string address_;
  std::vector<Peer> peers_;
  std::size_t peer_count_ = 0;
  std::array<bool, 2> is_file_{};
  std::size_t error_joiner_ = 1;  // 0 if both streams go to one file
  std::mutex mutex_;              // for the joiners
  std::array<LineJoiner, 2> joiners_;
  Activity file_writes_;
  Activity other_writes_;
  std::array<std::atomic<bool>, 2> failed_{};
  std::atomic<bool> ending_{false};
};

/// The end in `ddpnode run`: starts the collector, and watches it. A pipe or a terminal may be read as slowly as its
/// reader likes, but a file that takes nothing is a stall.
class OutputHub {
 public:
  OutputHub(bool local, Seconds timeout)
      : collector_(std::make_shared<OutputCollector>(local)),
        served_(run_detached([collector = collector_] { collector->serve(); })),
        clock_(timeout) {}
  OutputHub(const OutputHub&) = delete;
  OutputHub& operator=(const OutputHub&) = delete;
  ~OutputHub() { collector_->end(); }

  [[nodiscard]] const std::string& address() const { return collector_->address(); }

  /// A log whose records start a line of their own, even after a progress bar.
  [[nodiscard]] const LogSink& log() const { return log_; }

  /// Warns while a write to a file stands still. True after the time-out.
  bool has_stalled() {
    clock_.watch(collector_->file_writes());
    if (clock_.warning_is_due()) log_.write(LogLevel::warning, stall() + "; still waiting");
    return clock_.expired();
  }

  [[nodiscard]] std::string stall() const { return clock_.describe(collector_->file_writes(), log_.host()); }

  /// Waits for the rest of the output of a job that has ended. Returns its exit code, which is 1 if results were lost.
  int finish(int exit_code) {
    collector_->end();
    const SignalInbox signals;
    ActivityClock reader_clock(StandardError::exit_patience);
    bool hurried = exit_code != 0;
    while (!is_ready(served_, Seconds(0.05))) {
      for (const int number : signals.take())
        hurried = hurried || number == SIGINT || number == SIGTERM || number == SIGHUP;
      reader_clock.watch(collector_->other_writes());
      if (has_stalled() || (hurried && std::max(clock_.idle(), reader_clock.idle()) > reader_clock.timeout())) {
        log_.write(LogLevel::error, concat("the end of the ranks' output is lost: ",
                                           clock_.idle() > reader_clock.idle() ? stall() : "nobody reads it"));
        return std::max(exit_code, 1);
      }
    }
    served_.get();
    return std::max(exit_code, collector_->has_lost_results() ? 1 : 0);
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
