#!/usr/bin/env bash
# train_fashion is one job on two hosts, and learns the same weights, whichever way it is started.
source "$(dirname "$0")/schedulers.sh"
needs_fashion_mnist
export DATA=$FASHION_MNIST
in_cluster -n 2 --slurm --lsf 1 --gpus 2
leave_lsf_job
export PATH=$BUILD/examples:$PATH PMI
PMI=$(slurm_pmi)
small=(--ntasks-per-node=2 --gres=gpu:2)

# Weights depend on the number of ranks, and each separate job would print its own.
trained() {
  equal "$(grep -c '^test accuracy' out)" 1
  grep '^weights' out >>weights
  equal "$(sort -u weights | wc -l)" 1
}

step "sbatch and srun, with one timeline of all ranks"
DDPNODE_TRACE=trace.json slurm_job "${small[@]}" "$EXAMPLES/jobs/plain_srun.slurm" --max-steps 5 \
  --checkpoint-dir /mnt/shared/checkpoints
trained
python3 - <<'END'
import json
spans = [event for event in json.load(open("trace.json"))["traceEvents"] if event["ph"] == "X"]
for rank in range(4):
    own = [(span["cat"], span["name"]) for span in spans if span["pid"] == rank]
    assert {"staging", "ddp", "checkpoint"} <= {category for category, _ in own}, (rank, set(own))
    assert own.count(("trainer", "step")) == 5, (rank, own)
END

step "ddpnode run in Slurm"
slurm_job "${small[@]}" "$EXAMPLES/jobs/multi_node.slurm" --max-steps 5
trained

step "ddpnode run in LSF"
succeeds in_lsf_job 2 2 2 bash "$EXAMPLES/jobs/multi_node.lsf" --max-steps 5
trained

step "bare blaunch"
succeeds in_lsf_job 2 2 2 blaunch train_fashion --data "$DATA" --max-steps 5
trained
equal "$(grep -c 'hands over to mpiexec for 4 ranks on 2 hosts' err)" 1
