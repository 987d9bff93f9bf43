// The parts of tools/ that need no launcher.
#include <launch/environments.hpp>
#include <list>
#include <numeric>
#include <support/helpers.hpp>

#include "../../tools/doctor/resources.hpp"
#include "../../tools/launcher/keeper.hpp"
#include "../../tools/launcher/launch.hpp"
#include "../../tools/launcher/supervisor.hpp"
#include "../../tools/logs/merge.hpp"
#include "../../tools/run/rendezvous.hpp"
#include "failure_cases.hpp"
#include "network_cases.hpp"

using namespace test::launch;
using test::Containing;
using test::error_of;

TEST_CASE("what Slurm says about its PMIs, GPUs and tasks") {
  const std::string listing = "MPI plugin types are...\n\tnone\n\tcray_shasta\n\tpmi2\n";
  CHECK(choose_slurm_pmi(open_mpi5, listing, {}).empty());
  CHECK(choose_slurm_pmi(open_mpi5, "srun: none\nsrun: pmix\n", {}) == "pmix");
  CHECK(choose_slurm_pmi(mpich, listing, {}) == "pmi2");
  CHECK(choose_slurm_pmi(cray_mpi, listing, {}) == "cray_shasta");
  CHECK(choose_slurm_pmi({MpiFamily::none}, listing, {}) == "none");
  CHECK(choose_slurm_pmi(intel_mpi, listing, {}).empty());
  CHECK(choose_slurm_pmi(intel_mpi, listing, {{"I_MPI_PMI_LIBRARY", "/usr/lib/libpmi2.so"}}) == "pmi2");
  CHECK(choose_slurm_pmi(intel_mpi, listing + "pmix", {{"I_MPI_PMI_LIBRARY", "/usr/lib/libpmix.so.2"}}) == "pmix");
  CHECK(parse_slurm_gpus(
            "JobId=8 ArrayJobId=7\n  Nodes=z CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:0)\n"
            "JobId=7 ArrayJobId=7\n  Nodes=n[1-2] CPU_IDs=0 Mem=1 GRES=nvme:9,gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3)\n"
            "  Nodes=m CPU_IDs=0 Mem=1 GRES=gpu(IDX:0-3)\n  Nodes=k CPU_IDs=0 Mem=1 GRES=mps:9(IDX:0)\n",
            "7") == std::map<std::string, int>{{"n1", 3}, {"n2", 3}, {"m", 4}, {"k", 0}});
  CHECK(compress_counts(expand_counts("2(x3),1,4(x2)")) == "2(x3),1,4(x2)");
}

TEST_CASE("a node in two parts of a job counts for the first") {
  CHECK(parse_slurm_gpus("JobId=7 HetJobId=7\n  Nodes=a CPU_IDs=0 Mem=1 GRES=gpu(IDX:0-3)\n"
                         "JobId=8 HetJobId=7\n  Nodes=a,b CPU_IDs=1 Mem=1 GRES=gpu(IDX:4)\n",
                         "7") == std::map<std::string, int>{{"a", 4}, {"b", 1}});
  CHECK(hosts_in_several_parts({{"SLURM_JOB_NODELIST_HET_GROUP_0", "n[1-2]"},
                                {"SLURM_JOB_NODELIST_HET_GROUP_1", "n[2-3]"}}) == Words{"n2"});
  CHECK(hosts_in_several_parts(batch).empty());
}

TEST_CASE("layouts") {
  const auto ranks = [](const std::vector<Host>& hosts, const char* nodes, const char* per_node) {
    Words words;
    for (const auto& [host, count] : choose_layout(hosts, parse_layout_options(nodes, per_node)))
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
  const auto line = [](Launch launch, const RankLayout& layout, const Environment& env) {
    launch.layout = layout;
    return plan_as_shell_line(plan_launch(launch, env, {"./a"}), env);
  };
  const Launch slurm{.mpiexec = {.scheduler = Scheduler::slurm}, .slurm_pmi = "pmix"};
  const RankLayout even{{{"n1", 1, 32, 4}, 4}, {{"n2", 1, 32, 4}, 4}};
  CHECK(line(slurm, even, batch + Environment{{"SLURM_CPUS_PER_TASK", "32"}, {"SLURM_GPUS_PER_TASK", "4"}}) ==
        "env -u SLURM_GPUS_PER_TASK OMP_NUM_THREADS=8 srun --mpi=pmix --kill-on-bad-exit=1 --nodes=2 --ntasks=8 "
        "--ntasks-per-node=4 --distribution=block --cpus-per-task=8 --gpus=8 --cpu-bind=none --export=ALL ./a");
  CHECK(line(slurm, {{{"n1"}, 2}, {{"n2"}, 1}}, batch) == Containing{"arbitrary --nodelist=n1,n1,n2 --overcommit"});

  const Environment env{{"TOKEN", "secret"}, {"OMP_NUM_THREADS", "2"}, {"TMPDIR", "/a"}, {"CUDA_VISIBLE_DEVICES", "0"}};
  Launch launch{.mpiexec = {.scheduler = Scheduler::lsf, .mpi = open_mpi5, .blaunch = "blaunch"}};
  CHECK(line(launch, even, env) ==
        "mpiexec -n 8 --map-by slot:OVERSUBSCRIBE --bind-to none --prtemca plm_ssh_agent blaunch --prtemca "
        "plm_ssh_no_tree_spawn 1 --host n1:4,n2:4 -x OMP_NUM_THREADS -x TOKEN ./a");
  launch.mpiexec.mpi = open_mpi4;
  CHECK(line(launch, even, env) == Containing{"--mca plm_rsh_agent blaunch"});
  launch.mpiexec.mpi = mpich;
  CHECK(line(launch, even, env) ==
        "mpiexec -n 8 -bind-to none -launcher lsf -launcher-exec blaunch -hosts n1:4,n2:4 -genvlist "
        "OMP_NUM_THREADS,TOKEN ./a");

  launch = {.mpiexec = {.scheduler = Scheduler::slurm, .mpi = mpich}, .own_host = "n1"};
  const Environment per_task = batch + Environment{{"SLURM_GPUS_PER_TASK", "1"}};
  CHECK(line(launch, even, per_task) == Containing{"SLURM_GPUS=8 SLURM_MPI_TYPE=none mpiexec"});
  launch.mpiexec.mpi = open_mpi5;
  CHECK(line(launch, even, per_task) == Containing{"SLURM_GPUS=4 SLURM_MPI_TYPE=none mpiexec"});

  RankLayout large;
  for (const std::string& name : expand_node_list("n[0000-4095]")) large.push_back({{name, 8, 64, 8}, 8});
  CHECK(line(slurm, large, {{"SLURM_JOB_NUM_NODES", "4096"}}).size() < 200);
}

TEST_CASE("the lines of Cray PALS and Intel MPI") {
  const auto line = [](const Mpiexec& mpiexec, const RankLayout& layout) {
    const Environment env{{"OMP_NUM_THREADS", "2"}, {"TMPDIR", "/a"}};
    return plan_as_shell_line(plan_launch({.mpiexec = mpiexec, .layout = layout}, env, {"./a", "b"}), env);
  };
  const RankLayout even{{{"n1"}, 4}, {{"n2"}, 4}};
  const RankLayout uneven{{{"n1"}, 2}, {{"n2"}, 1}};
  const std::string pals = " -n 8 --ppn 4 --hosts n1,n2 --cpu-bind none --no-transfer --envlist OMP_NUM_THREADS ./a b";
  CHECK(line({Scheduler::pbs, cray_mpi}, even) == "mpiexec" + pals);
  CHECK(line({Scheduler::pbs, mpich, "/opt/cray/pals/1.4/bin/mpiexec"}, even) ==
        "/opt/cray/pals/1.4/bin/mpiexec" + pals);
  CHECK(error_of([&] { line({Scheduler::pbs, cray_mpi}, uneven); }) == Containing{"cannot start n1:2,n2:1"});

  const std::string intel = "env I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=off I_MPI_PIN=off mpiexec ";
  const std::string list = "-genvlist I_MPI_JOB_RESPECT_PROCESS_PLACEMENT,I_MPI_PIN,OMP_NUM_THREADS ";
  CHECK(line({Scheduler::none, intel_mpi}, {even[0]}) == intel + "-n 4 ./a b");
  CHECK(line({Scheduler::lsf, intel_mpi, "mpiexec", "blaunch"}, even) ==
        intel + list + "-bootstrap lsf -bootstrap-exec blaunch -hosts n1,n2 -ppn 4 -n 8 ./a b");
  CHECK(line({Scheduler::slurm, intel_mpi}, even) == Containing{" -bootstrap slurm -hosts n1,n2 "});
  CHECK(line({Scheduler::pbs, intel_mpi}, uneven) == intel + list + "-host n1 -n 2 ./a b : -host n2 -n 1 ./a b");
}

TEST_CASE("a keeper under Cray PALS, which gives no size") {
  const LaunchMessage orders{"orders", {{"ranks", "2,2"}}};
  Environment env = rank_environment(orders, pals);
  CHECK(join_words({env["RANK"], env["WORLD_SIZE"], env["LOCAL_RANK"]}) == "3 4 1");
  for (const Environment& wrong : {Environment{{"PALS_LOCAL_RANKID", "0"}}, Environment{{"PMI_SIZE", "8"}}}) {
    CHECK(error_of([&] { rank_environment(orders, pals + wrong); }) == Containing{"Cray PALS did not place"});
  }
}

TEST_CASE("what PBS has granted") {
  const PbsJob job = parse_pbs_job(
      "Job Id: 7.pbs\n    exec_host = a/0*8+b/0*8+b/1*4+c/0\n"
      "    exec_vnode = (a:ncpus=8:mem=1kb:ngpus=1)+(b[0]:ncpus=4:ngpus=1+b[1]:ncp\n\tus=4:ngpus=1)+(b[2]:ncpus=4)+(c:n"
      "\n\tcpus=1)\n    Resource_List.select = 1:ncpus=8:ngpus=1\n");
  CHECK_FALSE(job.names_threads);
  CHECK(parse_pbs_job("    Resource_List.select = 2:ncpus=8:ompth\n\treads=2\n").names_threads);
  const auto granted = [](const PbsJob& grant, const Environment& env) {
    std::vector<Host> hosts{{"a.site.org", 1, 1, 1}, {"b.site.org", 2, 2, 8}, {"c.site.org", 1, 1, 8}};
    Words words = apply_pbs_grant(hosts, grant, 1, env);
    for (const Host& host : hosts) words.push_back(concat(host.cores, '/', host.gpus));
    return join_words(words);
  };
  CHECK(granted(job, {}) == "b.site.org c.site.org 8/1 12/2 1/0");
  CHECK(granted(parse_pbs_job("cannot start qstat"), {{"NCPUS", "6"}}) == "b.site.org c.site.org 6/1 6/1 6/1");

  std::vector<Host> renamed{{"a-ib", 1, 1, 4}, {"10.0.0.2", 1, 1, 4}};
  CHECK(apply_pbs_grant(renamed, job, 4, {}).empty());
  CHECK(renamed[0].gpus + renamed[1].gpus == 8);
}

TEST_CASE("messages arrive whole and in order, wherever a read cuts them") {
  std::string bytes(256, '\0');
  std::iota(bytes.begin(), bytes.end(), '\0');
  const LaunchMessage first{"first", {{"text", bytes + "%41"}, {"count", -3}, {"on", true}}, bytes + "\nbytes=9\n"};
  const std::string stream = concat(message_line(first), '\n', first.body, "second\n");
  for (std::size_t cut = 0; cut <= stream.size(); ++cut) {
    std::vector<LaunchMessage> got;
    std::string unread;
    for (const std::string& part : {stream.substr(0, cut), stream.substr(cut)}) {
      for (unread += part; const auto message = take_message(unread);) got.push_back(*message);
    }
    REQUIRE(got.size() == 2);
    CHECK(got[0].text("text") == bytes + "%41");
    CHECK(got[0].body == first.body);
    CHECK(concat(got[0].number("count"), got[0].flag("on"), got[1].flag("on"), got[1].kind, unread) ==
          "-3truefalsesecond");
  }
  std::string endless = "a bytes=18446744073709551615\nb";
  CHECK_FALSE(take_message(endless));
}

TEST_CASE("a channel keeps what does not fit, and cuts no message") {
  auto [from, to] = make_pipe();
  ::fcntl(to.descriptor(), F_SETFL, O_NONBLOCK);
  Channel reader(std::move(from));
  Channel writer(std::move(to));
  const std::string large(1U << 20U, 'x');
  CHECK(writer.send({"large", {}, large}));
  CHECK(writer.send({"small"}));
  Words got;
  for (; got.size() < 2; reader.read()) {
    REQUIRE(writer.flush());
    while (const auto message = reader.next()) got.push_back(concat(message->kind, message->body == large));
  }
  CHECK(got == Words{"largetrue", "smallfalse"});
  writer = Channel();
  CHECK_FALSE(reader.await());
}

TEST_CASE("a keeper's orders and what it makes of them") {
  const Words command{"./a", "", ":", "it's", "\\", "a\nb", "\"", std::string(40'000, '-'), std::string(100'000, ' '),
                      "\""};
  LaunchMessage orders{"orders", {{"ranks", "1,3"}, {"folder", "/a b"}}};
  for (const std::string& word : command) orders.fields.emplace_back("command", word);
  const Words words = as_arguments(orders);
  CHECK(std::ranges::none_of(words, [](const std::string& word) {
    return word.ends_with('"') || word.starts_with('-') || word.size() > 20'000;
  }));
  CHECK(from_arguments(words).list("command") == command);
  CHECK(from_arguments(words).text("folder") == "/a b");

  Environment env = rank_environment(orders, step_pmix + Environment{{"SLURM_PROCID", "2"}, {"SLURM_LOCALID", "1"}});
  CHECK(join_words({env["RANK"], env["WORLD_SIZE"], env["LOCAL_RANK"], env["LOCAL_WORLD_SIZE"], env["GROUP_RANK"]}) ==
        "2 4 1 3 1");
  CHECK(error_of([&] {
          rank_environment(orders, step_pmix + Environment{{"SLURM_PROCID", "2"}, {"SLURM_LOCALID", "0"}});
        }) == Containing{"did not place the ranks as asked"});
}

TEST_CASE("the link hears only peers that know its secret") {
  const LogSink log;
  RankLink link({{{"a"}, 1}}, true, log);
  const Words address = split_words(link.address());
  for (const std::string& text : {std::string("hello secret=guess rank=0 host=a\nexit code=9 time=1000\n"),
                                  std::string(20'000, 'x'), "hello bytes=99999\n" + std::string(20'000, 'x')}) {
    Channel stranger(connect_to(address[0], address[1]));
    REQUIRE(write_all(stranger.descriptor(), text));
    for (; stranger; stranger.read()) link.wait(10);
  }
  CHECK_FALSE(link.reaches_all());
  CHECK(link.failures().empty());

  KeeperLink keeper(link.address(), 0);
  while (!link.reaches_all()) link.wait(10);
  keeper.send({"exit", {{"code", 5}}});
  std::vector<RankFailure> failures;
  while ((failures = link.failures()).empty()) link.wait(10);
  CHECK(failures.front().exit_code == 5);
  CHECK_FALSE(link.all_succeeded());
}

TEST_CASE("the rank to blame, from what the keepers say and the launcher's exit code") {
  const auto verdict = [](const Words& reports, int launcher_code) {
    Words lines;
    const CallLog log(LogSink(), [&](ddpnode::LogLevel, std::string_view line) { lines.emplace_back(line); });
    RankLink link({{{"a"}, static_cast<int>(reports.size())}}, true, log);
    const Words address = split_words(link.address());
    for (std::size_t rank = 0; rank < reports.size(); ++rank) {
      connect_to(address[0], address[1])
          .write(concat("hello secret=", address[2], " rank=", rank, " host=a\n", reports[rank]));
    }
    while (!link.reaches_all()) link.wait(10);
    const int code =
        LinkedSupervisor({{"sh", "-c", concat("exit ", launcher_code)}, current_environment()}, link, log).run();
    return concat(code, ": ", join_words(lines, "; "));
  };
  CHECK(verdict(
            {"exit code=3 time=2000\n", "exit code=7 time=1000\n", "exit code=7 time=3000\n", "exit code=0 time=500\n"},
            1) ==
        "7: rank 1 on a ended with exit code 7, which ends the job; "
        "rank 0 on a ended with exit code 3 at about the same time, and may be the cause");
  CHECK(verdict({"exit code=14 time=1000\n", "exit code=7 time=2000\n"}, 14) ==
        "7: rank 1 on a ended with exit code 7, which ends the job");
  CHECK(verdict({"exit code=14 time=1000\n", "terminated\n"}, 14) ==
        "14: rank 0 on a ended with exit code 14, which ends the job");

  const std::string killed =
      "137: rank 1 on a ended with exit code 137 (signal 9, SIGKILL), which ends the job. "
      "If nobody killed it, its host or its job ran out of memory";
  CHECK(verdict({"exit code=1 time=1000\n", "killed time=2000\nexit code=137 time=2000\n"}, 1) == killed);
  CHECK(verdict({"exit code=14 time=1000\n", "killed time=2000\n", "killed time=3000\n"}, 137) == killed);
  CHECK(verdict({"killed time=3000\n", "killed time=2000\n"}, 14) == killed);
  CHECK(verdict({"terminated\n", ""}, 137) == killed);

  // A launcher's exit code 0 is no rank's success.
  CHECK(verdict({"exit code=0 time=1000\n", "exit code=0 time=2000\n"}, 0) == "0: ");
  for (const char* other : {"", "terminated\n", "killed time=1000\n"}) {
    CHECK(verdict({"exit code=0 time=1000\nexit code=0 time=1000\n", other}, 0) ==
          "1: the launcher has ended with exit code 0, but no success was reported by 1 of 2 ranks, on a. "
          "A host may be lost");
  }

  // Ranks that the launcher killed with their keepers, as after MPI_Abort.
  CHECK(verdict({"killed time=1000\n", ""}, 5) == "5: ");
  CHECK(verdict({"", "killed time=1000\n"}, 137) == "137: the ranks were killed together. The first was rank 1 on a");
  const std::string aborted = "5: rank 1 on a ended with exit code 5, which ends the job";
  CHECK(verdict({"killed time=1000\n", "exit code=5 time=2000\n", "killed time=1000\n"}, 137) == aborted);
  CHECK(verdict({"killed time=3000\n", "exit code=5 time=2000\n"}, 137) == aborted);

  // That cannot be told from a kill by name, which hits a rank and its keeper.
  CHECK(verdict({"killed time=1000\n", "exit code=5 time=2000\n"}, 137) ==
        aborted +
            "; rank 0 on a ended with exit code 137 (signal 9, SIGKILL) "
            "just before, with its keeper, and may be the cause");
}

TEST_CASE("receipts are taken out of a launcher's stderr, wherever a read cuts it") {
  const std::string plain = concat("\036 b ", receipt_start, "7x\n");
  const std::string stream = concat("a", receipt_start, "12\n", plain, receipt_start, "0\nc");
  for (std::size_t cut = 0; cut <= stream.size(); ++cut) {
    std::set<std::int64_t> ranks;
    std::string unread = stream.substr(0, cut);
    std::string text = take_receipts(unread, ranks);
    unread += stream.substr(cut);
    text += take_receipts(unread, ranks);
    CHECK(text == concat("a", plain, "c"));
    CHECK(ranks == std::set<std::int64_t>{0, 12});
  }
}

TEST_CASE("what torchrun's rendezvous options say about rank 0's address") {
  const auto master = [](const Rendezvous& given, bool standalone = false, bool is_master = true) {
    const Endpoint named = named_master(given, standalone, is_master);
    return concat(named.host, ' ', named.port);
  };
  CHECK(master({.master_address = "[::1]", .master_port = 5}) == "::1 5");
  CHECK(master({.endpoint = "[::1]:7", .master_address = "a", .master_port = 5}) == "::1 7");
  CHECK(master({.endpoint = "a:7"}, true) == " 0");
  CHECK(master({.backend = "c10d", .endpoint = "a:7", .local_address = "b"}) == "b 0");
  CHECK(master({.backend = "c10d", .local_address = "b"}, false, false) == " 0");
}

TEST_CASE("one launcher for each host, as torchrun needs, never runs a rank twice") {
  const Launch first{.layout = {{{"a"}, 1}, {{"b"}, 1}}, .sees_whole_job = true};
  const Launch later{.layout = first.layout, .is_on_later_host = true, .sees_whole_job = true};
  const Launch alone{.layout = {first.layout[0]}};
  const auto refusal = [](const Rendezvous& given, const Launch& launch, const char* nodes = "") {
    return failure_of([&] { refuse_copies(given, {parse_layout_options(nodes, "")}, launch, {}); }).value_or("none");
  };
  const Rendezvous elastic{.backend = "c10d", .endpoint = "a:29400", .id = random_token()};
  CHECK(refusal({.node_rank = 0}, first) == "none");
  CHECK(refusal(elastic, first, "1:4") == "none");
  CHECK(refusal({}, later) == "none");
  CHECK(refusal(elastic, alone, "1") == "none");
  CHECK(refusal({.endpoint = "localhost:0"}, alone, "1:4") == "none");
  CHECK(refusal({.node_rank = 1}, first) == Containing{"--node-rank is 1. torchrun is started on each host"});
  CHECK(refusal({.node_rank = 0}, later) == Containing{"not the job's first host"});
  CHECK(refusal(elastic, later) == Containing{"not the job's first host"});
  CHECK(refusal(elastic, alone, "1:4") == Containing{"only 1 host can be seen from here"});
  const File running = refuse_copies(elastic, {}, first, {});
  CHECK(refusal(elastic, first) == Containing{"another `ddpnode run` on this host"});
}

TEST_CASE("the variables of another job are not believed") {
  const Environment script{{"SLURM_JOB_ID", "8"}, {"ENVIRONMENT", "BATCH"}, {"SLURM_GTIDS", "0"}};
  CHECK(read_launcher(step + script).launcher == Launcher::none);
  CHECK(read_launcher(step + script + Environment{{"SLURM_UMASK", "0022"}}).count == 4);
  const Environment parts{{"SLURM_JOB_ID_HET_GROUP_0", "7"}, {"SLURM_JOB_NODELIST_HET_GROUP_0", "x"}};
  CHECK(read_allocation(batch + parts).hosts.front().name == "x");
  CHECK(read_allocation(batch + parts + script).hosts.front().name == "n1");

  const LaunchMessage orders{"orders", {{"ranks", 2}, {"master", "a"}, {"id", "id"}}};
  const Environment rank = rank_environment(orders, lsf + prte + Environment{{"LSF_PM_TASKID", "2"}});
  CHECK(without_other_jobs(rank) == rank);
  Environment without_scheduler = rank;
  without_scheduler.erase("LSB_JOBID");
  CHECK(launcher_rank(without_scheduler) == 1);

  const Environment next = rank + Environment{{"LSB_JOBID", "10"}};
  CHECK(read_launcher(next).launcher == Launcher::none);
  CHECK(launcher_rank(next) == std::nullopt);
  CHECK_FALSE(has_any(without_other_jobs(next), "DDPNODE_RUN MASTER_ADDR"));
  CHECK(launcher_rank(next + Environment{{"OMPI_COMM_WORLD_RANK", "0"}}) == 0);
  CHECK(read_launcher(next + Environment{{"PMIX_NAMESPACE", "new"}}).launcher == Launcher::open_mpi);
  CHECK(read_launcher(next + torchrun).launcher == Launcher::torchrun);
  CHECK(launcher_rank(next + Environment{{"RANK", "3"}, {"WORLD_SIZE", "4"}}) == 3);
}

TEST_CASE("lines of several sources") {
  LineCutter cutter;
  CHECK(cutter.add("sum ").empty());
  CHECK(cutter.add("4\n\nnext") == "sum 4\n\n");
  CHECK(cutter.add(std::string(LineCutter::longest_line, 'x')).size() == LineCutter::longest_line + 4);
  CHECK_FALSE(cutter.holds_any());

  LineJoiner joiner;
  const auto join = [&](std::size_t source, const char* text) { return joiner.join(source, {0, "[p]:", "L ", text}); };
  CHECK(join(1, "a\r\n\nName? ") == "[p]:L a\r\n[p]:L \n[p]:L Name? ");
  CHECK(join(1, "b\n\r1%\r2%") == "b\n\r[p]:L 1%\r[p]:L 2%");
  CHECK(join(2, "2026-01-31T09:30:00.000000Z a rank 2 info: b\n") ==
        "\n[p]:2026-01-31T09:30:00.000000Z a rank 2 info: b\n");
  CHECK(join(2, "2026-01-31T09:30:00.000000Z its own\n") == "[p]:L 2026-01-31T09:30:00.000000Z its own\n");
  CHECK(join(1, "\nc") == "[p]:L c");
  CHECK(joiner.end_line() == "\n");
  CHECK(joiner.end_line().empty());
  CHECK(fill_template("${rank}$rank/$$rank $ranks ${rank $", {{"rank", "3"}}) == "33/$rank $ranks ${rank $");
}

TEST_CASE("the link names the hosts whose ranks have not called in") {
  RankLayout layout;
  for (const char* host : {"a", "b", "c", "d", "e", "f", "g"}) layout.push_back({{host}, 2});
  const LogSink log;
  RankLink link(layout, true, log);
  CHECK(link.absentees() == "14 of 14 ranks, on a, b, c, d and 3 more");
  std::list<KeeperLink> keepers;
  const auto call_in = [&](std::initializer_list<int> ranks) {
    for (const int rank : ranks) {
      const auto before = link.absentees();
      keepers.emplace_back(link.address(), rank);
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
  for (const char* prefix : {"[rank1]", "[a0]:", "node0/1 "}) CHECK(time_of_record(prefix + at(1)) == at(1));
  CHECK(time_of_record("it began at " + at(1)).empty());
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
