// Puts this Slurm or LSF job back into the queue, and finds what it lacks for that, or to outlive a node.
#pragma once

#include <ddpnode/detail/cluster/scheduler_jobs.hpp>
#include <ddpnode/detail/launch/prepare.hpp>

namespace ddpnode::detail {

inline std::string describe_slurm_job(const Environment& env) {
  return output_of({"scontrol", "--oneliner", "show", "job", env.at("SLURM_JOB_ID")}, env, query_timeout);
}

/// The value of the first `name=` in what scontrol has printed.
inline std::string slurm_field(const std::string& description, const std::string& name) {
  for (const std::string& word : split_words(description)) {
    if (word.starts_with(name + '=')) return word.substr(name.size() + 1);
  }
  return "";
}

/// Slurm would also requeue a job that its user has cancelled, so it is asked first.
inline void requeue_job(const Environment& env, const LogSink& log) {
  Words command;
  if (lookup(env, "SLURM_JOB_ID")) {
    const std::string job = describe_slurm_job(env);
    const std::string state = slurm_field(job, "JobState");
    if (state != "RUNNING" && slurm_field(job, "Reason") != "TimeLimit") {
      return log.write(LogLevel::warning, concat("the job is not requeued: ", state.empty() ? job : "it is " + state));
    }
    command = {"scontrol", "requeue", slurm_parts(env).front().at("SLURM_JOB_ID")};
  } else {
    const std::int64_t index = lookup_number(env, "LSB_JOBINDEX").value_or(0);
    command = {"brequeue", concat(env.at("LSB_JOBID"), index > 0 ? concat('[', index, ']') : "")};
  }
  log.write(LogLevel::info, "requeueing the job: " + shell_line(command));
  StandardError::instance().flush(Seconds(2));  // the scheduler may kill this process at once
  const Words answer = split_words(output_of(command, env, query_timeout));
  if (!answer.empty()) log.write(LogLevel::warning, concat(command[0], " says: ", join_words(answer)));
}

/// Throws unless this job can be requeued.
inline void check_requeue(const Environment& env) {
  if (!lookup(env, "SLURM_JOB_ID")) {
    if (!lookup(env, "LSB_JOBID")) fail("--requeue needs a Slurm or LSF job, and this is none");
    return;
  }
  const std::string job = describe_slurm_job(env);
  if (slurm_field(job, "BatchFlag") == "0") fail("--requeue needs a job from sbatch, and this one is interactive");
  if (slurm_field(job, "Requeue") == "0") fail("Slurm may not requeue this job: add #SBATCH --requeue to its script");
}

/// Whether a script for sbatch has the option --no-kill. Slurm does not show the options of the command line.
inline bool asks_for_no_kill(const std::string& script) {
  return std::ranges::any_of(split_words(script, "\n"), [](const std::string& line) {
    return line.starts_with("#SBATCH") && std::ranges::any_of(split_words(line), [](const std::string& word) {
             return word == "-k" || word == "--no-kill";
           });
  });
}

/// Why the scheduler will end this job when it loses a node, if it seems that it will.
inline std::optional<std::string> why_node_loss_is_fatal(Scheduler scheduler, const Environment& env) {
  if (scheduler == Scheduler::lsf && lookup(env, "LSB_DJOB_COMMFAIL_ACTION") != "KILL_TASKS")
    return "LSF ends this job when it loses a host: submit it with -env \"all,LSB_DJOB_COMMFAIL_ACTION=KILL_TASKS\"";
  if (scheduler != Scheduler::slurm || has_any(env, "SBATCH_NO_KILL SALLOC_NO_KILL SLURM_NO_KILL")) return std::nullopt;
  if (asks_for_no_kill(
          output_of({"scontrol", "write", "batch_script", env.at("SLURM_JOB_ID"), "-"}, env, query_timeout)))
    return std::nullopt;
  return "Slurm ends this job some minutes after it loses a node, unless it was submitted with --no-kill: add "
         "#SBATCH --no-kill to its script";
}

}  // namespace ddpnode::detail
