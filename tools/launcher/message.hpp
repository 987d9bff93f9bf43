// The one format in which the command's processes talk to each other. A message is a line, as in
//
//   exit code=3 time=1767225600000000
//
// In a value, % and two hexadecimal digits stand for a blank, a control character or a %. After a line that ends in
// bytes=N come N raw bytes, so the ranks' output needs no escapes. A receiver passes over the kinds and the fields that
// it does not ask for. A list names its field once, as in command=ls =-l, to keep long ones short. Pure functions.
#pragma once

#include <ddpnode/detail/base/url.hpp>

namespace ddpnode::detail {

struct LaunchMessage {
  struct Field {
    template <class Value>
    Field(std::string key, const Value& given) : name(std::move(key)), value(concat(given)) {}

    std::string name;
    std::string value;
  };

  std::string kind{};
  std::vector<Field> fields{};  ///< a name that repeats makes a list
  std::string body{};

  [[nodiscard]] Words list(std::string_view name) const {
    Words values;
    for (const Field& field : fields) {
      if (field.name == name) values.push_back(field.value);
    }
    return values;
  }

  /// A field that is missing gives "", or as a number, 0.
  [[nodiscard]] std::string text(std::string_view name) const {
    for (const Field& field : fields) {
      if (field.name == name) return field.value;
    }
    return "";
  }

  template <class Number = std::int64_t>
  [[nodiscard]] Number number(std::string_view name) const {
    return parse_number<Number>(text(name)).value_or(0);
  }

  [[nodiscard]] bool flag(std::string_view name) const { return text(name) == "true"; }
};

inline constexpr std::string_view size_field = " bytes=";

/// The line, without its end. For a message without a body, that is all.
inline std::string message_line(const LaunchMessage& message) {
  std::string line = message.kind;
  std::string_view previous;
  for (const auto& [name, value] : message.fields) {
    line.append(" ").append(std::exchange(previous, name) == name ? "" : name).append("=");
    for (const char c : value) {
      const auto code = static_cast<unsigned char>(c);
      code <= ' ' || c == '%' ? line += '%' + hex(code).substr(14) : line += c;
    }
  }
  return message.body.empty() ? line : concat(line, size_field, message.body.size());
}

/// Removes the first message from `unread`, if all of it is there. Never throws: any line is a message of some kind.
inline std::optional<LaunchMessage> take_message(std::string& unread) {
  const auto end = unread.find('\n');
  if (end == std::string::npos) return std::nullopt;
  const std::string_view line(unread.data(), end);
  // The size comes first, so that a line is parsed only once, however many reads its body takes.
  const auto size_at = line.rfind(size_field);
  const std::size_t size =
      size_at == line.npos ? 0 : parse_number<std::size_t>(line.substr(size_at + size_field.size())).value_or(0);
  if (size > unread.size() - end - 1) return std::nullopt;
  LaunchMessage message;
  for (const std::string& word : split_words(line.substr(0, size_at), " ")) {
    const auto equals = word.find('=');
    if (equals != std::string::npos) {
      const bool repeats = equals == 0 && !message.fields.empty();
      message.fields.emplace_back(repeats ? message.fields.back().name : word.substr(0, equals),
                                  percent_decoded(word.substr(equals + 1)));
    } else if (message.kind.empty()) {
      message.kind = word;
    }
  }
  message.body = unread.substr(end + 1, size);
  unread.erase(0, end + 1 + size);
  return message;
}

/// The line as a program's arguments: few enough for mpiexec, and short enough for the kernel. The braces keep
/// mpiexec from taking a piece for an option of its own, or stripping a final quote from it.
inline Words as_arguments(const LaunchMessage& message) {
  constexpr std::size_t piece_bytes = 16'000;
  const std::string line = message_line(message);
  Words pieces;
  for (std::size_t at = 0; at < line.size(); at += piece_bytes)
    pieces.push_back('{' + line.substr(at, piece_bytes) + '}');
  return pieces;
}

inline LaunchMessage from_arguments(const Words& pieces) {
  std::string line;
  for (const std::string& piece : pieces) line += piece.empty() ? "" : piece.substr(1, piece.size() - 2);
  return take_message(line += '\n').value_or(LaunchMessage());
}

}  // namespace ddpnode::detail
