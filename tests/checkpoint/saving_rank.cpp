// Resumes, and then saves without end, for crashes.sh. It fails if it finds a wrong byte.     saving_rank DIRECTORY
#include <ddpnode/detail/checkpoint/store.hpp>
#include <ddpnode/detail/mpi/lifetime.hpp>
#include <ddpnode/job.hpp>
#include <support/say.hpp>

namespace {

using namespace ddpnode::detail;

/// A file in which each byte depends on the step and on its place.
std::string content_of(const FileLayout& file, std::int64_t step) {
  const std::string line = concat(file.name, " of step ", step, '\n');
  std::string bytes = line;
  while (bytes.size() < file.size) bytes += bytes;
  bytes.resize(file.size);
  return bytes;
}

std::vector<FileLayout> files_of(int rank) { return {{"common", 3'500'000, true}, {concat("own-", rank), 100'000}}; }

/// Every folder that has a checkpoint's name must be whole, not only the newest.
void verify_all(const Call& call, const fs::path& directory) {
  run_reader(call, [directory](CheckpointReader& reader) {
    for (const FoundCheckpoint& found : find_named_checkpoints(directory, reader)) reader.verify(found.folder);
  });
}

std::int64_t resume(const Call& call, CheckpointStore& store) {
  const auto check = [&](const LoadedCheckpoint& loaded, const fs::path& folder) {
    for (const FileLayout& file : files_of(call.rank())) {
      std::string bytes(file.size, '\0');
      loaded.read_own(call, {{file.name, 0, bytes}});
      if (bytes != content_of(file, loaded.manifest().step)) fail(folder / file.name, " is torn");
    }
  };
  const std::int64_t step = store.resume(call, check).value_or(0);
  store.wait(call);
  return step;
}

}  // namespace

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  const MpiCall call(job.context(), "saving");
  const auto say = [&](const char* what, std::int64_t step) {
    if (call.rank() == 0) test::say(concat(what, ' ', step));
  };
  CheckpointStore store(call,
                        {.directories = {argv[1]}, .retention = {2}, .background = background_calls(call, "copying")});
  call.together([&] {
    if (call.rank() == 0) verify_all(call, argv[1]);
  });
  const std::int64_t first = resume(call, store);
  say("resumed", first);
  const std::vector<FileLayout> files = files_of(call.rank());
  for (std::int64_t step = first + 1;; ++step) {
    Snapshot snapshot = store.new_snapshot(call, files);
    for (std::size_t index = 0; const CheckpointFile& file : snapshot.files())
      snapshot.put(index++, 0, content_of(*std::ranges::find(files, file.name, &FileLayout::name), step));
    call.agree();
    say("twice on scratch", step - 1);  // or no rank would have had room for a new snapshot
    store.save(call, step, std::nullopt, std::move(snapshot));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}
