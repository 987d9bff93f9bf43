// Under `srun ddpnode run`, the first task starts the job and the others have nothing to do. They must stay all the
// same: where a site sets WaitTime, srun ends a step that long after its first task has exited.
#pragma once

#include <ddpnode/detail/base/thread.hpp>

#include "channel.hpp"

namespace ddpnode::detail {

/// The first task tells the step's name to whoever connects, on a port that follows from that name.
class StepAnchor {
 public:
  explicit StepAnchor(const Environment& env)
      : name_(concat(lookup(env, "SLURM_JOB_ID").value_or(""), '.', lookup(env, "SLURM_STEP_ID").value_or(""))),
        port_(29000 + static_cast<int>(text_hash(name_) % 3000)) {}

  /// In the first task. It answers until the process ends.
  void hold() const {
    File listener = make_socket(AF_INET);
    if (!listen_on(listener, INADDR_ANY, port_)) return;
    run_detached([listener = std::move(listener), name = name_] {
      while (Channel task{accept_caller(listener)}) task.send({"step", {{"name", name}}});
    });
  }

  /// In the others. Returns when the first task, on `host`, has ended or cannot be reached.
  void wait_for(const std::string& host) const {
    const SignalInbox signals;  // a warning for the ranks comes to every task of the job
    const auto start = Clock::now();
    for (bool answered = false;; std::this_thread::sleep_for(Seconds(answered ? 1 : 0.2))) {
      auto answer = run_detached([host, port = concat(port_)] { return Channel(connect_to(host, port)).await(); });
      const bool answers =
          is_ready(answer, Seconds(30)) && answer.get().value_or(LaunchMessage()).text("name") == name_;
      if (!answers && (answered || since(start) > Seconds(10))) return;
      answered = answered || answers;
    }
  }

 private:
  std::string name_;
  int port_;
};

}  // namespace ddpnode::detail
