// Makes the calls of a Source that its arguments name, as staging would, and prints what they give.
//
//   remote_driver TIMEOUT URL... -- CALL...
//
// A call is `identity PATH`, `list PATH`, `below PATH`, `read PATH FILE`, `at PATH OFFSET SIZE`, `fork` or `run
// COMMAND`. Reads use what an earlier call has listed, through a Source of their own, as on another node.
#include <sys/wait.h>

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/thread_pool.hpp>
#include <ddpnode/remote.hpp>
#include <iostream>

namespace {

using namespace ddpnode::detail;

class Driver {
 public:
  Driver(const Words& urls, ddpnode::Seconds timeout)
      : lister_(url_source_maker()(urls, LogSink(), timeout)), reader_(url_source_maker()(urls, LogSink(), timeout)) {}

  /// Returns the number of words that the call has used.
  std::size_t call(std::span<const std::string> words) {
    if (words[0] == "fork") return drop_all_in_a_child();
    const std::string path = shown_name(words[1]);
    if (words[0] == "identity") identify(path);
    if (words[0] == "list") std::cout << join_words(lister_->list(path), "\n") << '\n';
    if (words[0] == "below") list_below(path);
    // NOLINTNEXTLINE(bugprone-command-processor)
    if (words[0] == "run" && std::system(words[1].c_str()) != 0) fail("it failed: ", words[1]);
    if (words[0] == "read") write_file(words[2], read_whole(path));
    if (words[0] == "at") {
      std::string bytes(std::stoul(words[3]), '\0');
      bytes.resize(file(path).read_at(bytes, std::stoul(words[2])));
      std::cout << bytes << '\n';
    }
    return words[0] == "at" ? 4 : words[0] == "read" ? 3 : 2;
  }

 private:
  void identify(const std::string& path) {
    const auto found = lister_->identity(path);
    if (found) {
      show(path, lister_->access(path) == Access::stream ? "stream" : "ranges", *found);
    } else {
      std::cout << "missing\n";
    }
  }

  void list_below(const std::string& folder) {
    const auto found = [&](std::string_view name, const Identity& one) { show(concat(folder, '/', name), name, one); };
    Activity activity;
    lister_->list_below(folder, activity, found);
  }

  void show(const std::string& path, std::string_view label, const Identity& identity) {
    listed_[path] = identity;
    std::cout << (S_ISDIR(identity.mode) ? "folder" : "file") << '|' << label << '|' << identity.size << '|'
              << identity.modified_ns << '|' << identity.inode << '\n';
  }

  const SourceFile& file(const std::string& path) {
    if (!files_.contains(path)) files_[path] = reader_->open(path, listed_.at(path), false);
    return *files_.at(path);
  }

  std::string read_whole(const std::string& path) {
    constexpr std::size_t piece = 100'000;
    const SourceFile& opened = file(path);
    std::string bytes(listed_.at(path).size, '\0');
    parallel_for(
        (bytes.size() + piece - 1) / piece, lister_->access(path) == Access::stream ? 1 : 4, [&](std::size_t index) {
          const auto part = std::span(bytes).subspan(index * piece, std::min(piece, bytes.size() - index * piece));
          if (opened.read_at(part, index * piece) != part.size()) fail("a short read");
        });
    return bytes;
  }

  std::size_t drop_all_in_a_child() {
    if (::fork() == 0) {
      files_.clear();
      reader_.reset();
      ::_exit(0);
    }
    ::wait(nullptr);
    return 1;
  }

  SourceHandle lister_;
  SourceHandle reader_;
  std::map<std::string, Identity> listed_;
  std::map<std::string, std::unique_ptr<SourceFile>> files_;
};

}  // namespace

int main(int argc, char** argv) {
  const Words words(argv + 1, argv + argc);
  const auto failure = failure_of([&] {
    auto next = std::ranges::find(words, "--");
    Driver driver(Words(words.begin() + 1, next), ddpnode::Seconds(std::stod(words[0])));
    for (++next; next != words.end();) next += static_cast<std::ptrdiff_t>(driver.call({next, words.end()}));
  });
  if (failure) std::cerr << "error: " << *failure << '\n';
  return failure ? 1 : 0;
}
