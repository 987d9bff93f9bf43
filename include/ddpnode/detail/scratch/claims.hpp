// Who uses a tree or a link, where a kernel lock cannot tell: after `ddpnode stage` has exited and the job script goes
// on, or on a file system that several hosts share. Each user leaves a small file in one folder.
//
// A scheduler job's file has the job's name and stays behind. A process's file is "process-<token>", and its owner
// removes it. A claim counts until its owner is known to have ended.
#pragma once

#include <ddpnode/detail/base/process_identity.hpp>
#include <ddpnode/detail/cluster/scheduler_jobs.hpp>
#include <ddpnode/detail/fs/file_steps.hpp>
#include <ddpnode/detail/scratch/probe.hpp>
#include <optional>
#include <string>

namespace ddpnode::detail {

/// The caller's own claims, which find_user() ignores.
struct OwnClaims {
  std::string scheduler_job{};
  std::string token{};  ///< if there is one, this process's other claims are its own too
};

/// A value. Any call may hang on a network file system, so make it through run_watched().
class Claims {
 public:
  explicit Claims(fs::path folder) : folder_(std::move(folder)) {}

  /// For as long as the scheduler's job of this process runs. Outside a job it does nothing.
  void add_scheduler_job(Activity& activity) const {
    const std::string job = own_scheduler_job();
    if (job.empty() || !add(job, activity)) return;
    // Each job looks at a few of the others, which keeps the folder small at a cost that does not grow with it.
    const Words others = watched::list_if_exists(activity, folder_);
    for (std::size_t look = 0; look < std::min<std::size_t>(others.size(), 4); ++look) {
      const fs::path file = folder_ / others[(text_hash(job) + look) % others.size()];
      activity.step("stat", file.native(), [&] {
        if (age_of(file) > std::chrono::days(90)) ::unlink(file.c_str());
      });
    }
  }

  /// Until withdraw(). The ranks of one Job pass the same token, so that a shared folder gets one file.
  void add_process(const std::string& token, Activity& activity) const { add(name_for(token), activity); }
  void withdraw(const std::string& token, Activity& activity) const { remove(name_for(token), activity); }

  /// Names somebody who may still be using it. Removes the claims that are known to have ended.
  [[nodiscard]] std::optional<std::string> find_user(const OwnClaims& own, Activity& activity) const {
    Words names = watched::list_if_exists(activity, folder_);
    std::erase(names, own.scheduler_job);
    std::erase(names, name_for(own.token));
    const std::set<std::string> jobs_here = jobs_with_processes(names);
    if (!jobs_here.empty()) return "the job " + *jobs_here.begin();

    for (const std::string& name : names) {
      const std::optional<Owner> owner = owner_of(name, activity);
      const bool is_process = name.starts_with(process_prefix);
      if (!owner || (is_process && is_own_process(*owner, own))) continue;
      const JobState state = is_process ? state_of_process(*owner) : state_of_job(name, *owner, activity);
      activity.advance();
      std::string who =
          is_process ? concat("process ", owner->process.pid, " on ", owner->host) : concat("the job ", name);
      if (state == JobState::running) return who;
      if (state != JobState::ended) return concat(who, " (if that has ended, remove ", folder_ / name, ')');
      failure_of([&] { remove(name, activity); });  // another user's may have to stay
    }
    return std::nullopt;
  }

 private:
  static constexpr std::string_view process_prefix = "process-";

  /// What a claim's file says: "<machine> <pid> <host> <job>". One that is empty says nothing.
  struct Owner {
    bool is_this_user = false;
    ProcessIdentity process{};
    std::string host{};
    std::string job{};
  };

  static std::string name_for(const std::string& token) { return concat(process_prefix, token); }

  static bool is_here(const Owner& owner) { return owner.process.machine == ProcessIdentity::own().machine; }

  /// A process of this job on another host counts too: its step may have crashed, and this host could not tell.
  static bool is_own_process(const Owner& owner, const OwnClaims& own) {
    if (own.token.empty()) return false;
    return is_here(owner) ? owner.process.pid == ::getpid() : !owner.job.empty() && owner.job == own.scheduler_job;
  }

  static JobState state_of_process(const Owner& owner) {
    if (!is_here(owner)) return ask_scheduler(owner.job);
    return owner.process.is_known_dead() ? JobState::ended : JobState::running;
  }

  /// For a job without a process here. It may still run: between two steps, it has none on most of its nodes.
  [[nodiscard]] JobState state_of_job(const std::string& job, const Owner& owner, Activity& activity) const {
    const JobState state = ask_scheduler(job);
    if (state != JobState::no_scheduler) return state;
    return owner.is_this_user && (is_here(owner) || is_node_local(activity)) ? JobState::ended : JobState::unclear;
  }

  [[nodiscard]] bool is_node_local(Activity& activity) const {
    struct statfs info{};
    return activity.step("statfs", folder_.native(), [&] { return ::statfs(folder_.c_str(), &info) == 0; }) &&
           file_system_type(static_cast<std::uint32_t>(info.f_type)).medium != Medium::network;
  }

  /// False if it is there already.
  bool add(const std::string& name, Activity& activity) const {
    const fs::path path = folder_ / name;
    const ProcessIdentity own = ProcessIdentity::own();
    return activity.step("write", path.native(), [&] {
      try {
        if (::mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST) fail_errno("cannot create the folder ", folder_);
        File file(path, O_WRONLY | O_CREAT | O_EXCL);
        file.write(concat(own.machine, ' ', own.pid, ' ', host_name(), ' ', own_scheduler_job(), '\n'));
        file.close();
        return true;
      } catch (const SystemError& error) {
        if (error.code() != EEXIST) throw;
        return false;
      }
    });
  }

  void remove(const std::string& name, Activity& activity) const {
    activity.step("unlink", (folder_ / name).native(), [&] { remove_file(folder_ / name); });
  }

  /// Nothing if the claim has been withdrawn meanwhile.
  [[nodiscard]] std::optional<Owner> owner_of(const std::string& name, Activity& activity) const {
    const fs::path path = folder_ / name;
    const auto status = watched::symlink_status(activity, path);
    if (!status) return std::nullopt;
    Words words = split_words(activity.step("read", path.native(), [&] { return read_if_possible(path); }));
    words.resize(4);
    return Owner{
        status->st_uid == ::geteuid(), {words[0], parse_number<pid_t>(words[1]).value_or(0)}, words[2], words[3]};
  }

  fs::path folder_;
};

}  // namespace ddpnode::detail
