// Each rank writes to its node's disk and sends the results home.     ddpnode run -- save_results /tmp /lustre/run7
#include <ddpnode/job.hpp>
#include <ddpnode/stage_out.hpp>
#include <fstream>

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  if (argc != 3) throw ddpnode::Error("usage: save_results LOCAL_FOLDER SHARED_FOLDER");
  const int rank = job.topology().rank();
  const std::filesystem::path local = std::filesystem::path(argv[1]) / ("results-" + std::to_string(rank));
  const std::filesystem::path shared = argv[2];
  std::filesystem::create_directories(local);

  std::ofstream(local / "epoch-1.csv") << "loss\n0.9\n";
  auto sending = ddpnode::stage_out_in_background(local / "epoch-1.csv", shared / "first-{rank}.csv");
  std::ofstream(local / "epoch-2.csv") << "loss\n0.4\n";  // the work goes on meanwhile
  sending.wait();                                         // throws if the copy failed

  const auto published = ddpnode::stage_out(local, shared / "rank-{rank}", {.replace = true});
  job.log().info("the results are in ", published);
}
