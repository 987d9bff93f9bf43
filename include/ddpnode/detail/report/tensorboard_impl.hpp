// The bodies of tensorboard.hpp.
#pragma once

#include <ddpnode/detail/mpi/context.hpp>
#include <ddpnode/detail/report/event_records.hpp>
#include <ddpnode/detail/report/line_file.hpp>
#include <ddpnode/tensorboard.hpp>
#include <nlohmann/json.hpp>

namespace ddpnode {

struct TensorBoard::State : detail::NonCopyable {
  /// TensorBoard reads a folder's files in the order of their names, so the time comes first.
  State(const std::filesystem::path& directory, detail::LogSink sink)
      : file(directory / detail::concat("events.out.tfevents.", detail::fixed(now(), 6), '.', detail::random_token())),
        log(std::move(sink)) {
    file.append(detail::events::file_version(now()));
  }
  ~State() { finish(); }

  static double now() { return Seconds(detail::since_epoch()).count(); }

  void finish() {
    if (std::exchange(finished, true)) return;
    if (const auto problem = file.finish(Seconds(5))) log.write(LogLevel::warning, *problem);
  }

  detail::LineFile file;
  detail::LogSink log;
  bool finished = false;
};

DDPNODE_INLINE TensorBoard::TensorBoard(const Job& job, const std::filesystem::path& directory) {
  if (directory.empty() || !job.topology().is_global_master()) return;
  state_ = std::make_shared<State>(directory, job.context().log);
  job.context().at_end.emplace_back([weak = std::weak_ptr(state_)] {  // an uncaught exception runs no destructor
    if (const auto state = weak.lock()) state->finish();
  });
}

DDPNODE_INLINE void TensorBoard::resume_at(std::int64_t step) const {
  if (state_) state_->file.append(detail::events::session_start(State::now(), step + 1));
}

DDPNODE_INLINE void TensorBoard::add(std::int64_t step, const std::map<std::string, double>& scalars) const {
  if (!state_) return;
  // One name that is not UTF-8 would make TensorBoard refuse the file.
  std::map<std::string, double> valid;
  for (const auto& [name, value] : scalars) {
    const std::string quoted = nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    valid[nlohmann::json::parse(quoted).get<std::string>()] = value;
  }
  state_->file.append(detail::events::scalars(State::now(), step, valid));
}

}  // namespace ddpnode
