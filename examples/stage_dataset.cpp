// Stages a data set once per node, and lets each rank take its part.     srun stage_dataset /lustre/photos.tar
#include <ddpnode/staging.hpp>

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  if (argc != 2) throw ddpnode::Error("usage: stage_dataset SOURCE");
  const ddpnode::StagedData data = ddpnode::stage(job, argv[1]);

  const ddpnode::Topology& t = job.topology();
  std::uintmax_t bytes = 0;
  for (std::size_t i = t.rank(); i < data.files().size(); i += t.size()) {
    bytes += std::filesystem::file_size(data.path() / data.files()[i]);
  }
  job.log().info("my part of ", data.path(), " has ", bytes, " bytes");
}
