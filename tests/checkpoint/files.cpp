#include <ddpnode/detail/checkpoint/job_marker.hpp>
#include <ddpnode/detail/checkpoint/store.hpp>

#include "faults.hpp"
#include "stage_out/outbox_cases.hpp"
#include "store_cases.hpp"
#include "support/helpers.hpp"
#include "weights/file_cases.hpp"

using namespace ddpnode;
using namespace ddpnode::detail;
using test::Containing;
using test::error_of;

namespace {

std::string framed(std::string_view header, std::size_t data_bytes) {
  std::string file;
  put(file, header);
  return file + std::string(data_bytes, 'x');
}

std::string refusal(std::string_view header, std::size_t data_bytes) {
  return error_of([&] { parse_safetensors(framed(header, data_bytes)); });
}

std::string one_tensor(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return concat(R"({"a":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}}");
}

CheckpointManifest sample_manifest() {
  return {7,
          1000,
          2,
          0.25,
          "series-0",
          {{"model.safetensors",
            200,
            {{0, 150, checksum_of("a"), 0}, {150, 50, checksum_of("c"), 0}},
            {{"w", "F32", {2, 3}, 0, 24}}},
           {"state.json", 3, {{0, 3, checksum_of("b"), 1}}}}};
}

/// What the reader says to the sample with one text replaced, and a right checksum.
std::string manifest_refusal(const std::string& from, const std::string& to) {
  std::string text = manifest_text(sample_manifest());
  text.replace(text.find(from), from.size(), to);
  return error_of([&] { parse_checkpoint_manifest(seal_manifest(text.substr(text.find('\n') + 1))); });
}

/// The store of one rank with its own scratch, and checkpoints whose bytes are their step.
struct Rig {
  static constexpr std::size_t size = 5'000'000;  // more than one piece

  explicit Rig(const std::vector<std::string>& names = {"shared"}, int keep = 2, Seconds timeout = Seconds(60))
      : call(log, timeout, "the call") {
    log.set_level(LogLevel::error);
    StoreOptions options{.retention = {keep}, .scratch = folder / "scratch"};
    for (const std::string& name : names) options.directories.push_back(folder / name);
    store.emplace(call, options);
    scratch = CheckpointScratch(options.scratch, options.directories, activity).folder_for(0, activity);
  }

  void save(std::int64_t step, std::optional<double> score = std::nullopt) {
    Snapshot snapshot = store->new_snapshot(call, {{"model", size, true}});
    std::ranges::fill(snapshot.room(0), static_cast<char>(step));
    store->save(call, step, score, std::move(snapshot));
  }

  void drain() { store->finish(call); }

  /// Puts a file in the place of the folder "way", or takes it away again.
  void block() const {
    fs::rename(folder / "way", folder / "aside");
    write_file(folder / "way", "");
  }
  void unblock() const {
    fs::remove(folder / "way");
    fs::rename(folder / "aside", folder / "way");
  }

  std::set<std::int64_t> steps_in(const fs::path& directory) {
    std::set<std::int64_t> steps;
    for (const FoundCheckpoint& found : find_checkpoints(directory, reader)) {
      CHECK((reader.load_file(found.folder, "model") == std::string(size, static_cast<char>(found.summary.step))));
      steps.insert(found.summary.step);
    }
    return steps;
  }

  test::TemporaryFolder folder;
  LogSink log;
  Call call;
  Activity activity;
  CheckpointReader reader{activity, LogSink(), Seconds(0.5)};
  fs::path scratch;
  std::optional<CheckpointStore> store;
};

using Steps = std::set<std::int64_t>;

void fail_reads(int count, int error) {
  faults::read_error = error;
  faults::failing_reads = count;
}

constexpr pid_t dead_pid = 1 << 30;  // above the kernel's limit

}  // namespace

TEST_CASE("a safetensors header comes back as it was written, scalars and empty tensors included") {
  const std::vector<TensorEntry> entries{
      {"b", "F64", {}, 0, 8}, {"empty", "F32", {0, 3}, 8, 8}, {"a\"\n", "BOOL", {2}, 8, 10}};
  const std::string header = safetensors_header(entries);
  CHECK(header.size() % 8 == 0);
  CHECK(parse_safetensors(header + "12345678ab") == entries);
  CHECK(entry_bytes(header + "12345678ab", entries[2]) == "ab");
  CHECK(parse_safetensors(framed("{}", 0)).empty());
}

TEST_CASE("oversized or inconsistent safetensors headers are refused") {
  CHECK(refusal(one_tensor("F32", "[2]", "[0,8]"), 8) == "no error");
  CHECK(error_of([] { parse_safetensors("1234567"); }) == Containing{"only 7 bytes"});
  CHECK(error_of([] { parse_safetensors(std::string(16, '\xff')); }) == Containing{"the limit is 100000000"});
  CHECK(error_of([] { parse_safetensors(framed("{}      ", 0).substr(0, 12)); }) ==
        Containing{"ends inside its header"});
  CHECK(refusal(" {}", 0) == Containing{"does not start"});
  CHECK(refusal("{", 0) == Containing{"malformed"});
  CHECK(refusal(std::string("{}\0x", 4), 0) == Containing{"zero byte"});
  CHECK(refusal(R"({"a":)" + std::string(100000, '['), 0) == Containing{"nested"});
  CHECK(refusal(R"({"a":1})", 0) == Containing{"'dtype' is missing"});
  CHECK(refusal(R"({"__metadata__":{"a":1}})", 0) == Containing{"strings only"});
  CHECK(refusal(one_tensor("F32", "[2]", "[0,8]"), 7) == Containing{"need 8 bytes, but it has 7"});
  CHECK(refusal(one_tensor("F32", "[2]", "[0,8]"), 9) == Containing{"need 8 bytes, but it has 9"});
  CHECK(refusal(one_tensor("F32", "[3]", "[0,8]"), 8) == Containing{"F32 [3] does not fit"});
  CHECK(refusal(one_tensor("F32", "[2]", "[8,0]"), 8) == Containing{"does not fit"});
  CHECK(refusal(one_tensor("F32", "[2]", "[4,12]"), 12) == Containing{"follows a gap"});
  CHECK(refusal(one_tensor("F32", "[2]", "[0,8,8]"), 8) == Containing{"two numbers"});
  CHECK(refusal(one_tensor("F32", "[-2]", "[0,8]"), 8) == Containing{"whole number"});
  CHECK(refusal(one_tensor("F32", "[2.0]", "[0,8]"), 8) == Containing{"whole number"});
  CHECK(refusal(one_tensor("F32", "[4294967296,4294967296]", "[0,0]"), 0) == Containing{"too large"});
  CHECK(refusal(one_tensor("F32", "[0,4294967296,4294967296]", "[0,0]"), 0) == Containing{"too large"});
  CHECK(refusal(one_tensor("F33", "[2]", "[0,8]"), 8) == Containing{"'F33' is unknown"});
  const std::string fields = R"({"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
  CHECK(refusal(concat(R"({"a":)", fields, R"(,"a":)", fields, '}'), 2) == Containing{"'a' twice"});
  CHECK(refusal(concat(R"({"a":)", fields, R"(,"b":)", fields, '}'), 2) == Containing{"'b' overlaps"});
}

TEST_CASE("a manifest comes back as it was written, and not after any flipped bit or cut") {
  const std::string text = manifest_text(sample_manifest());
  CHECK(parse_checkpoint_manifest(text) == sample_manifest());
  CHECK(nlohmann::json::parse(text)["version"] == 2);
  for (std::size_t bit = 0; bit < 8 * text.size(); ++bit) {
    std::string flipped = text;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << bit % 8));
    REQUIRE(error_of([&] { parse_checkpoint_manifest(flipped); }) == "its checksum is wrong");
    REQUIRE(error_of([&] { parse_checkpoint_manifest(text.substr(0, bit / 8)); }) == "its checksum is wrong");
  }
}

TEST_CASE("a manifest of version 1 has one piece for each file") {
  Activity activity;
  CheckpointReader reader(activity, LogSink(), Seconds(60));
  const fs::path folder = VERSION_1 "/step-000000020-466ca228";
  const CheckpointManifest manifest = reader.manifest_of(folder);
  REQUIRE(manifest.files.size() == 4);
  for (const CheckpointFile& file : manifest.files) {
    const std::string bytes = read_file(folder / file.name);
    CHECK(file.pieces == std::vector<FilePiece>{{0, bytes.size(), checksum_of(bytes), 0}});
  }
}

TEST_CASE("oversized or inconsistent manifests are refused") {
  CHECK(manifest_refusal("state.json", "../state.json") == Containing{"cannot be a file"});
  CHECK(manifest_refusal("state.json", "/etc/passwd") == Containing{"cannot be a file"});
  CHECK(manifest_refusal("state.json", "model.safetensors") == Containing{"twice"});
  CHECK(manifest_refusal("model.safetensors", "model.json") == Containing{"cannot hold tensors"});
  CHECK(manifest_refusal(R"("size": 200)", R"("size": 20)") == Containing{"larger than the file"});
  CHECK(manifest_refusal(R"("size": 200)", R"("size": 201)") == Containing{"end at byte 200"});
  CHECK(manifest_refusal(R"("offset":150)", R"("offset":149)") == Containing{"overlap or leave a gap"});
  CHECK(manifest_refusal(R"("share": 0)", R"("share": 1)") == Containing{"cannot be share 1 of 1"});
  CHECK(manifest_refusal(R"("step": 7)", R"("step": -7)") == Containing{"'step' needs a whole number"});
  CHECK(manifest_refusal(R"("ranks": 2)", R"("ranks": 1)") == Containing{"belongs to rank 1 of 1"});
  CHECK(manifest_refusal(R"("score": 0.25)", R"("score": [])") == Containing{"not a number"});
  CHECK(manifest_refusal(R"("version": 2)", R"("version": 3)") == Containing{"use a newer ddpnode"});

  const test::TemporaryFolder folder;
  write_file(folder / "manifest.json", "");
  fs::resize_file(folder / "manifest.json", std::uint64_t{1} << 36U);
  Activity activity;
  CHECK(error_of([&] { CheckpointReader(activity, LogSink(), Seconds(1)).manifest_of(folder.path()); }) ==
        Containing{"the limit is"});
}

TEST_CASE("JSON of the wrong make is refused, and names of any make come back") {
  const auto repeated = [](const std::string& piece, bool numbered = false) {
    std::string text = piece;
    for (int count = 0; text.size() < 40'000; ++count)
      text += concat(',', numbered ? concat('"', count) + piece.substr(1) : piece);
    return text;
  };
  const std::string start = R"("format": "ddpnode-checkpoint", "version": 1, "step": 1, "time_us": 1, "ranks": 1,)"
                            R"("score": null, "series": "", )";
  for (const std::string& bulk : {'[' + repeated("{}") + ']', '[' + repeated("[]") + ']', '[' + repeated("0") + ']',
                                  '[' + repeated(R"("")") + ']', '{' + repeated(R"("":0)") + '}',
                                  '{' + repeated(R"("":{})", true) + '}', std::string(40'000, '\n') + '!'}) {
    for (const std::string& rest : {concat(start, R"("files":)", bulk, '}'), concat(R"("version":)", bulk, '}')}) {
      CHECK(error_of([&] { parse_checkpoint_manifest(seal_manifest(rest)); }) != "no error");
    }
    for (const std::string& header : {concat(R"({"a":)", bulk, '}'), one_tensor("U8", bulk, "[0,1]")}) {
      CHECK(refusal(header, 1) != "no error");
    }
  }

  CheckpointManifest large = sample_manifest();
  large.files[0].tensors.clear();
  for (std::uint64_t i = 0; i < 700; ++i) large.files[0].tensors.push_back({concat(i, "\"]},:"), "U8", {}, i, i + 1});
  large.files[0].size = 700;
  large.files[0].pieces[1].size = 550;
  CHECK((parse_checkpoint_manifest(manifest_text(large)) == large));
}

TEST_CASE("the last few steps and the best score are kept") {
  const std::vector<CheckpointSummary> all{{"a", 1, 1, 0.5}, {"b", 2, 2, 0.1}, {"c", 3, 3, 0.9},
                                           {"d", 4, 4},      {"e", 5, 5},      {"f", 5, 6}};
  CHECK(Retention{2, false}.kept(all) == std::set<std::string>{"b", "d", "f"});
  CHECK(Retention{1, true}.kept(all) == std::set<std::string>{"c", "f"});
  CHECK(is_checkpoint_name(new_checkpoint_name(12'345'678'901)));
  CHECK_FALSE(is_checkpoint_name("step-000000001-0123abcd.copy"));
}

TEST_CASE("checkpoints reach both directories, older ones are pruned, and scratch is left empty") {
  Rig rig({"shared", "second"});
  for (std::int64_t step = 1; step <= 12; ++step) rig.save(step, step == 3 ? 0.1 : 0.5);
  rig.drain();
  CHECK(rig.steps_in(rig.folder / "shared") == Steps{3, 11, 12});
  CHECK(rig.steps_in(rig.folder / "second") == Steps{3, 11, 12});
  CHECK_FALSE(rig.store->close());
  CHECK_FALSE(fs::exists(rig.scratch));
}

TEST_CASE("while the directory fails, scratch holds a bounded number, and they drain when it is back") {
  Rig rig({"way/shared"}, 100);
  rig.block();
  for (std::int64_t step = 1; step <= 12; ++step) rig.save(step);
  const std::string error = error_of([&] { rig.drain(); });
  CHECK(error == Containing{concat("step 12 is only on scratch, in ", rig.scratch, "/step-000000012-")});
  CHECK(error == Containing{"Not a directory"});
  CHECK(rig.steps_in(rig.scratch) == Steps{9, 10, 11, 12});
  rig.unblock();
  rig.drain();
  CHECK(rig.steps_in(rig.folder / "way/shared") == Steps{9, 10, 11, 12});
}

TEST_CASE("saves that outrun a healthy directory wait, so all that it would keep arrive") {
  Rig rig({"shared"}, 100);
  for (std::int64_t step = 1; step <= 12; ++step) rig.save(step);
  rig.drain();
  CHECK(rig.steps_in(rig.folder / "shared").size() == 12);
}

TEST_CASE("a checkpoint that must give way on scratch is reported, if the directory would have kept it") {
  const auto lost_with = [](int keep) {
    Backlog backlog(1, {keep});
    Steps lost;
    for (std::int64_t step = 1; step <= 6; ++step) {
      CHECK(backlog.threatened(false).size() == (keep > 4 && step > 4 ? 1U : 0U));
      const PendingHandle added = backlog.add({.plan = {{concat(step), step, step}, concat(step)}});
      const Backlog::Report report{.has_stored = true, .begun = {-1}};
      for (const PendingHandle& one : backlog.agree(*added, {report})) lost.insert(one->summary().step);
    }
    return lost;
  };
  CHECK(lost_with(100) == Steps{1, 2});
  CHECK(lost_with(3).empty());
}

TEST_CASE("a checkpoint that was to be finished first is given up once a newer one is safe, as it may be pruned") {
  for (const bool is_safe_before_agreeing : {false, true}) {
    Backlog backlog(1, {1});
    const Backlog::Report report{.has_stored = true, .begun = {1}};
    const PendingHandle older = backlog.add({.plan = {{"1", 1, 1}, "1"}});
    backlog.agree(*older, {report});
    const PendingHandle newer = backlog.add({.plan = {{"2", 2, 2}, "2"}});
    if (is_safe_before_agreeing) backlog.note_safe(0, *newer);
    backlog.agree(*newer, {report});
    CHECK(older->is_wanted == !is_safe_before_agreeing);
    backlog.note_safe(0, *newer);
    CHECK(!older->is_wanted);
  }
}

TEST_CASE("a copy that goes bad on scratch is never published, and displaces nothing") {
  Rig rig({"way/shared"}, 1);
  rig.save(1);
  rig.drain();
  rig.block();
  rig.save(2);
  CHECK(error_of([&] { rig.drain(); }) == Containing{"only on scratch"});
  File(fs::directory_iterator(rig.scratch)->path() / "model", O_WRONLY).write_at("!", 4000);
  static_cast<void>(rig.store->new_snapshot(rig.call, {}));  // so the copy in memory is gone
  rig.unblock();
  CHECK(error_of([&] { rig.drain(); }) == Containing{"step 2 is lost: "});
  CHECK(rig.steps_in(rig.folder / "way/shared") == Steps{1});
}

TEST_CASE("a copy on scratch that cannot be read stays, and drains once it can") {
  Rig rig({"way/shared"}, 1, Seconds(2));
  rig.block();
  rig.save(1);
  CHECK(error_of([&] { rig.drain(); }) == Containing{"Not a directory"});
  static_cast<void>(rig.store->new_snapshot(rig.call, {}));  // so the copy in memory is gone
  rig.unblock();
  for (const int code : {EACCES, ENOMEM}) {
    fail_reads(code == ENOMEM ? 0 : 1'000'000, code);
    if (code == ENOMEM) faults::too_much_memory = 1'000'000;
    const std::string error = error_of([&] { rig.drain(); });
    CHECK(error == Containing{"step 1 is only on scratch"});
    CHECK(error == Containing{std::generic_category().message(code)});
  }
  faults::too_much_memory = SIZE_MAX;
  fail_reads(2, ESTALE);
  rig.drain();
  CHECK(rig.steps_in(rig.folder / "way/shared") == Steps{1});
}

TEST_CASE("a folder that another host removes or replaces while it is listed is gone, or is the new one") {
  const test::TemporaryFolder parent;
  const fs::path folder = parent / "hidden";
  Activity activity;
  make_folders(folder / "old");
  faults::make_stale = [&] {
    fs::rename(folder, parent / "aside");
    make_folders(folder / "new");
  };
  CHECK(watched::list_if_exists(activity, folder) == Words{"new"});
  faults::make_stale = [&] { fs::rename(folder, parent / "trash"); };
  CHECK(watched::list_if_exists(activity, folder).empty());
}

TEST_CASE("only a missing file or wrong bytes are damage, and what cannot be read is not pruned") {
  Rig rig;
  for (std::int64_t step = 1; step <= 2; ++step) rig.save(step);
  rig.drain();
  const fs::path shared = rig.folder / "shared";
  const auto prune = [&] { return prune_checkpoints(shared, {"newest", 3}, {1}, {}, rig.reader); };
  const auto load = [&](FoundCheckpoint found) {
    found.try_to(rig.activity, [&] { rig.reader.load_file(found.folder, "model"); });
    return concat(found.is_unreadable ? "unreadable: " : "", found.problem);
  };
  const FoundCheckpoint first = find_checkpoints(shared, rig.reader).at(0);
  fail_reads(2, EMFILE);
  CHECK(load(first).empty());
  faults::too_much_memory = 1'000'000;
  CHECK(load(first) == concat("unreadable: cannot read ", first.folder, "/model: Cannot allocate memory"));
  faults::too_much_memory = SIZE_MAX;
  fail_reads(1'000'000, EIO);
  CHECK(prune().at(0) ==
        concat(first.folder, " is not pruned: cannot read ", first.folder, "/manifest.json: Input/output error"));
  fail_reads(0, 0);
  CHECK(rig.steps_in(shared) == Steps{1, 2});
  fs::remove(first.folder / "model");
  CHECK(load(first) == concat(first.folder, "/model is missing"));
}

TEST_CASE("what the user has put among the checkpoints stays") {
  Rig rig({"shared"}, 3);
  for (std::int64_t step = 1; step <= 3; ++step) rig.save(step);
  CHECK_FALSE(rig.store->close());
  const fs::path shared = rig.folder / "shared";
  const auto saved = find_checkpoints(shared, rig.reader);
  write_file(saved.at(0).folder / "notes.txt", "");
  fs::rename(saved.at(1).folder, rig.folder / "another run");
  fs::create_symlink(rig.folder / "another run", saved.at(1).folder);
  CHECK(prune_checkpoints(shared, {"newest", 4}, {1}, {}, rig.reader).size() == 2);
  CHECK(rig.steps_in(shared) == Steps{1, 2});

  const std::vector<fs::path> files{shared / ".job-id", shared / ".job-4242.out",
                                    shared / ".job-0000000000000001-x-y@z",
                                    HiddenName::beside(shared / "step-results", "old")};
  for (const fs::path& file : files) write_file(file, "");
  const fs::path not_empty = shared / ".job-0000000000000001-1-elsewhere@0123456789abcdef";
  write_file(not_empty, "a log");
  const fs::path half = HiddenName::beside(shared / new_checkpoint_name(5), "part");
  fs::create_directory(half);
  fs::rename(saved.at(0).folder, HiddenName::beside(saved.at(0).folder, "old"));
  const JobMarker marker(shared, rig.activity);
  remove_unfinished(shared, true, rig.activity);
  for (const fs::path& file : files) CHECK_MESSAGE(fs::exists(file), file);
  CHECK(fs::exists(not_empty));
  CHECK_FALSE(fs::exists(half));
  CHECK(rig.steps_in(shared) == Steps{1, 2});
}

TEST_CASE("a large file is synced as it is written") {
  Rig rig({"shared"}, 1, Seconds(0.5));  // so that one call may take 2 MiB at most
  faults::largest_sync = 0;
  rig.save(1);
  CHECK_FALSE(rig.store->close());
  CHECK(faults::largest_sync > 0);
  CHECK(faults::largest_sync < 2'200'000);
}

TEST_CASE("without scratch, checkpoints go from memory to the directory") {
  Rig rig;
  fs::remove_all(rig.folder / "scratch");
  write_file(rig.folder / "scratch", "");
  for (std::int64_t step = 1; step <= 4; ++step) rig.save(step);
  rig.drain();
  CHECK(rig.steps_in(rig.folder / "shared") == Steps{3, 4});
}

TEST_CASE("a live marker keeps another job out; one that was left behind does not") {
  const test::TemporaryFolder folder;
  Activity activity;
  {
    const JobMarker first(folder.path(), activity);
    CHECK(error_of([&] { const JobMarker second(folder.path(), activity); }) ==
          Containing{concat("another job is using ", folder.path(), ": process ", ::getpid(), " on ", host_name())});
  }
  const fs::path left = folder / ".job-0000000000000001-1-elsewhere@0123456789abcdef";
  write_file(left, "");
  fs::last_write_time(left, fs::file_time_type::clock::now() + std::chrono::hours(1));  // its clock was wrong, too
  const JobMarker next(folder.path(), activity);
  CHECK_FALSE(fs::exists(left));

  CHECK_FALSE(next.rival());
  for (const auto start = Clock::now(); !next.rival() && since(start) < Seconds(60);) {  // it was only stalled
    write_file(left, "");
    std::this_thread::sleep_for(Seconds(0.2));
  }
  REQUIRE(next.rival());
  CHECK(next.rival()->came_first);
}

TEST_CASE("a process id shows that a job is dead only where it means the same") {
  const test::TemporaryFolder folder;
  Activity activity;
  const std::string start = concat(".job-0000000000000001-", dead_pid, '-', host_name());
  const fs::path marker = folder / (start + "@0123456789abcdef");  // another container's
  write_file(marker, "");
  const Ticker alive(Seconds(0.05), [&] { ::utimensat(AT_FDCWD, marker.c_str(), nullptr, 0); });
  CHECK(error_of([&] { const JobMarker second(folder.path(), activity); }) ==
        Containing{concat("process ", dead_pid, " on ", host_name(), ". End it")});
  CHECK(MarkerName::parse(concat(start, '@', ProcessIdentity::own().machine))->owner.is_known_dead());
  CHECK_FALSE(ProcessIdentity::own().is_known_dead());
}

TEST_CASE("the end of the wall time, and the time that stopping needs") {
  CHECK_FALSE(job_end_time({}));
  CHECK_FALSE(job_end_time({{"SLURM_JOB_END_TIME", "0"}}));
  CHECK(job_end_time({{"SLURM_JOB_END_TIME", "100"}})->count() == 100);
  CHECK(job_end_time({{"SLURM_JOB_END_TIME", "100"}, {"DDPNODE_END_TIME", "50"}})->count() == 50);
  CHECK(error_of([] { job_end_time({{"DDPNODE_END_TIME", "noon"}}); }) == Containing{"not 'noon'"});
  CHECK(expected_save_time({}, 500'000'000).count() == 10);
  CHECK(expected_save_time({Seconds(4), Seconds(3600), Seconds(5)}, 0).count() == 5);
}
