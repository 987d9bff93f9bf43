#!/usr/bin/env bash
# examples/train_ddp.py, unchanged, under `ddpnode run` and under torchrun.
source "$(dirname "$0")/schedulers.sh"
needs_fashion_mnist
in_cluster -n 2 --slurm --lsf 1
leave_lsf_job
tar -cf "$BACKING/fashion.tar" -C "$FASHION_MNIST" train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz
train=("$EXAMPLES/train_ddp.py" --max-steps 5 /mnt/shared/fashion.tar)

# trained RANKS MODEL: as one job, whose ranks ended with the same weights, and which published those.
trained() {
  equal "$(grep -o '^rank [0-9]* of [0-9]*' out | sort)" "$(seq -f "rank %g of $1" 0 $(($1 - 1)))"
  equal "$(sed -n 's/.*the weights sum to //p' out | sort -u | wc -l)" 1
  sed -n "s|^rank 0 .*the weights sum to |$BACKING/$2 |p" out >>published
}

step "Slurm: each node stages the data once, however many ranks ask"
succeeds salloc --quiet -N2 -n3 ddpnode run -- python "${train[@]}" /mnt/shared/slurm.pt
trained 3 slurm.pt
equal "$(grep 'info: staged' err | cut -d' ' -f2 | sort | xargs)" "node0 node1"

step "LSF"
succeeds in_lsf_job 2 1 0 ddpnode run -- python "${train[@]}" /mnt/shared/lsf.pt
trained 2 lsf.pt

step "torchrun"
succeeds torchrun --standalone --nproc_per_node=2 "${train[@]}" /mnt/shared/torchrun.pt
trained 2 torchrun.pt
equal "$(grep -c 'info: reused' err)" 2

python - <<'END'
import torch
jobs = [line.split() for line in open("published")]
assert len(jobs) == 3, jobs
for path, checksum in jobs:
    assert sum(tensor.double().sum().item() for tensor in torch.load(path).values()) == float(checksum), path
END

step "publish() keeps the only copy if the file system hangs, and none if it answers"
mkdir tmp
DDPNODE_STALL_TIMEOUT=2 TMPDIR=$WORK/tmp PYTHONPATH=$EXAMPLES on node0 python - <<'END'
import glob, os, subprocess, torch, train_ddp
model = torch.nn.Linear(2, 2)
subprocess.run(["meter", "set", "stall_writes", "1"], check=True)
try:
    train_ddp.publish(model, "/mnt/shared/stalled.pt")
    raise SystemExit("publish() reported no failure")
except RuntimeError as error:
    message = str(error)
subprocess.run(["meter", "set", "stall_writes", "0"], check=True)
train_ddp.publish(model, "/mnt/shared/published.pt")
(kept,) = glob.glob(os.environ["TMPDIR"] + "/*/model.pt")
assert message == f"the model is only in {kept} on node0", message
assert torch.load(kept)["weight"].equal(model.weight)
END

step "torchrun cannot start an MPI program"
fails timeout 60 torchrun --standalone --nproc_per_node=2 --no-python "$BUILD/examples/topology"
contains err "wrong launch: torchrun started 2 processes .* \`ddpnode run --nproc-per-node 2 -- $BUILD/examples/topology\`"
lacks out .
