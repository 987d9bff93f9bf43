#pragma once

#include <ddpnode/detail/base/compiler.hpp>
#include <stdexcept>
#include <string>
#include <system_error>

namespace ddpnode {

/// The base of everything that ddpnode throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An error that every rank of the job throws from the same call, with the same text. The job can go on: see
/// docs/training.md#collectives for ranks that were in different calls.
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

/// An argument or an option is wrong, whatever the files and the other ranks are like. Python raises a ValueError.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

}  // namespace detail

}  // namespace ddpnode
