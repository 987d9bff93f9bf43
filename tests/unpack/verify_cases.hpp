// What counts as damage to a staged tree.
#pragma once

#include <sys/resource.h>

#include "archives.hpp"

namespace test {

class StagedTree {
 public:
  explicit StagedTree(const Tree& files) { unpack_into(folder_, "d.tar", make_archive(files, "gnutar"), {}); }

  fs::path operator/(const fs::path& name) const { return folder_ / "tree" / name; }

  /// The damage, or "none". Any other failure is thrown.
  [[nodiscard]] std::string damage(bool hashes = true) const {
    using namespace ddpnode::detail;
    try {
      Activity activity;
      verify_tree(folder_ / "tree", Manifest::open(folder_ / "manifest", true), hashes, 1, activity);
    } catch (const TreeDamage& damage) {
      return damage.what();
    }
    return "none";
  }

 private:
  TemporaryFolder folder_;
};

TEST_CASE("whatever is missing, replaced or changed is damage") {
  using ddpnode::detail::write_file;
  const StagedTree tree({{"a/b", "12"}});
  CHECK(tree.damage() == "none");
  write_file(tree / "a/b", "13");
  CHECK(tree.damage() == "a/b has changed: its checksum does not match");
  write_file(tree / "a/b", "1");
  CHECK(tree.damage(false) == "a/b has 1 bytes instead of 2");
  fs::remove(tree / "a/b");
  CHECK(tree.damage() == "a/b is missing");
  fs::create_directory(tree / "a/b");
  CHECK(tree.damage() == "a/b has been replaced");
  fs::remove_all(tree / "a");
  CHECK(tree.damage() == "a is missing");
  const fs::path manifest = (tree / "../manifest").lexically_normal();
  fs::remove(tree / "");
  CHECK(tree.damage() == "the top folder is missing");
  write_file(manifest, "");
  CHECK(tree.damage() == "its manifest is damaged");
  fs::remove(manifest);
  CHECK(tree.damage() == "its manifest is missing");
}

TEST_CASE("running out of file descriptors is no damage") {
  const StagedTree tree({{"a/b", "12"}});
  const auto first_free = static_cast<rlim_t>(ddpnode::detail::File(tree / "a/b", O_RDONLY).descriptor());
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &usual) == 0);
  for (rlim_t spare = 0; spare < 3; ++spare) {  // for the manifest, a folder, a file
    const rlimit few{first_free + spare, usual.rlim_max};
    REQUIRE(::setrlimit(RLIMIT_NOFILE, &few) == 0);
    const auto failure = ddpnode::detail::failure_of([&] { static_cast<void>(tree.damage()); });
    REQUIRE(::setrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK(failure.value_or("none") == Containing{"Too many open files"});
  }
}

}  // namespace test
