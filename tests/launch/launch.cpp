// The parts of cluster/ and launch/ that need no launcher.
#include <ddpnode/detail/launch/mistakes.hpp>
#include <ddpnode/detail/launch/prepare.hpp>
#include <ddpnode/detail/launch/slurm_fence.hpp>
#include <launch/environments.hpp>
#include <support/helpers.hpp>

#include "host_file_cases.hpp"

using namespace std::string_literals;
using namespace test::launch;
using test::Containing;
using test::error_of;

namespace {

std::string hosts_of(const Environment& env) { return text_of(read_allocation(env).hosts); }

}  // namespace

TEST_CASE("only Open MPI needs Slurm's ring, and not if somebody has chosen") {
  CHECK(needs_ring_fence(open_mpi5, batch));
  CHECK_FALSE(needs_ring_fence(open_mpi5, batch + Environment{{"SLURM_PMIX_FENCE", "tree"}}));
  CHECK(needs_ring_fence(open_mpi4, batch));
  CHECK_FALSE(needs_ring_fence(mpich, batch));
}

TEST_CASE("Slurm's node lists and task counts") {
  CHECK(join_words(expand_node_list("n[0-2,128],login")) == "n0 n1 n2 n128 login");
  CHECK(join_words(expand_node_list("n[0008-0010],m[9-10],k[099-100]")) == "n0008 n0009 n0010 m9 m10 k099 k100");
  CHECK(join_words(expand_node_list("r[0-1]_b[6-7]-ib.x")) == "r0_b6-ib.x r0_b7-ib.x r1_b6-ib.x r1_b7-ib.x");
  CHECK(expand_node_list("n[0000-4095]").size() == 4096);
  CHECK(hosts_of({{"SLURM_JOB_NODELIST", "n[1-4]"}, {"SLURM_TASKS_PER_NODE", "2(x3),1"}}) == "n1:2 n2:2 n3:2 n4:1");
  CHECK(hosts_of({{"SLURM_NODELIST", "b,a,b"}}) == "b:2 a:1");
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
  for (const char* nothing : {"", "\r\n", "# none\n"}) {
    write_file(file, nothing);
    CHECK(hosts_of({{"LSB_MCPU_HOSTS", "server 2 b 1"}, {"LSB_DJOB_HOSTFILE", file}}) == "server:2 b:1");
    CHECK(error_of([&] { hosts_of({{"LSB_DJOB_HOSTFILE", file}}); }) == Containing{"LSB_DJOB_HOSTFILE names no host"});
  }
  write_file(file, "launch\nb\nb\na\n");
  for (const char* name : {"LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE", "PBS_NODEFILE"}) {
    CHECK(hosts_of({{name, file}}) == "launch:1 b:2 a:1");
  }
  CHECK(hosts_of({{"LSB_DJOB_RANKFILE", file}, {"CSM_ALLOCATION_ID", "3"}}) == "b:2 a:1");
  for (const char* name : {"LSB_DJOB_HOSTFILE", "PBS_NODEFILE"}) {
    write_file(file, "server\nnode\n28\n28\n");
    CHECK(hosts_of({{name, file}}) == "server:1 node:1 28:2");
    write_file(file, "a\nb slots=2\n");
    CHECK(error_of([&] { hosts_of({{name, file}}); }) == Containing{"line 2: 'b slots=2' is not a host name"});
  }
  CHECK(hosts_of({{"LSB_HOSTS", "a 28 28"}}) == "a:1 28:2");
  CHECK(hosts_of({{"LSB_MCPU_HOSTS", "27 2 28 4"}}) == "27:2 28:4");
  CHECK(error_of([] { hosts_of({{"LSB_MCPU_HOSTS", "a 2 b"}}); }) == Containing{"not pairs of a host and a count"});
  write_file(file, "a 0,1 0 1\na 2\nb 8,9\n");
  CHECK(hosts_of({{"LSB_AFFINITY_HOSTFILE", file}}) == "a:2 b:1");
}

TEST_CASE("a process without a Job goes by the innermost launcher's rank") {
  CHECK(launcher_rank({}) == std::nullopt);
  CHECK(launcher_rank({{"SLURM_PROCID", "1"}, {"OMPI_COMM_WORLD_RANK", "5"}}) == 5);
  CHECK(launcher_rank({{"SLURM_PROCID", "1"}, {"RANK", "7"}, {"WORLD_SIZE", "8"}}) == 7);
  CHECK(launcher_rank({{"SLURM_PROCID", "1"}, {"RANK", "7"}}) == 1);
  CHECK(launcher_rank({{"RANK", "7"}}) == 7);
  CHECK(launcher_rank({{"LSF_PM_TASKID", "1"}}) == 0);
  CHECK(launcher_rank({{"LSF_PM_TASKID", "1"}, {"JSM_NAMESPACE_RANK", "3"}}) == 3);
  CHECK(launcher_rank({{"PMI_RANK", "../x"}}) == std::nullopt);
  CHECK(launcher_rank(batch) == 0);
  CHECK(launcher_rank(step_pmix + hydra) == 1);
  CHECK(launcher_rank(step_pmix + Environment{{"RANK", "7"}, {"WORLD_SIZE", "8"}}) == 7);

  // Another launcher inside the step, and then what a surrounding step has left.
  const Environment task = step + Environment{{"SLURM_PROCID", "2"}};
  CHECK(launcher_rank(task + Environment{{"PMIX_RANK", "9"}, {"PMIX_NAMESPACE", "prterun-n1-5@1"}}) == 9);
  CHECK(launcher_rank(task + Environment{{"PMI_RANK", "9"}}) == 9);
  CHECK(launcher_rank(task + Environment{{"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "slurm.pmix.7.0"}}) == 2);
  CHECK(launcher_rank(task + Environment{{"PMI_RANK", "0"}, {"PMI_JOBID", "7.0"}}) == 2);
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

TEST_CASE("Cray's and Intel's launches") {
  const Environment shasta = step + Environment{{"PALS_RANKID", "0"}, {"PMI_CONTROL_PORT", "1"}};  // to Slurm 22.05
  CHECK(read_launcher(shasta).name == "srun --mpi=cray_shasta");
  CHECK(read_launcher(pals).name == "Cray PALS");
  CHECK(launcher_rank({{"PALS_RANKID", "3"}}) == 3);
  for (const Environment& env : {shasta, pals}) CHECK_FALSE(launch_cannot_work(env, cray_mpi));
  CHECK(launch_cannot_work(shasta, open_mpi5));
  const Environment inner = environment_for_ranks({}, shasta + Environment{{"PALS_PMI", "pmix"}});
  CHECK(read_launcher(inner).name == "srun --mpi=none");
  CHECK(inner.contains("PALS_PMI"));

  CHECK(intel_mpi.name == "Intel MPI 2021.17");
  CHECK(wrong_launch_message(step_pmi2, intel_mpi, "./a") == Containing{"mpiexec -n 4 ./a`"});
}

TEST_CASE("the mpiexec that fits") {
  CHECK(open_mpi5.name == "Open MPI 5.0.8");
  CHECK(mpich.name == "MPICH 5.0.0");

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
  CHECK(parse_gpu_listing("a banner\ngpus 1 0,1\ngpus 0\n") == std::map<int, int>{{0, 0}, {1, 2}});
}

TEST_CASE("a program that has answered is not waited for") {
  const auto is_enough = [](const std::string& output) { return output == "answer\n"; };
  CHECK(output_of({"sh", "-c", "echo answer; exec sleep 600"}, current_environment(), ddpnode::Seconds(600),
                  is_enough) == "answer\n");
}

TEST_CASE("a program that is asked a question never meets the end of its input") {
  CHECK(output_of({"sh", "-c", "timeout 0.2 cat; echo $?"}, current_environment(), ddpnode::Seconds(60)) == "124\n");
}
