#include <random>

#include "command.hpp"
#include "doctor/disk_test.hpp"

namespace ddpnode::command {

/// The other process of test_disk(). Before each call it prints `call name seconds`, with the time that the
/// calls so far have taken, without that printing. After a failure it prints `failed text`.
static int test_disk_here(const std::string& path) {
  std::string block(disk_test_block_bytes, '\0');
  std::minstd_rand bytes(std::random_device{}());
  for (char& byte : block) byte = static_cast<char>(bytes() >> 8U);
  Seconds spent(0);
  auto resumed = Clock::now();
  const auto announce = [&](const char* call) {
    spent += since(resumed);
    print(message_line({"call", {{"name", call}, {"seconds", spent.count()}}}));
    resumed = Clock::now();
  };
  const std::string part = path + ".part";
  try {
    announce("open");
    File file(part, O_WRONLY | O_CREAT | O_EXCL, 0600);
    for (std::size_t i = 0; i < disk_test_blocks; ++i) {
      announce("write");
      block[0] = static_cast<char>(i);
      file.write(block);
    }
    announce("fsync");
    file.sync();
    file.close();
    announce("rename");
    rename_path(part, path);
    announce("read");
    file = File(path, O_RDONLY);
    ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
    std::string back(block.size(), '\0');
    for (std::size_t i = 0; i < disk_test_blocks; ++i) {
      announce("read");
      block[0] = static_cast<char>(i);
      if (file.read_at(back, i * block.size()) != block.size() || back != block) fail(path, " reads back wrong");
    }
    announce("unlink");
    file.close();
    remove_file(path);
    announce("done");
  } catch (const Error& error) {
    announce("unlink");
    ::unlink(part.c_str());
    ::unlink(path.c_str());
    print(message_line({"failed", {{"text", error.what()}}}));
  }
  return 0;
}

void add_doctor(Program& program) {
  static std::string path;
  static std::optional<Seconds> timeout;
  static constexpr Seconds usual_timeout{20};
  CLI::App& command =
      program.add("doctor", "Check the launch, cores, GPUs, scratch and a shared folder, and say what to change",
                  "ddpnode run -- ddpnode doctor /lustre/me",
                  [] { return with_mpi().doctor(path, stall_timeout_or_default(timeout, usual_timeout)); });
  command.add_option("SHARED_DIR", path, "A folder that all nodes should share");
  add_stall_timeout(command, timeout, usual_timeout);

  CLI::App& test = program.add("test-disk", "Tests one folder for `ddpnode doctor`", "ddpnode doctor /lustre/me",
                               [] { return test_disk_here(path); });
  test.group("")->add_option("FILE", path)->required();
}

}  // namespace ddpnode::command
