// Spans in the Trace Event format, which ui.perfetto.dev opens.
#pragma once

#include <ddpnode/detail/base/plain_text.hpp>
#include <ddpnode/detail/fs/pending_path.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <string>
#include <vector>

namespace ddpnode::detail {

/// A JSON string. Text that is not UTF-8 is taken for Latin-1.
inline std::string trace_string(std::string_view text) {
  std::string out = "\"";
  const unsigned last_plain = is_utf8(text) ? 0xff : 0x7f;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    out += code < 0x20 || code > last_plain || c == '"' || c == '\\' ? "\\u" + hex(code).substr(12) : std::string(1, c);
  }
  return out + '"';
}

/// One process's part of the list of events. It stops at `most_bytes`, and its name then says what is missing.
inline std::string trace_track(int id, std::string name, const std::vector<TraceEvent>& events,
                               std::size_t most_bytes) {
  std::string spans;
  std::size_t count = 0;
  for (; count < events.size() && spans.size() < most_bytes; ++count) {
    const TraceEvent& event = events[count];
    spans += concat(",\n", R"({"ph":"X","pid":)", id, R"(,"tid":)", event.thread, R"(,"ts":)", event.start_us,
                    R"(,"dur":)", event.duration_us, R"(,"cat":)", trace_string(event.category), R"(,"name":)",
                    trace_string(event.name), '}');
  }
  if (count < events.size() || count == Trace::max_events) name += concat(" (first ", count, " spans only)");
  return concat(R"({"ph":"M","pid":)", id, R"(,"name":"process_name","args":{"name":)", trace_string(name), "}}",
                spans);
}

/// Replaces `path` once the new file is whole. What is no plain file, such as /dev/stdout, is written in place.
inline void write_trace_file(const fs::path& path, const std::vector<std::string>& tracks, Activity& activity) {
  const auto step = [&](const char* call, auto work) { return activity.step(call, path.native(), work); };
  const auto write_to = [&](const fs::path& name) {
    File file = step("open", [&] {
      make_folders(fs::absolute(path).parent_path());
      return File(name, O_WRONLY | O_CREAT | O_TRUNC, 0666, path);
    });
    const char* before = "{\"traceEvents\":[\n";
    for (const std::string& track : tracks) step("write", [&] { file.write(std::exchange(before, ",\n") + track); });
    step("close", [&] {
      file.write("\n]}\n");
      file.close();
    });
  };
  if (const auto old = watched::symlink_status(activity, path); old && !S_ISREG(old->st_mode)) return write_to(path);
  const PendingPath pending(path);
  pending.fill_and_publish(activity, [&] { write_to(pending.path()); });
}

}  // namespace ddpnode::detail
