// The parts of launch/ that need no launcher.
#include <ddpnode/launch/keeper.hpp>
#include <ddpnode/launch/log_merge.hpp>
#include <ddpnode/launch/resources.hpp>
#include <ddpnode/launch/slurm_fence.hpp>
#include <ddpnode/launch/survey.hpp>
#include <list>
#include <support/helpers.hpp>

using namespace ddpnode::detail;
using namespace std::string_literals;
using test::Containing;
using test::error_of;

namespace {

std::string text_of(const std::vector<Host>& hosts) {
  Words words;
  for (const Host& host : hosts) words.push_back(concat(host.name, ':', host.slots));
  return join_words(words);
}

std::string hosts_of(const Environment& env) { return text_of(read_allocation(env).hosts); }

Environment operator+(Environment one, const Environment& other) {
  for (const auto& [name, value] : other) one[name] = value;
  return one;
}

const MpiLibrary open_mpi5 = identify_mpi("Open MPI v5.0.8, package: Open MPI conda@host Distribution");
const MpiLibrary open_mpi4 = identify_mpi("Open MPI v4.1.4, package: Debian OpenMPI");
const MpiLibrary mpich = identify_mpi("MPICH Version:      5.0.0\nMPICH Release date: unreleased");

const Environment batch{{"SLURM_JOB_ID", "7"},        {"SLURM_JOB_NODELIST", "n[1-2]"},
                        {"SLURM_JOB_NUM_NODES", "2"}, {"SLURM_PROCID", "0"},
                        {"SLURM_NTASKS", "4"},        {"SLURM_TASKS_PER_NODE", "2(x2)"}};
const Environment step = batch + Environment{{"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "4"}};
const Environment step_pmix = step + Environment{{"PMIX_RANK", "0"}};
const Environment step_pmi2 = step + Environment{{"PMI_FD", "5"}, {"PMI_RANK", "0"}, {"PMI_SIZE", "4"}};
const Environment hydra{{"PMI_FD", "5"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "2"}};
const Environment prte{{"PMIX_RANK", "1"}, {"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}};
const Environment torchrun{{"TORCHELASTIC_RUN_ID", "x"}, {"RANK", "1"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}};
const Environment lsf{{"LSB_JOBID", "9"}, {"LSB_MCPU_HOSTS", "a 2 b 2 "}};

}  // namespace

TEST_CASE("only Open MPI 5 needs Slurm's ring, and not if somebody has chosen") {
  CHECK(needs_ring_fence(open_mpi5, batch));
  CHECK_FALSE(needs_ring_fence(open_mpi5, batch + Environment{{"SLURM_PMIX_FENCE", "tree"}}));
  CHECK_FALSE(needs_ring_fence(open_mpi4, batch));
  CHECK_FALSE(needs_ring_fence(mpich, batch));
}

TEST_CASE("Slurm's node lists and task counts") {
  CHECK(join_words(expand_node_list("n[0-2,128],login")) == "n0 n1 n2 n128 login");
  CHECK(join_words(expand_node_list("n[0008-0010],m[9-10],k[099-100]")) == "n0008 n0009 n0010 m9 m10 k099 k100");
  CHECK(join_words(expand_node_list("r[0-1]_b[6-7]-ib.x")) == "r0_b6-ib.x r0_b7-ib.x r1_b6-ib.x r1_b7-ib.x");
  CHECK(expand_node_list("n[0000-4095]").size() == 4096);
  CHECK(hosts_of({{"SLURM_JOB_NODELIST", "n[1-4]"}, {"SLURM_TASKS_PER_NODE", "2(x3),1"}}) == "n1:2 n2:2 n3:2 n4:1");
  CHECK(hosts_of({{"SLURM_NODELIST", "b,a,b"}}) == "b:2 a:1");
  CHECK(compress_counts(expand_counts("2(x3),1,4(x2)")) == "2(x3),1,4(x2)");
  for (const char* bad : {"n[1-", "n[]", "n[3-1]", "n[a-b]", "n1]", "n[1-[2]]", "-oProxy", "a$(id)", ",",
                          "n[1-99999999999]", "a[1-2000]b[1-2000]", "n[0-18446744073709551615]"}) {
    CHECK(error_of([&] { hosts_of({{"SLURM_JOB_NODELIST", bad}}); }) == Containing{"SLURM_JOB_NODELIST='"s + bad});
  }
  CHECK(error_of([] { hosts_of({{"SLURM_JOB_NODELIST", "a"}, {"SLURM_TASKS_PER_NODE", "2(x"}}); }) ==
        Containing{"SLURM_TASKS_PER_NODE"});
}

TEST_CASE("LSF's and PBS's host lists") {
  const test::TemporaryFolder folder;
  const std::string file = folder / "hosts";
  CHECK(hosts_of({{"LSB_HOSTS", "a a b"}, {"LSB_MCPU_HOSTS", "b 1 a 2"}}) == "a:2 b:1");
  CHECK(hosts_of({{"LSB_MCPU_HOSTS", "a 2 b 1 a 3 "}, {"LSB_DJOB_HOSTFILE", file}}) == "a:5 b:1");
  CHECK(error_of([&] { hosts_of({{"LSB_DJOB_HOSTFILE", file}}); }) ==
        Containing{"LSB_DJOB_HOSTFILE: cannot open " + file});
  write_file(file, "launch\nb\nb\na\n");
  for (const char* name : {"LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE", "PBS_NODEFILE"}) {
    CHECK(hosts_of({{name, file}}) == "launch:1 b:2 a:1");
  }
  CHECK(hosts_of({{"LSB_DJOB_RANKFILE", file}, {"CSM_ALLOCATION_ID", "3"}}) == "b:2 a:1");
  write_file(file, "a 0,1 0 1\na 2\nb 8,9\n");
  CHECK(hosts_of({{"LSB_AFFINITY_HOSTFILE", file}}) == "a:2 b:1");
}

TEST_CASE("host files as people save them") {
  for (const std::string& text :
       {"a\na\nb"s, "\xef\xbb\xbf"s + "a\r\na\r\nb\r\n", "a\ra\rb\r"s, "# mine\n\n  a:2  # two\n\t\nb\n"s, "a a b\n"s,
        "a,A;b,\n"s, "a slots=2 max_slots=9\nb\n"s, "a\t2\nb 1\n"s, "\"a\",2\n\"b\",1\n"s, "a\xc2\xa0slots=2\nb"s,
        "\xff\xfe"s + "a\0:\0"s + "2\0\r\0\n\0b\0"s}) {
    CHECK(text_of(parse_host_file(text)) == "a:2 b:1");
  }
  CHECK(text_of(parse_host_file("n[1,3]:2\n10.0.0.1 4\n")) == "n1:2 n3:2 10.0.0.1:4");
  CHECK(error_of([] { parse_host_file("a\r\n\r\nb slots=0\r\n"); }) == Containing{"line 3: '0' is not a count"});
  CHECK(error_of([] { parse_host_file("a\nb:2 3\n"); }) == "line 2: the count '3' follows no host");
  CHECK(error_of([] { parse_host_file("me@a\n"); }) == "line 1: 'me@a' is not a host name");
  CHECK(error_of([] { parse_host_file("# none\n"); }) == "it names no host");
  CHECK(same_host("Node1.site.org", "node1"));
  CHECK_FALSE(same_host("node10", "node1"));
}

TEST_CASE("which launches can work") {
  const Environment shell = batch + Environment{{"SLURM_STEP_ID", "4294967290"}, {"SLURM_STEP_NUM_TASKS", "4"}};
  const Environment blaunch = lsf + Environment{{"LSF_PM_TASKID", "3"}};
  for (const Environment& env : {Environment{}, batch, shell, step, blaunch, torchrun, step_pmix + torchrun}) {
    CHECK_FALSE(started_by_mpi_launcher(env));
  }
  for (const Environment& env : {step_pmix, step_pmi2, hydra, prte}) CHECK(started_by_mpi_launcher(env));
  CHECK(read_launcher(blaunch).index == 2);
  CHECK(read_launcher(blaunch + prte).launcher == Launcher::open_mpi);
  CHECK(read_launcher(step + prte).count == 2);

  const auto refusers = [](const Environment& env) {
    return concat(launch_cannot_work(env, open_mpi5) ? "5" : "", launch_cannot_work(env, open_mpi4) ? "4" : "",
                  launch_cannot_work(env, mpich) ? "M" : "");
  };
  for (const Environment& env : {Environment{}, batch, shell, blaunch, torchrun + Environment{{"WORLD_SIZE", "1"}}}) {
    CHECK(refusers(env).empty());
  }
  for (const Environment& env : {step, torchrun, step_pmix + torchrun}) CHECK(refusers(env) == "54M");
  CHECK(refusers(step + Environment{{"SLURM_STEP_NUM_TASKS", "1"}}) == "4");
  CHECK(refusers(step_pmix) == "M");
  CHECK(refusers(prte) == "M");
  CHECK(refusers(step_pmi2) == "5");
  CHECK(refusers(hydra) == "54");
  CHECK(wrong_launch_message(step, mpich, "./a") == Containing{"srun --mpi=none started 4 processes"});
  CHECK(wrong_launch_message(step, mpich, "./a") == Containing{"`srun --mpi=pmi2 ./a`"});
  CHECK(wrong_launch_message(torchrun, mpich, "./a") == Containing{"`ddpnode run --nproc-per-node 2 -- ./a`"});

  CHECK(forgotten_launcher_warning(batch, "x").value_or("") == Containing{"`srun x`"});
  CHECK(forgotten_launcher_warning(lsf, "x").value_or("") == Containing{"`blaunch x`"});
  const Environment one_node = batch + Environment{{"SLURM_JOB_NODELIST", "n1"}, {"SLURM_JOB_NUM_NODES", "1"}};
  CHECK(forgotten_launcher_warning(one_node, "x", OnEach::task).value_or("") == Containing{"has 4 tasks"});
  for (const Environment& env : {Environment{}, one_node, step, blaunch, batch + torchrun, lsf + hydra}) {
    CHECK_FALSE(forgotten_launcher_warning(env, "x"));
  }
}

TEST_CASE("the PMI and the mpiexec that fit") {
  CHECK(open_mpi5.name == "Open MPI 5.0.8");
  CHECK(mpich.name == "MPICH 5.0.0");
  const std::string listing = "MPI plugin types are...\n\tnone\n\tcray_shasta\n\tpmi2\n";
  CHECK(choose_slurm_pmi(open_mpi5, listing).empty());
  CHECK(choose_slurm_pmi(open_mpi5, "srun: none\nsrun: pmix\n") == "pmix");
  CHECK(choose_slurm_pmi(mpich, listing) == "pmi2");
  CHECK(choose_slurm_pmi(identify_mpi("MPI VERSION    : CRAY MPICH version 8.1.28"), listing) == "cray_shasta");

  const test::TemporaryFolder folder;
  const fs::path root = fs::canonical(folder.path());
  for (const char* prefix : {"ours", "other"}) {
    make_folders(root / prefix / "bin");
    File(root / prefix / "bin/mpiexec", O_CREAT | O_WRONLY, 0755).close();
  }
  MpiLibrary mpi = open_mpi5;
  mpi.file = root / "ours/lib/x86_64-linux-gnu/libmpi.so.40";
  CHECK(find_mpiexec(mpi, {{"PATH", root / "other/bin"}}) == root / "ours/bin/mpiexec");
  CHECK(find_mpiexec(open_mpi5, {{"PATH", root / "other/bin"}}) == root / "other/bin/mpiexec");
  CHECK(find_mpiexec(mpi, {{"DDPNODE_MPIEXEC", "mine"}}) == "mine");
}

TEST_CASE("counting GPUs") {
  CHECK(listed_gpus("0,3,GPU-ab,MIG-c").size() == 4);
  CHECK(listed_gpus("0,-1,2").size() == 1);
  CHECK(listed_gpus("NoDevFiles").empty());
  CHECK(parse_gpu_survey("a banner\ngpus 1 0,1\ngpus 0\n") == std::map<int, int>{{0, 0}, {1, 2}});
  CHECK(parse_slurm_gpus(
            "JobId=8 ArrayJobId=7\n  Nodes=z CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:0)\n"
            "JobId=7 ArrayJobId=7\n  Nodes=n[1-2] CPU_IDs=0 Mem=1 GRES=nvme:9,gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3)\n"
            "  Nodes=m CPU_IDs=0 Mem=1 GRES=gpu(IDX:0-3)\n  Nodes=k CPU_IDs=0 Mem=1 GRES=mps:9(IDX:0)\n",
            "7") == std::map<std::string, int>{{"n1", 3}, {"n2", 3}, {"m", 4}, {"k", 0}});
}

TEST_CASE("layouts") {
  const auto ranks = [](const std::vector<Host>& hosts, const char* nodes, const char* per_node) {
    Words words;
    for (const auto& [host, count] : choose_layout(hosts, parse_layout_wish(nodes, per_node)))
      words.push_back(concat(host.name, count));
    return join_words(words);
  };
  const std::vector<Host> cpus{{"a", 2, 8, 0}, {"b", 1, 4, 0}};
  const std::vector<Host> gpus{{"a", 1, 8, 0}, {"b", 1, 8, 4}, {"c", 1, 8, 2}};
  CHECK(ranks(cpus, "", "") == "a2 b1");
  CHECK(ranks(cpus, "1:8", "auto") == "a8 b4");
  CHECK(ranks(gpus, "", "") == "b4 c2");
  CHECK(ranks(gpus, "1", "gpu") == "b4");
  CHECK(ranks(gpus, "2", "3") == "a3 b3");
  CHECK(error_of([&] { ranks(gpus, "3", ""); }) == Containing{"asks for 3 nodes, but this job has 2 with GPUs"});
  CHECK(error_of([&] { ranks(cpus, "", "gpu"); }) == Containing{"no GPU"});
}

TEST_CASE("launch lines") {
  const auto line = [](const LaunchSite& site, const RankLayout& layout, const Environment& env) {
    return plan_as_shell_line(plan_launch(site, layout, env, {"./a"}), env);
  };
  const LaunchSite slurm{.scheduler = Scheduler::slurm, .slurm_pmi = "pmix"};
  const RankLayout even{{{"n1", 1, 32, 4}, 4}, {{"n2", 1, 32, 4}, 4}};
  CHECK(line(slurm, even, batch + Environment{{"SLURM_CPUS_PER_TASK", "32"}, {"SLURM_GPUS_PER_TASK", "4"}}) ==
        "env -u SLURM_GPUS_PER_TASK OMP_NUM_THREADS=8 srun --mpi=pmix --kill-on-bad-exit=1 --nodes=2 --ntasks=8 "
        "--ntasks-per-node=4 --distribution=block --cpus-per-task=8 --gpus=8 --cpu-bind=none --export=ALL ./a");
  CHECK(line(slurm, {{{"n1"}, 2}, {{"n2"}, 1}}, batch) == Containing{"arbitrary --nodelist=n1,n1,n2 --overcommit"});

  const Environment env{{"TOKEN", "secret"}, {"OMP_NUM_THREADS", "2"}, {"TMPDIR", "/a"}, {"CUDA_VISIBLE_DEVICES", "0"}};
  LaunchSite site{.scheduler = Scheduler::lsf, .mpi = open_mpi5, .blaunch = "blaunch"};
  CHECK(line(site, even, env) ==
        "mpiexec -n 8 --map-by slot:OVERSUBSCRIBE --bind-to none --prtemca plm_ssh_agent blaunch --prtemca "
        "plm_ssh_no_tree_spawn 1 --host n1:4,n2:4 -x OMP_NUM_THREADS -x TOKEN ./a");
  site.mpi = open_mpi4;
  CHECK(line(site, even, env) == Containing{"--mca plm_rsh_agent blaunch"});
  site.mpi = mpich;
  CHECK(line(site, even, env) ==
        "mpiexec -n 8 -bind-to none -launcher lsf -launcher-exec blaunch -hosts n1:4,n2:4 -genvlist "
        "OMP_NUM_THREADS,TOKEN ./a");

  site = {.scheduler = Scheduler::slurm, .mpi = mpich, .host = "n1"};
  const Environment per_task = batch + Environment{{"SLURM_GPUS_PER_TASK", "1"}};
  CHECK(line(site, even, per_task) == Containing{"SLURM_GPUS=8 SLURM_MPI_TYPE=none mpiexec"});
  site.mpi = open_mpi5;
  CHECK(line(site, even, per_task) == Containing{"SLURM_GPUS=4 SLURM_MPI_TYPE=none mpiexec"});

  RankLayout large;
  for (const std::string& name : expand_node_list("n[0000-4095]")) large.push_back({{name, 8, 64, 8}, 8});
  CHECK(line(slurm, large, {{"SLURM_JOB_NUM_NODES", "4096"}}).size() < 200);
}

TEST_CASE("a keeper's orders and what it makes of them") {
  KeeperOrders orders{
      {1, 3}, "n1", "20001", "/a b", {"./a", "", ":", "it's", "\\", "a\nb", "\"", std::string(40'000, 'x'), "z"}};
  const Words words = encode_orders(orders);
  CHECK(std::ranges::none_of(words,
                             [](const std::string& word) { return word.ends_with('"') || word.starts_with('-'); }));
  CHECK(decode_orders(words).command == orders.command);
  CHECK(decode_orders(words).folder == "/a b");

  Environment env = rank_environment(orders, step_pmix + Environment{{"SLURM_PROCID", "2"}, {"SLURM_LOCALID", "1"}});
  CHECK(join_words({env["RANK"], env["WORLD_SIZE"], env["LOCAL_RANK"], env["LOCAL_WORLD_SIZE"], env["GROUP_RANK"]}) ==
        "2 4 1 3 1");
  CHECK(error_of([&] {
          rank_environment(orders, step_pmix + Environment{{"SLURM_PROCID", "2"}, {"SLURM_LOCALID", "0"}});
        }) == Containing{"did not place the ranks as asked"});
}

TEST_CASE("the link hears only peers that know its secret") {
  RankLink link({{{"a"}, 1}}, true);
  const Words address = split_words(link.address());
  const File stranger = connect_to(address[0], address[1]);
  send_bytes(stranger, "guess 0 a\n9 1000\n");
  while (receive_bytes(stranger)) link.wait(10);
  CHECK_FALSE(link.reaches_all());
  CHECK(link.take_failures().empty());

  KeeperLink keeper(address, "0");
  while (!link.reaches_all()) link.wait(10);
  keeper.report(5);
  std::vector<RankFailure> failures;
  while ((failures = link.take_failures()).empty()) link.wait(10);
  CHECK(failures.front().exit_code == 5);
  CHECK_FALSE(link.all_succeeded());
}

TEST_CASE("failures that are read at once come in the order of their times") {
  RankLink link({{{"a"}, 2}}, true);
  const Words address = split_words(link.address());
  const std::array peers{connect_to(address[0], address[1]), connect_to(address[0], address[1])};
  send_bytes(peers[0], address[2] + " 0 a\n14 2000\n");
  send_bytes(peers[1], address[2] + " 1 a\n7 1000\n");
  while (!link.reaches_all()) link.wait(10);
  const std::vector<RankFailure> failures = link.take_failures();
  REQUIRE(failures.size() == 2);
  CHECK(failures.front().rank == "rank 1 on a");
}

TEST_CASE("of ranks that fail together, the first gives the exit code, and each other code gets a record") {
  struct Failing : RankChannel {
    std::vector<RankFailure> take_failures() override { return std::exchange(failures, {}); }
    std::vector<RankFailure> failures{{"rank 1", 14}, {"rank 0", 14}, {"rank 3", 7}};
  } channel;
  const test::TemporaryFolder folder;
  LogSink log;
  log.copy_to(folder / "log");
  CHECK(LaunchSupervisor({{"true"}, current_environment()}, channel, log).run() == 14);
  log.finish(ddpnode::Seconds(60));
  const Words records = split_words(read_file(folder / "log"), "\n");
  REQUIRE(records.size() == 2);
  CHECK(records[0] == Containing{"rank 1 ended with exit code 14, which ends the job"});
  CHECK(records[1] == Containing{"rank 3 ended with exit code 7 at about the same time"});
}

TEST_CASE("a program that has answered is not waited for") {
  const auto is_enough = [](const std::string& output) { return output == "answer\n"; };
  CHECK(output_of({"sh", "-c", "echo answer; exec sleep 600"}, current_environment(), ddpnode::Seconds(600),
                  is_enough) == "answer\n");
}

TEST_CASE("a program that is asked a question never meets the end of its input") {
  CHECK(output_of({"sh", "-c", "timeout 0.2 cat; echo $?"}, current_environment(), ddpnode::Seconds(60)) == "124\n");
}

TEST_CASE("the link names the hosts whose ranks have not called in") {
  RankLayout layout;
  for (const char* host : {"a", "b", "c", "d", "e", "f", "g"}) layout.push_back({{host}, 2});
  RankLink link(layout, true);
  CHECK(link.absentees() == "14 of 14 ranks, on a, b, c, d and 3 more");
  std::list<KeeperLink> keepers;
  const auto call_in = [&](std::initializer_list<int> ranks) {
    for (const int rank : ranks) {
      const auto before = link.absentees();
      keepers.emplace_back(split_words(link.address()), concat(rank));
      while (link.absentees() == before) link.wait(10);
    }
    return link.absentees();
  };
  CHECK(call_in({0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}) == "2 of 14 ranks, on b, g");
  CHECK(call_in({2, 13}) == std::nullopt);
}

TEST_CASE("a master port is neither in use nor claimed") {
  const MasterPort first(batch);
  const File server = make_socket(AF_INET);
  int taken = 0;
  {
    const MasterPort second(batch);
    taken = second.number();
    CHECK(taken != first.number());
    REQUIRE(bind_port(server, INADDR_LOOPBACK, taken));
  }
  CHECK(MasterPort(batch).number() != taken);
}

TEST_CASE("merging logs") {
  const auto at = [](int second) { return concat("2026-01-31T09:30:0", second, ".000000Z"); };
  const std::vector<std::string> logs{concat("banner\n", at(3), " c\n  its trace\n", at(1), " a"),
                                      concat("12: ", at(2), " b\r\n", at(3), " d, unlike ", at(0), "\n"), ""};
  const auto merged = merge_logs(logs);
  CHECK(Words(merged.begin(), merged.end()) == Words{"banner", at(1) + " a", "12: " + at(2) + " b", at(3) + " c",
                                                     "  its trace", at(3) + " d, unlike " + at(0)});
}

TEST_CASE("advice on cores and GPUs") {
  const auto advice = [](const std::vector<RankResources>& ranks) { return join_words(advise_on_resources(ranks)); };
  const RankResources free{{0, 1, 2, 8}, {"0", "1"}, 64};
  CHECK(describe(free) == "4 cores (0-2,8), 2 GPUs (0,1)");
  CHECK(advice({free, free}).empty());
  CHECK(advice({free}) == Containing{"1 rank for 2 GPUs"});
  CHECK(advice({{{0}, {}, 64}, {{1}, {}, 64}}) == Containing{"bound to one core of 64"});
  CHECK(advice(std::vector<RankResources>(3, {{0, 1}, {}, 2})) == Containing{"3 ranks share 2 cores"});
  CHECK(advice(std::vector<RankResources>(2, {{0, 1}, {"0"}, 2})) == Containing{"each rank sees one GPU only"});
}
