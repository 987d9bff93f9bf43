// JSON in files that may be damaged or hostile. As a tree of nlohmann::json values it can take 35 times its size, so
// it is checked as a stream, taken apart as text, and parsed only where it is needed.
#pragma once

#include <algorithm>
#include <bit>
#include <ddpnode/detail/checkpoint/strict_json.hpp>
#include <deque>
#include <initializer_list>
#include <optional>

namespace ddpnode::detail {

/// Refuses what nlohmann::json lets through: a name that an object has twice, and nesting without end.
class JsonShapeCheck : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonShapeCheck(std::size_t max_depth) : max_depth_(max_depth) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_object() override {
    check_names();
    names_.erase(names_.begin() + starts_.back(), names_.end());
    return end_array();
  }
  bool end_array() override {
    starts_.pop_back();
    return true;
  }
  bool key(string_t& name) override {
    names_.push_back(name);
    // Not only at the object's end: one short name, repeated, would fill the most memory.
    const auto count = static_cast<std::size_t>(std::ssize(names_) - starts_.back());
    if (count > 1000 && std::has_single_bit(count)) check_names();
    return true;
  }
  bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) override {
    fail("its JSON is malformed at byte ", position);
  }

 private:
  bool enter() {
    if (starts_.size() == max_depth_) fail("its JSON is nested more than ", max_depth_, " deep");
    starts_.push_back(std::ssize(names_));
    return true;
  }

  void check_names() {
    const auto first = names_.begin() + starts_.back();
    std::sort(first, names_.end());
    const auto twice = std::adjacent_find(first, names_.end());
    if (twice != names_.end()) fail("its JSON has the name '", cut_to(*twice, 200), "' twice");
  }

  std::size_t max_depth_;
  std::deque<std::string> names_;       ///< of all objects that are open
  std::vector<std::ptrdiff_t> starts_;  ///< where the names of each begin
};

/// One value in a text that has been checked, and that outlives this.
class JsonView {
 public:
  /// Throws unless `text` is a JSON object.
  static JsonView of_object(std::string_view text, std::size_t max_depth) {
    if (text.find('\0') != std::string_view::npos) fail("its JSON holds a zero byte");  // the parser would stop there
    // For its error message the parser would spell each of these out in eight bytes, several times over.
    if (std::ranges::count_if(text, [](unsigned char c) { return c < ' '; }) > 1'000'000) {
      fail("its JSON has more than 1000000 control characters");
    }
    JsonShapeCheck check(max_depth);
    nlohmann::json::sax_parse(text, &check);
    const JsonView view(text);
    if (!view.is_object()) fail("its JSON is not an object");
    return view;
  }

  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] bool is_object() const { return text_.starts_with('{'); }
  [[nodiscard]] bool is_array() const { return text_.starts_with('['); }
  [[nodiscard]] bool is_string() const { return text_.starts_with('"'); }
  [[nodiscard]] nlohmann::json parse() const { return nlohmann::json::parse(text_); }

  /// Calls `visit(name, value)` for each member of an object, or with empty names for each element of an array.
  template <class Visit>
  void for_each(Visit visit) const {
    std::string name;
    for (std::size_t at = 0, start = 1, depth = 0; at < text_.size(); ++at) {
      const char c = text_[at];
      if (c == '"') {
        for (++at; text_[at] != '"'; ++at) at += text_[at] == '\\' ? 1 : 0;
      } else if (c == '{' || c == '[') {
        ++depth;
      } else if (depth > 1) {
        depth -= c == '}' || c == ']' ? 1 : 0;
      } else if (c == ':' || c == ',' || c == '}' || c == ']') {
        const JsonView part(text_.substr(start, at - start));
        start = at + 1;
        if (c == ':') {
          name = part.as_string();
        } else if (!part.text_.empty()) {
          visit(name, part);
        }
      }
    }
  }

  [[nodiscard]] JsonView member(std::string_view wanted) const {
    std::optional<JsonView> found;
    for_each([&](const std::string& name, JsonView value) {
      if (name == wanted) found = value;
    });
    if (!found) fail("'", wanted, "' is missing");
    return *found;
  }

  /// An object of those members that are `wanted`. Throws if one is longer than a name or a shape can be.
  [[nodiscard]] nlohmann::json short_members(std::initializer_list<std::string_view> wanted) const {
    nlohmann::json members = nlohmann::json::object();
    for_each([&](const std::string& name, JsonView value) {
      if (std::ranges::find(wanted, name) == wanted.end()) return;
      if (value.text_.size() > 16384) fail("'", name, "' is too long");
      members[name] = value.parse();
    });
    return members;
  }

 private:
  explicit JsonView(std::string_view text) : text_(without_blanks_around(text)) {}

  [[nodiscard]] std::string as_string() const {
    if (text_.find('\\') != std::string_view::npos) return parse().get<std::string>();
    return std::string(text_.substr(1, text_.size() - 2));
  }

  std::string_view text_;
};

}  // namespace ddpnode::detail
