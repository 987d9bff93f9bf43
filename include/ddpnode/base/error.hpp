#pragma once

#include <cerrno>
#include <ddpnode/base/text.hpp>
#include <exception>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace ddpnode {

/// The base of everything that ddpnode throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An error that every rank of the job throws from the same call, with the same text. The job can go on.
class CollectiveError : public Error {
 public:
  using Error::Error;

  /// What the job exits with if nobody catches this.
  [[nodiscard]] virtual int exit_code() const noexcept { return 1; }
};

/// A system call failed.
class SystemError : public Error {
 public:
  SystemError(const std::string& attempt, int code)
      : Error(attempt + ": " + std::generic_category().message(code)), code_(code) {}

  /// The value of errno.
  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  int code_;
};

namespace detail {

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

/// Throws "<parts>: <what errno means>".
template <class... Parts>
[[noreturn]] void fail_errno(const Parts&... parts) {
  const int code = errno;
  throw SystemError(concat(parts...), code);
}

inline std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::system_error& error) {  // std::thread's, if it cannot start
    const bool is_refused = error.code() == std::errc::resource_unavailable_try_again;
    return concat(error.what(), is_refused ? " (out of memory, or too many threads)" : "");
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

/// Runs `work` and returns the text of what it threw, if it threw.
template <class Work>
std::optional<std::string> failure_of(Work&& work) {
  try {
    std::forward<Work>(work)();
    return std::nullopt;
  } catch (...) {
    return message_of(std::current_exception());
  }
}

}  // namespace detail
}  // namespace ddpnode
