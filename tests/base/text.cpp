#include <ddpnode/detail/fs/trace_file.hpp>
#include <support/helpers.hpp>

using namespace ddpnode::detail;

TEST_CASE("UTF-8 stays text, in a trace and where it is cut") {
  CHECK(trace_string("größe 猫 🐈\n\"") == R"("größe 猫 🐈\u000a\u0022")");
  CHECK(trace_string("caf\xe9") == R"("caf\u00e9")");
  // Cut short, longer than needed, a surrogate, and past the last character.
  for (const char* bytes : {"\xe7\xa9|", "\xe7\xa9", "\xc0\xaf", "\xed\xa0\xbd", "\xf4\xa1\xa1\xa1", "\xff"})
    CHECK(!is_utf8(bytes));
  CHECK(cut_to("a🐈b", 4) == "a");
  CHECK(cut_to("a🐈b", 5) == "a🐈");
  CHECK(cut_to("a🐈b", 9) == "a🐈b");
}
