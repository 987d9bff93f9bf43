// Python's arguments as C++ values. A wrong type raises TypeError, and a value that the C++ type cannot hold raises
// ValueError. The library checks all else, and throws ArgumentError. Use these with the GIL.
#pragma once

#include <concepts>
#include <ddpnode/detail/base/words.hpp>
#include <limits>

#include "boundary.hpp"

namespace ddpnode::detail {

/// `type` is such as "Real", of the module "numbers".
inline bool is_instance(nb::handle value, const char* module, const char* type) {
  return PyObject_IsInstance(value.ptr(), nb::module_::import_(module).attr(type).ptr()) == 1;
}

inline bool is_path(nb::handle value) {
  return nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value) || is_instance(value, "os", "PathLike");
}

/// A path, a name or a pattern. None of them need be UTF-8. To C++ an empty one would mean the default.
inline void read_argument(std::string_view name, nb::handle value, std::string& text) {
  if (!is_path(value)) wrong_type(name, "a path", value);
  text = view_of(nb::borrow<nb::bytes>(nb::module_::import_("os").attr("fsencode")(value)));
  if (!text.empty() && text.find('\0') == std::string::npos) return;
  throw ArgumentError(concat(name, " must be a path, but it ", text.empty() ? "is empty" : "has a NUL in it"));
}

inline void read_argument(std::string_view name, nb::handle value, fs::path& path) {
  std::string text;
  read_argument(name, value, text);
  path = text;
}

/// One, or any number.
inline void read_argument(std::string_view name, nb::handle value, Words& texts) {
  const bool is_several = !is_path(value) && is_instance(value, "collections.abc", "Iterable");
  if (!is_several) return read_argument(name, value, texts.emplace_back());
  for (const nb::handle one : value) read_argument(name, one, texts.emplace_back());
}

inline void read_argument(std::string_view name, nb::handle value, bool& flag) {
  if (!nb::isinstance<nb::bool_>(value)) wrong_type(name, "True or False", value);
  flag = value.ptr() == Py_True;
}

template <std::integral Whole>
void read_argument(std::string_view name, nb::handle value, Whole& number,
                   Whole least = std::numeric_limits<Whole>::min()) {
  if (nb::isinstance<nb::bool_>(value) || PyIndex_Check(value.ptr()) == 0) wrong_type(name, "a whole number", value);
  const nb::object given = nb::module_::import_("operator").attr("index")(value);
  if (nb::try_cast(given, number) && number >= least) return;
  const auto bound =
      given < nb::int_(least) ? concat("least ", least) : concat("most ", std::numeric_limits<Whole>::max());
  throw ArgumentError(concat(name, " must be at ", bound, ", not ", nb::str(given).c_str()));
}

inline void read_argument(std::string_view name, nb::handle value, Seconds& time) {
  const bool is_number = !nb::isinstance<nb::bool_>(value) && is_instance(value, "numbers", "Real");
  if (!is_number && !is_instance(value, "datetime", "timedelta"))
    wrong_type(name, "a number of seconds or a timedelta", value);
  time = Seconds(nb::cast<double>(value.attr(is_number ? "__float__" : "total_seconds")()));
}

template <class T>
void read_argument(std::string_view name, nb::handle value, std::optional<T>& option) {
  if (!value.is_none()) read_argument(name, value, option.emplace());
}

/// `more` goes to read_argument().
template <class T, class... More>
T argument(std::string_view name, nb::handle value, More... more) {
  T result{};
  read_argument(name, value, result, more...);
  return result;
}

/// Reads a mapping into the members of a struct. A key that is missing, or None, leaves its member as it is.
class Keywords {
 public:
  explicit Keywords(nb::handle given) { unread_.attr("update")(given); }

  nb::object take(const char* name) {
    known_.emplace_back(name);
    return unread_.attr("pop")(name, nb::none());
  }

  template <class T>
  void read(const char* name, T& member) {
    if (const nb::object value = take(name); !value.is_none()) read_argument(name, value, member);
  }

  /// `choices` names the enum's values, in their order.
  template <class Enum>
  void read(const char* name, Enum& member, const Words& choices) {
    const nb::object value = take(name);
    if (value.is_none()) return;
    const std::string expected = concat("one of \"", join_words(choices, "\", \""), '"');
    if (!nb::isinstance<nb::str>(value)) wrong_type(name, expected, value);
    const auto chosen =
        std::ranges::find_if(choices, [&](const auto& one) { return value.equal(nb::str(one.c_str())); });
    if (chosen == choices.end())
      throw ArgumentError(concat(name, " must be ", expected, ", not ", nb::repr(value).c_str()));
    member = static_cast<Enum>(chosen - choices.begin());
  }

  /// After all reads: a key that is none of theirs, if there is one, as in "'unpak': use scratch, unpack, ...".
  [[nodiscard]] std::optional<std::string> unknown() const {
    if (nb::len(unread_) == 0) return std::nullopt;
    return concat(nb::repr(unread_.keys()[0]).c_str(), ": use ", join_words(known_, ", "));
  }

 private:
  nb::dict unread_;
  Words known_;
};

/// For the arguments that only Python's code uses.
inline void bind_arguments(nb::module_& module) {
  const auto value = nb::arg().none();
  const auto path = [](const std::string& name, nb::handle given) {
    return path_to_python(argument<std::string>(name, given));
  };
  module.def("as_path", path, nb::arg(), value);
  module.def(
      "as_flag", [](const std::string& name, nb::handle given) { return argument<bool>(name, given); }, nb::arg(),
      value);
  const auto whole = [](const std::string& name, nb::handle given, std::int64_t least) {
    return argument<std::int64_t>(name, given, least);
  };
  module.def("as_whole", whole, nb::arg(), value, nb::arg("least"));
}

}  // namespace ddpnode::detail
