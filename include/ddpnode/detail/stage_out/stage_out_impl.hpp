// The bodies of stage_out.hpp.
#pragma once

#include <ddpnode/detail/base/exit_code.hpp>
#include <ddpnode/detail/cluster/launcher.hpp>
#include <ddpnode/detail/fs/grace.hpp>
#include <ddpnode/detail/stage_out/publish.hpp>
#include <ddpnode/stage_out.hpp>

namespace ddpnode {
namespace detail::out {

/// Fills in {rank} and {host}. Other braces stay as they are.
inline std::string expand_placeholders(std::string_view text, int rank, std::string_view host) {
  std::string result;
  while (!text.empty()) {
    const bool is_rank = text.starts_with("{rank}");
    const bool is_host = text.starts_with("{host}");
    result += is_rank ? concat(rank) : std::string(is_host ? host : text.substr(0, 1));
    text.remove_prefix(is_rank || is_host ? 6 : 1);
  }
  return result;
}

/// A call's arguments, checked, and free of the working directory and the environment, which may change meanwhile.
class StageOutRequest {
 public:
  StageOutRequest(const fs::path& local, const fs::path& destination, const StageOutOptions& options)
      : rank_(options.rank ? options.rank : launcher_rank(current_environment())),
        log_(LogSink(rank_), options.on_log),
        stop_(options.stop),
        settings_{.replace = options.replace,
                  .retries = options.retries,
                  .stall_timeout = stall_timeout_or_default(options.stall_timeout),
                  .sweep = rank_.value_or(0) == 0 ? Sweep::always : Sweep::if_noted_or_small,
                  .delivery = std::make_shared<Delivery>()} {
    if (local.empty() || destination.empty()) fail("cannot stage out: a path is empty");
    if (options.retries < 0) throw ArgumentError(concat("retries must be at least 0, not ", options.retries));
    if (rank_.value_or(0) < 0) throw ArgumentError(concat("rank must be at least 0, not ", *rank_));
    const std::string& text = destination.native();
    if (url_scheme(text)) {
      fail("cannot stage out to ", text, ": the destination must be a path, not a URL");
    }
    if (const std::string first = text.substr(0, text.find('/')); first.ends_with(':')) {
      fail("cannot stage out to ", text, ": ", first, " looks like a host. For a local name, write ./", text);
    }
    if (expand_placeholders(text, 0, "").find('{') != std::string::npos)
      log_.write(LogLevel::warning, concat("only {rank} and {host} expand, so other braces stay in ", text));
    if (!rank_ && rank_in_own_job >= 0) rank_ = rank_in_own_job;
    if (!rank_ && text.find("{rank}") != std::string::npos) {
      fail("cannot stage out to ", text, ": no launcher has given this process a rank, so {rank} would be the same ",
           "for every sender. Set RANK, or pass the option `rank`");
    }
    local_ = fs::absolute(local);
    destination_ = fs::absolute(expand_placeholders(text, rank_.value_or(0), log_.host()));
  }

  [[nodiscard]] const LogSink& log() const { return log_; }

  [[nodiscard]] std::string whereabouts() const {
    return concat(destination_, " is only on scratch, as ", local_, " on ", log_.host());
  }

  [[nodiscard]] fs::path run() const {
    const std::string context = concat("cannot stage out ", local_, " to ", destination_, ": ");
    try {
      const auto activity = std::make_shared<Activity>();
      const auto name = std::make_shared<fs::path>();
      Task send([activity, name, log = log(), from = local_, to = destination_, settings = settings_] {
        *name = publish(*activity, log, from, to, settings);
      });
      watch_or_cancel(log_, settings_.stall_timeout, stop_, activity, std::move(send));
      return *name;
    } catch (const SystemError& error) {
      const std::string_view text = error.what();
      throw SystemError(concat(context, text.substr(0, text.rfind(": "))), error.code());
    } catch (const Error& error) {
      fail(context, error.what());
    }
  }

 private:
  std::optional<int> rank_;
  CallLog log_;
  std::stop_token stop_;
  Settings settings_;
  fs::path local_;
  fs::path destination_;
};

}  // namespace detail::out

DDPNODE_INLINE std::filesystem::path stage_out(const std::filesystem::path& local,
                                               const std::filesystem::path& destination,
                                               const StageOutOptions& options) {
  return detail::out::StageOutRequest(local, destination, options).run();
}

DDPNODE_INLINE PendingStageOut stage_out_in_background(const std::filesystem::path& local,
                                                       const std::filesystem::path& destination,
                                                       const StageOutOptions& options) {
  using namespace detail;
  auto given = std::make_unique<out::StageOutRequest>(local, destination, options);
  std::promise<bool> success;
  const auto ended = success.get_future().share();
  const auto unsafe = [ended, text = given->whereabouts()] { return is_ready(ended) && ended.get() ? "" : text; };
  auto grace = std::make_shared<Grace>(Grace::Sender{unsafe, [ended] { ended.wait(); }});
  auto send = [given = std::move(given), success = std::move(success), grace]() mutable {
    const auto request = std::move(given);  // so that it lets go of the callback before the result is there
    const auto claim = std::move(grace);
    try {
      fs::path name = request->run();
      success.set_value(true);
      return name;
    } catch (const std::exception& error) {
      request->log().write(LogLevel::error, error.what());  // now, since wait() may come hours later or never
      success.set_value(false);
      throw;
    }
  };
  PendingStageOut pending(std::async(std::launch::async, std::move(send)), options.stop);
  Grace::accept();
  return pending;
}

DDPNODE_INLINE void PendingStageOut::finish() const noexcept {
  if (!result_.valid() || has_waited_) return;
  if (detail::failure_of([&] { static_cast<void>(result_.get()); }) && !stop_.stop_requested())
    detail::forbid_exit_code_0();
}

}  // namespace ddpnode
