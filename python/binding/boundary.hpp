// How text, errors, objects and Ctrl-C cross between Python and C++.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <ddpnode/detail/base/thread.hpp>
#include <stop_token>

#include "records.hpp"

namespace ddpnode::detail {

namespace nb = nanobind;

/// Paths need not be UTF-8. As a message, such a byte is shown as \xff.
inline nb::str message_to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

inline nb::str path_to_python(std::string_view path) {
  return nb::steal<nb::str>(PyUnicode_DecodeFSDefaultAndSize(path.data(), static_cast<Py_ssize_t>(path.size())));
}

inline nb::list paths_to_python(const std::vector<std::string>& paths) {
  nb::list list;
  for (const std::string& path : paths) list.append(path_to_python(path));
  return list;
}

inline nb::bytes bytes_to_python(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

[[noreturn]] inline void wrong_type(std::string_view name, std::string_view expected, nb::handle value) {
  const auto type = nb::cast<std::string>(value.type().attr("__name__"));
  throw nb::type_error(concat(name, " must be ", expected, ", not ", type).c_str());
}

inline void translate_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ArgumentError& error) {
    PyErr_SetObject(PyExc_ValueError, message_to_python(error.what()).ptr());
  } catch (const Error& error) {
    const char* const name = dynamic_cast<const CollectiveError*>(&error) != nullptr ? "CollectiveError" : "Error";
    const nb::object type = nb::module_::import_("ddpnode._errors").attr(name);
    PyErr_SetObject(type.ptr(), message_to_python(error.what()).ptr());
  }
}

/// The child of a fork has none of the object's threads, and must not undo its work, so there it is never destroyed.
template <class T, class... Arguments>
std::shared_ptr<T> make_for_this_process(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [owner = ::getpid()](const T* object) {
            if (::getpid() == owner) delete object;
          }};
}

/// Lets go of the GIL while it lives. Before 3.13.8, Python unwinds a daemon thread that asks for the GIL at exit,
/// which aborts the process in a destructor or a `catch (...)`. With this, the thread sleeps instead, as in later
/// versions.
class WithoutGil : NonCopyable {
 public:
  WithoutGil() = default;
  ~WithoutGil() {
    or_sleep([&] { PyEval_RestoreThread(state_); });
  }

  /// `work` must not throw.
  void with_gil(const std::function<void()>& work) const {
    or_sleep([&] {
      PyEval_RestoreThread(state_);
      work();
    });
    PyEval_SaveThread();
  }

 private:
  static void or_sleep(const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      if (std::current_exception()) std::terminate();  // pthread_exit() unwinds without one
      while (true) ::pause();
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

/// What a call has been asked to do by Ctrl-C, or by another signal whose handler raised. Thread-safe.
struct Interruption {
  std::stop_source stop;        ///< end soon, and clean up
  std::atomic<int> signals{0};  ///< after the second, wait for nobody

  void check() const {
    if (stop.stop_requested()) fail("it was cancelled");
  }
};

/// Returns `work(const Interruption&)`, from a thread without the GIL. Meanwhile this thread runs Python's signal
/// handlers. What one raises is raised once the work has ended. `event` is a threading.Event that cancels, or None.
template <class Work>
auto interruptibly(const Work& work, nb::handle event = nb::none()) {
  if (!event.is_none() && !nb::hasattr(event, "is_set")) wrong_type("stop", "a threading.Event", event);
  Interruption interruption;
  std::optional<nb::python_error> raised;
  const auto attend = [&] {
    try {
      if (PyErr_CheckSignals() != 0) nb::raise_python_error();
      if (!event.is_none() && nb::bool_(event.attr("is_set")())) interruption.stop.request_stop();
    } catch (nb::python_error& error) {
      raised.emplace(std::move(error));
      ++interruption.signals;
      interruption.stop.request_stop();
    }
  };
  attend();
  try {
    const WithoutGil released;
    auto result = std::async(std::launch::async, [&] { return work(interruption); });
    while (!is_ready(result, Seconds(0.02))) released.with_gil(attend);
    Records::instance().flush(Seconds(0.5));
    if (!raised) return result.get();
  } catch (const Error&) {
    if (!raised) throw;
  } catch (const std::exception&) {
    if (!raised) fail(message_of(std::current_exception()));
  }
  throw std::move(*raised);
}

}  // namespace ddpnode::detail
