#include <ddpnode/detail/stage_in/stage_in.hpp>
#include <ddpnode/pack.hpp>
#include <ddpnode/staging.hpp>
#include <support/shared_folder.hpp>
#include <unpack/archives.hpp>

using namespace ddpnode;
using namespace ddpnode::detail;
using namespace test;

namespace {

/// A shared folder with sources and a scratch.
class Workspace : public SharedFolder {
 public:
  [[nodiscard]] fs::path scratch() const { return path() / "scratch"; }

  [[nodiscard]] fs::path add(const fs::path& name, const Tree& tree) const {
    once_per_job(job(), [&] {
      for (const auto& [file, content] : tree) {
        make_folders((path() / name / file).parent_path());
        write_file(path() / name / file, content);
      }
    });
    return path() / name;
  }
};

Tree read(const StagedData& data) {
  Tree tree;
  for (const std::string_view file : data.files()) tree[std::string(file)] = read_file(data.path() / file);
  return tree;
}

ScratchPlace found(const char* path, Medium medium, std::uint64_t free_bytes) {
  return {.path = path, .origin = "TMPDIR", .file_system = "Lustre", .medium = medium, .free_bytes = free_bytes};
}

}  // namespace

TEST_CASE("files() is a sorted random-access range on every rank") {
  static_assert(std::ranges::random_access_range<FileList>);
  const Workspace place;
  const Tree tree{{"a/b", "1"}, {"a-b", "22"}, {"B", ""}, {"\xc3\xa9", "333"}};
  const StagedData data = stage(job(), place.add("source", tree), {.scratch = place.scratch()});
  const FileList files = data.files();
  CHECK(std::vector<std::string>(files.begin(), files.end()) ==
        std::vector<std::string>{"B", "a-b", "a/b", "\xc3\xa9"});
  CHECK(std::ranges::binary_search(files, "a/b"));
  CHECK(error_of([&] { static_cast<void>(files[4]); }) == "there is no file number 4 among 4 files");
  CHECK(data.bytes() == 6);
  CHECK(read(data) == tree);
  CHECK_FALSE(data.reused());
  CHECK(stage(job(), place / "source/", {.scratch = place.scratch()}).reused());
}

TEST_CASE("random sources cross between ranks whole, in chunks of any size") {
  const Workspace place;
  const fs::path own = place / concat("scratch-", job().topology().rank());
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const Tree tree = random_tree(random, 1 + random() % 20, 3000);
    fs::path source = place.add(concat(seed), tree);
    if (seed % 4 == 1) source = place.add(concat(seed), {{"d.zip", make_archive(tree, "zip")}}) / "d.zip";
    if (seed % 4 == 2) source = place.add(concat(seed), {{"d.tgz", make_archive(tree, "pax", "gzip")}}) / "d.tgz";
    if (seed % 4 == 3) {
      const fs::path archive = place / concat(seed, ".tar.zst");
      once_per_job(job(), [&] { pack(source, archive); });
      source = archive;
    }
    CHECK(read(stage(job(), source, {.scratch = own, .chunk_bytes = 200 + random() % 5000})) == tree);
  }
}

TEST_CASE("a failure is the same on all ranks, and the job goes on") {
  const Workspace place;
  const std::string tar = make_archive({{"a", std::string(9000, 'a')}}, "gnutar");
  const fs::path folder = place.add("source", {{"cut.tar", tar.substr(0, 5000)}, {"whole.tar", tar}});
  for (const char* name : {"missing.tar", "cut.tar"}) {
    std::string error = error_of([&] { stage(job(), folder / name, {.scratch = place.scratch()}); });
    CHECK(error == Containing{folder / name});
    CHECK(error == Containing{job().topology().hostname()});
    CHECK(error == once_per_job(job(), [&] { return error; }));
  }
  CHECK(stage(job(), folder / "whole.tar", {.scratch = place.scratch()}).bytes() == 9000);
}

TEST_CASE("ranks stop together wherever in a long exchange one of them fails") {
  const Workspace place;
  const fs::path source = place.add("source", {{"a", std::string(40'000, 'a')}, {"b", std::string(40'000, 'b')}});
  const Topology& topology = job().topology();
  const fs::path own = place / concat("scratch-", topology.rank());
  for (int failing = 0; failing < topology.size(); ++failing) {
    for (const std::uint64_t bytes : {1, 50'000}) {  // at the first file, and at the second
      const StageLimits limits{.bytes = topology.rank() == failing ? bytes : 1'000'000};
      const std::string error =
          error_of([&] { stage(job(), source, {.scratch = own, .limits = limits, .chunk_bytes = 500}); });
      CHECK(error == Containing{topology.name_of(failing)});
      CHECK(error == Containing{"limit"});
    }
  }
  CHECK(stage(job(), source, {.scratch = own, .chunk_bytes = 500}).bytes() == 80'000);
}

TEST_CASE("a rank that sleeps can cancel the call while another waits for a lock") {
  const Workspace place;
  const fs::path source = place.add("source", {{"a", "1"}});
  const fs::path tree = stage(job(), source, {.scratch = place.scratch()}).path();
  job().barrier();
  std::optional<FileLock> held;  // as if another job were building the tree
  if (job().topology().is_global_master()) {
    held = Cache(choose_scratch({probe_scratch({.path = place.scratch()})}, 0))
               .try_build_lock(tree.parent_path().filename());
    REQUIRE(held);
  }
  job().barrier();

  std::stop_source stop;
  const std::jthread later([&] {
    std::this_thread::sleep_for(Seconds(0.3));
    stop.request_stop();
  });
  const bool cancels = job().topology().rank() == job().topology().size() - 1;
  const StageOptions options{.scratch = place.scratch(), .stop = cancels ? stop.get_token() : std::stop_token()};
  CHECK(error_of([&] { stage(job(), source, options); }) == Containing{"it was cancelled"});

  held.reset();
  std::vector<std::string> records;
  const auto keep = [&](LogLevel, std::string_view message) { records.emplace_back(message); };
  CHECK(stage(job(), source, {.scratch = place.scratch(), .stop = std::stop_source().get_token(), .on_log = keep})
            .reused());
  CHECK(records.size() == (job().topology().is_global_master() ? 1 : 0));
}

TEST_CASE("a chunk's chain starts at its reader and passes each member once") {
  for (const int members : {2, 3, 32}) {
    for (int reader = 0; reader < members; ++reader) {
      std::set<int> reached;
      for (int before = Neighbours::nobody, at = reader; at != Neighbours::nobody;) {
        const Neighbours chain = neighbours_in_chain(at, reader, members);
        REQUIRE(chain.from == before);
        REQUIRE(reached.insert(at).second);
        before = std::exchange(at, chain.to);
      }
      CHECK(std::ssize(reached) == members);
    }
  }
}

TEST_CASE("a link stays with the job that uses it, until that ends") {
  const Workspace place;
  const fs::path one = place.add("one", {{"a", "1"}});
  const fs::path two = place.add("two", {{"a", "2"}});
  const StageOptions options{.scratch = place.scratch(), .link = place / "links/data"};
  {
    const Job inner(MPI_COMM_WORLD);
    stage(inner, two, options);
    stage(inner, one, options);  // its own link is its own affair
    if (job().topology().is_global_master()) {
      const Words rival{fs::path(*lookup("BUILD")) / "bin/ddpnode",
                        "stage",
                        "--alone",
                        two,
                        "--scratch",
                        place.scratch(),
                        "--link",
                        options.link};
      CHECK(output_of(rival, current_environment(), Seconds(60)) ==
            Containing{concat("is in use for other data, by process ", ::getpid())});
    }
    job().barrier();
    CHECK(read_file(options.link / "a") == "1");
  }
  job().barrier();
  CHECK(list_folder(place / "links") == Words{"data"});
}

TEST_CASE("ranks that name different sources are told") {
  if (job().topology().size() == 1) return;
  const std::string error = error_of([&] { stage(job(), job().topology().rank() == 0 ? "/one" : "/other"); });
  CHECK(error == Containing{"stage of /one"});
  CHECK(error == Containing{"stage of /other"});
}

TEST_CASE("a tree is in use until the job ends, and is then removed if asked") {
  const Workspace place;
  const fs::path first = place.add("first", {{"a", "1"}});
  const fs::path second = place.add("second", {{"a", "2"}});
  fs::path kept;
  fs::path removed;
  {
    const Job inner(MPI_COMM_WORLD, {.scratch = place.scratch()});
    kept = stage(inner, first).path();
    removed = stage(inner, second, {.remove_at_end = true, .cache_limit = 0}).path();
    CHECK(fs::exists(kept / "a"));
    CHECK(fs::exists(removed / "a"));
  }
  job().barrier();
  CHECK(fs::exists(kept / "a"));
  CHECK_FALSE(fs::exists(removed));
}

TEST_CASE("removal at the end spares a tree that another job uses") {
  const Workspace place;
  const fs::path source = place.add("source", {{"a", "1"}});
  const StagedData data = stage(job(), source, {.scratch = place.scratch()});
  stage(Job(MPI_COMM_WORLD), source, {.scratch = place.scratch(), .remove_at_end = true});
  job().barrier();
  CHECK(fs::exists(data.path() / "a"));
}

TEST_CASE("two jobs on disjoint communicators stage once") {
  const Workspace place;
  const fs::path source = place.add("source", {{"a", std::string(3'000'000, 'a')}});
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, job().topology().rank() % 2, 0, &half);
  const Job own(half);
  MPI_Comm_free(&half);
  const bool reused = stage(own, source, {.scratch = place.scratch()}).reused();
  int builders = !reused && own.topology().is_global_master() ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &builders, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  CHECK(builders == 1);
}

TEST_CASE("scratch(job) is one folder for a node's ranks, and new for each job") {
  const Workspace place;
  const Job one(MPI_COMM_WORLD, {.scratch = place.scratch()});
  const Job other(MPI_COMM_WORLD, {.scratch = place.scratch()});
  CHECK(fs::is_directory(scratch(one)));
  CHECK(scratch(one).native().starts_with(place.scratch().native()));
  CHECK(scratch(one) == once_per_job(one, [&] { return scratch(one).native(); }));
  CHECK(scratch(one) != scratch(other));
}

TEST_CASE("scratch is the first local place with room, a disk before memory") {
  const std::vector places{found("/net", Medium::network, 900), found("/mem", Medium::memory, 500),
                           found("/small", Medium::disk, 10), found("/large", Medium::disk, 100)};
  CHECK(choose_scratch(places, 10).path == "/small");
  CHECK(choose_scratch(places, 11).path == "/large");
  CHECK(choose_scratch(places, 101).path == "/mem");
  const std::string error = error_of([&] { choose_scratch(places, 501); });
  CHECK(error == Containing{"no space on scratch for 501 B"});
  CHECK(error == Containing{"/net (from TMPDIR) is on a network file system, Lustre"});
  CHECK(error == Containing{"/mem (from TMPDIR) has 500 B free"});
  ScratchPlace named = places.front();
  named.forced = true;
  CHECK(choose_scratch({named}, 900).path == "/net");
}

TEST_CASE("the option beats DDPNODE_SCRATCH, which beats the site's conventions") {
  const auto paths = [](const char* option, const Environment& env) {
    std::string all;
    for (const ScratchPlace& place : scratch_candidates(option, env)) all += place.path.native() + ' ';
    return all;
  };
  CHECK(paths("/o", {{"DDPNODE_SCRATCH", "/d"}}) == "/o ");
  CHECK(paths("", {{"DDPNODE_SCRATCH", "/d"}, {"TMPDIR", "/t"}}) == "/d ");
  CHECK(paths("", {{"SLURM_TMPDIR", "/s"}, {"SLURM_JOB_ID", "7"}, {"TMPDIR", "/t"}}) ==
        "/s /lscratch/7 /scratch/7 /t /tmp ");
}

TEST_CASE("the tightest cgroup gives the memory that is left") {
  const Workspace place;
  const fs::path mount = place.add("cgroup", {{"job/memory.max", "1000\n"},
                                              {"job/memory.stat", "anon 100\nfile 700\nshmem 50\n"},
                                              {"job/step/memory.max", "max\n"},
                                              {"memory/old/memory.limit_in_bytes", "500\n"},
                                              {"memory/old/memory.stat", "total_rss 20\n"}});
  CHECK(cgroup_memory_left("0::/job/step\n", mount) == 850);
  CHECK(cgroup_memory_left("3:cpu:/job\n4:memory:/old\n", mount) == 480);
  CHECK(cgroup_memory_left("0::/\n", mount) == unlimited_bytes);
  CHECK(slurm_memory_limit({{"SLURM_MEM_PER_CPU", "2"}, {"SLURM_CPUS_ON_NODE", "3"}}) == 6U << 20U);
}

TEST_CASE("shares cover each file once, and differ by at most one file's bytes") {
  Listing whole;
  for (std::uint64_t i = 0; i < 1000; ++i) whole.add(concat(i), {.size = 1 + i * i % 997, .mode = S_IFREG});
  std::multiset<std::string> names;
  std::set<std::uint64_t> sizes;
  for (int node = 0; node < 64; ++node) {
    const Listing share = share_of(whole, node, 64);
    for (const ListedFile& file : share.files()) names.emplace(file.path);
    sizes.insert(share.bytes());
  }
  CHECK(names.size() == 1000);
  CHECK(std::ranges::adjacent_find(names) == names.end());
  CHECK(*sizes.rbegin() - *sizes.begin() <= 997);
  CHECK(error_of([&] { share_of(whole, 0, 4096); }) == "it has 1000 files, too few to shard over 4096 nodes");
}

TEST_CASE("sources in braces are several sources, and two calls in the background do not meet") {
  const Workspace place;
  const fs::path scratch = place / concat("scratch-", job().topology().rank());
  const std::string a = place.add("a", {{"1", "one"}});
  const std::string b = place.add("b", {{"2", std::string(3'000'000, '2')}});
  const PendingStage both =
      stage_in_background(job(), {a.c_str(), b.c_str()}, {.scratch = scratch, .chunk_bytes = 9000});
  const PendingStage one = stage_in_background(job(), {a}, {.scratch = scratch});
  CHECK(once_per_job(job(), [&] { return both.read("b/2").size(); }) == 3'000'000);
  CHECK(one.read(one.files().front()) == "one");
  CHECK(read(one.wait()) == Tree{{"1", "one"}});
  CHECK(std::ranges::equal(both.wait().files(), both.files()));
  CHECK(stage(job(), std::vector<fs::path>{b, a}, {.scratch = scratch}).reused());
  CHECK_THROWS_AS(stage_in_background(job(), place / "missing"), CollectiveError);
}

TEST_CASE("cache entries keep the names that version 1 gave them, and so stay warm") {
  const Identity file{10, 20, 30, S_IFREG | 0644, 40};
  Listing folder;
  folder.root = "/lustre/photos";
  folder.add("a", {.mode = S_IFDIR | 0755});
  folder.add("a/1.jpg", file);
  CHECK(entry_name(folder, {}) == "photos-8a65b0522e995cd6");
  Listing archive;
  archive.root = "/lustre";
  archive.file_name = "set.tar.gz";
  archive.add("set.tar.gz", file);
  CHECK(entry_name(archive, {.unpack = Unpack::nested}) == "set-563bf02754dac25a");
}

TEST_CASE("an index of version 1 opens") {  // never make this fixture again
  const Identity tar{20480, 1798514902463487696, 1798514902463487696};
  Activity activity;
  const FoundIndex index = find_index(FileSystemSource(LogSink(), Seconds(60)),
                                      fs::path(__FILE__).replace_filename("fixtures/index-v1"), tar, activity);
  REQUIRE(index.problem == "");
  std::string members;
  for (WireReader wire(index.members); !wire.empty();) {
    const auto one = wire.get<IndexedMember>();
    members += concat(int{one.depth}, ' ', one.name, one.content == Content::tar ? "/" : "", one.target, ' ', one.size,
                      '@', one.offset, ';');
  }
  CHECK(members == "0 1.txt 4@512;0 inner.tar/ 10240@1536;1 1.txt 4@2048;0 link1.txt 0@12288;");
}
