#pragma once

#include <ddpnode/base/trace_file.hpp>
#include <ddpnode/comm/agreement.hpp>
#include <ddpnode/launch/launcher.hpp>

namespace ddpnode::command {

/// When destroyed, writes the spans that no Job has written, as those of `ddpnode stage --alone`. Processes that a
/// launcher started side by side know nothing of each other, so each adds its host and process id to the file's name.
class TraceWithoutJob {
 public:
  TraceWithoutJob() = default;
  TraceWithoutJob(const TraceWithoutJob&) = delete;
  TraceWithoutJob& operator=(const TraceWithoutJob&) = delete;
  ~TraceWithoutJob() {
    if (const auto failure = detail::failure_of(write)) {
      detail::write_to_stderr("ddpnode: warning: no timeline for DDPNODE_TRACE: " + detail::printable(*failure) + '\n');
    }
  }

 private:
  static void write() {
    using namespace detail;
    const auto events = Trace::instance().take();
    const auto wanted = lookup("DDPNODE_TRACE");
    if (!wanted || events.empty()) return;
    fs::path path = *wanted;
    if (const LauncherFacts start = read_launcher(current_environment());
        start.count > 1 || start.launcher == Launcher::blaunch) {
      path.replace_filename(concat(path.stem(), '-', host_name(), '-', ::getpid(), path.extension()));
    }
    const std::string track = trace_track(::getpid(), "ddpnode on " + host_name(), events, std::string::npos);
    run_watched(LogSink(), stall_timeout_or_default(std::nullopt),
                [=](Activity& activity) { write_trace_file(path, {track}, activity); });
  }
};

}  // namespace ddpnode::command
