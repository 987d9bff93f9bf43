// Throwing errors, and turning what was thrown into text.
#pragma once

#include <cerrno>
#include <ddpnode/detail/base/non_copyable.hpp>
#include <ddpnode/detail/base/text.hpp>
#include <ddpnode/error.hpp>
#include <exception>
#include <new>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

namespace ddpnode::detail {

/// Throws a SystemError if there is a `code`, else an Error.
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(std::initializer_list<TextPart> parts,
                                                               std::optional<int> code = std::nullopt) {
  if (code) throw SystemError(TextPart::join(parts), *code);
  throw Error(TextPart::join(parts));
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw_error({TextPart(parts)...});
}

/// Throws "<parts>: <what errno means>".
template <class... Parts>
[[noreturn]] void fail_errno(const Parts&... parts) {
  throw_error({TextPart(parts)...}, errno);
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

}  // namespace ddpnode::detail
