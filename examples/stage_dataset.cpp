// Stages a data set once per node.     ddpnode run -- stage_dataset /lustre/photos.tar
#include <ddpnode/staging.hpp>

int main(int argc, char** argv) {
  const ddpnode::Job job(argc, argv);
  if (argc != 2) throw ddpnode::Error("usage: stage_dataset SOURCE");
  const ddpnode::StagedData data = ddpnode::stage(job, argv[1]);  // read once, unpacked on every node
  if (job.topology().is_node_master()) {
    job.log().info(data.path(), " holds ", data.files().size(), " files");
  }
}
