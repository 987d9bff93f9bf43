// Stages an archive that holds hello.txt, and reads that on each rank.     mpiexec -n 2 stage data.tar.gz
#include <ddpnode/staging.hpp>
#include <fstream>
#include <string>

int main(int argc, char** argv) {
  ddpnode::Job job(argc, argv);
  if (argc != 2) throw ddpnode::Error("usage: stage ARCHIVE");
  const ddpnode::StagedData data = ddpnode::stage(job, argv[1]);

  std::string word;
  std::ifstream(data.path() / "hello.txt") >> word;
  job.log().info("one of ", job.topology().size(), " ranks has read '", word, "'");
  return word == "hello" ? 0 : 1;
}
