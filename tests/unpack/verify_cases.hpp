// What counts as damage to a staged tree.
#pragma once

#include <climits>

#include "archives.hpp"

namespace test::verify_cases {

class StagedTree {
 public:
  explicit StagedTree(const Tree& files) { unpack_into(folder_, "d.tar", make_archive(files, "gnutar"), {}); }

  fs::path operator/(const fs::path& name) const { return folder_ / "tree" / name; }

  /// The damage, or "none". Any other failure is thrown.
  [[nodiscard]] std::string damage(bool hashes = true) const {
    using namespace ddpnode::detail;
    try {
      Activity activity;
      verify_tree(folder_ / "tree", Manifest::open(folder_ / "manifest", true), hashes ? hash_all : hash_none, 1,
                  activity);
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
  const StagedTree tree(Tree{{"a/b", "12"}});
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

TEST_CASE("what Python and conda-unpack rewrite is no damage, and all else still is") {
  using ddpnode::detail::write_file;
  const std::string script =
      "_prefix_records = 0\n('lib/c.py', 1)\n_prefix_records = [\n('lib/a.so', '/old', 'binary'),\n"
      "(\"lib/it's\", '/old', 'text')\n]\n('lib/c.py', 2)\n";
  for (const std::string env : {"", "envs/one/"}) {
    Tree files{{env + "bin/conda-unpack", script}};
    const auto rewritten = {env + "lib/a.so", env + "lib/it's", env + "lib/__pycache__/c.cpython-312.pyc"};
    const auto others = {env + "lib/c.py", env + "lib/d.pyc", env + "more/lib/a.so"};
    for (const auto& names : {rewritten, others}) {
      for (const std::string& name : names) files[name] = "old";
    }
    const StagedTree tree(files);
    for (const char* content : {"new", "longer"}) {
      for (const std::string& name : rewritten) write_file(tree / name, content);
      CHECK(tree.damage() == "none");
    }
    for (const std::string& name : others) {
      write_file(tree / name, "new");
      CHECK(tree.damage() == name + " has changed: its checksum does not match");
      write_file(tree / name, "old");
    }
    write_file(tree / (env + "lib/a.so"), "");
    CHECK(tree.damage() == env + "lib/a.so has 0 bytes instead of 3");
    fs::remove(tree / (env + "lib/a.so"));
    CHECK(tree.damage() == env + "lib/a.so is missing");
  }
}

TEST_CASE("a call that fails for another reason is no damage") {
  using namespace ddpnode::detail;
  const StagedTree tree(Tree{{"folder/file", "12"}});
  const Manifest manifest = Manifest::open(tree / "../manifest", true);
  for (const std::size_t room : {0, 4, 10}) {  // too little for the top folder, a folder, a file
    std::string path = tree / "";
    path.resize(PATH_MAX - room, '/');
    Activity activity;
    CHECK_THROWS_AS(verify_tree(path, manifest, hash_all, 1, activity), ddpnode::SystemError);
  }
}

}  // namespace test::verify_cases
