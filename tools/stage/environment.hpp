// A Python environment from conda-pack or venv-pack, in a staged tree.
#pragma once

#include <ddpnode/detail/base/process.hpp>
#include <ddpnode/detail/fs/lock.hpp>

namespace ddpnode::detail {

/// Stands where --stage has a NAME.
inline constexpr const char* environment_name = "--env";

/// Runs `command` in the environment. conda's script also runs the packages' own. A venv's would only set these
/// variables, and unless venv-pack has replaced it, to the place where the venv was made.
inline Words in_environment(const fs::path& tree, const Words& command) {
  const char* const activate = status_of(tree / "pyvenv.cfg")
                                   ? R"(export VIRTUAL_ENV="$0" PATH="$0/bin:$PATH" && unset PYTHONHOME)"
                                   : R"(source "$0/bin/activate")";
  Words line{"bash", "-c", concat(activate, R"( && exec "$@")"), tree};
  add_words(line, command);
  return line;
}

/// conda-unpack writes the tree's path into its files. Marks beside the tree tell how far that has come. Only a repair
/// of the tree writes its manifest anew, and so makes them stale.
class Relocation {
 public:
  explicit Relocation(fs::path tree)
      : tree_(std::move(tree)), lock_(FileLock::take(tree_.parent_path(), FileLock::Mode::exclusive)) {}

  /// Then some file may be half written, which no check of the tree would show.
  [[nodiscard]] bool was_cut_short() const { return status_of(mark("relocating")).has_value(); }

  /// Does nothing the second time.
  void run() const {
    if (!status_of(tree_ / "bin/activate"))
      fail("--env needs an archive from conda-pack or venv-pack, but this one has no bin/activate");
    if (!fs::exists(tree_ / "bin/python") && fs::is_symlink(tree_ / "bin/python"))
      fail("the environment was made with ", fs::read_symlink(tree_ / "bin/python"), ", which this node lacks");
    if (was_cut_short()) fail("conda-unpack did not finish in ", tree_, ". Run `ddpnode cache clean` on this node");
    if (!status_of(tree_ / "bin/conda-unpack") || is_done()) return;
    write_file(mark("relocating"), "");
    ChildProcess unpack({tree_ / "bin/python", "-Es", tree_ / "bin/conda-unpack"}, current_environment(),
                        {.output = STDERR_FILENO});
    if (unpack.wait() != 0) fail("conda-unpack has failed in ", tree_);
    write_file(mark("relocating"), "done");
    rename_path(mark("relocating"), mark("relocated"));
  }

 private:
  [[nodiscard]] fs::path mark(const char* name) const { return tree_.parent_path() / name; }
  [[nodiscard]] bool is_done() const {
    return status_of(mark("relocated")) &&
           fs::last_write_time(mark("relocated")) > fs::last_write_time(mark("manifest"));
  }

  fs::path tree_;
  FileLock lock_;
};

}  // namespace ddpnode::detail
