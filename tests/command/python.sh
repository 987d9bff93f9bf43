#!/usr/bin/env bash
# A PyTorch script, unchanged, under `ddpnode run` and under torchrun. tests/python/ has the package's tests.
source "$(dirname "$0")/../launch/schedulers.sh"
in_cluster -n 2 --slurm --lsf 1
leave_lsf_job
echo 6 >number
tar -cf "$BACKING/data.tar" number
train=("$TESTS/command/plain_ddp.py" /mnt/shared/data.tar)

# trained RANKS: as one job, whose ranks have the mean of 0, 6, 12, ...
trained() { equal "$(grep '^rank' out | sort)" "$(seq -f "rank %g of $1 has the gradient $((3 * ($1 - 1))).0" 0 $(($1 - 1)))"; }

step "Slurm: each node stages the data once, however many ranks ask"
succeeds salloc --quiet -N2 -n3 ddpnode run -- python "${train[@]}"
trained 3
equal "$(grep 'info: staged' err | cut -d' ' -f2 | sort | xargs)" "node0 node1"

step "LSF"
succeeds in_lsf_job 2 1 0 ddpnode run -- python "${train[@]}"
trained 2

step "torchrun"
succeeds torchrun --standalone --nproc_per_node=2 "${train[@]}"
trained 2
equal "$(grep -c 'info: reused' err)" 2

step "the same options give the variables, the lines and the files that torchrun gives"
cat >speak.sh <<'END'
env | grep -E '^(ROLE_|GROUP_|LOCAL_|RANK|WORLD|TORCH_NCCL|TORCHELASTIC_(RUN|RESTART|MAX|ERROR|SIGNALS))' | sed 's/=.*attempt/=/'
echo "$1"
echo "to stderr" >&2
END
for launcher in torchrun 'ddpnode run'; do
  rm -rf logs
  # shellcheck disable=SC2016,SC2086
  succeeds $launcher --nproc-per-node 2 --master-port 29511 --rdzv-id 7 --role trainer --log-dir logs \
    -t 0:3,1:1 -r 1:2 --no-py sh speak.sh 'rank=${local_rank}'
  (cat out && grep 'to stderr' err && cd logs/7_*/ && grep -r .) | sort >"seen by $launcher"
done
contains 'seen by torchrun' '^attempt_0/1/stdout.log:ROLE_RANK=1'
diff 'seen by '*

step "a script that calls mp.spawn is told its line, which works"
cat >spawn.py <<'END'
import torch.distributed as dist, torch.multiprocessing as mp, os, time
def work(rank):
    dist.init_process_group("gloo", rank=rank, world_size=1)
    print("trained")
    time.sleep(600 if os.environ["WORLD_SIZE"] != "1" else 0)
if __name__ == "__main__":
    mp.spawn(work, nprocs=1)
END
exits_with 1 ddpnode run --nproc-per-node 2 -- python spawn.py
contains err EADDRINUSE
# shellcheck disable=SC2016
succeeds sh -c "$(sed -n 's/.* error: .* as mp.spawn does, .*`\(.*\)`$/\1/p' err)"
contains out trained

step "torchrun cannot start an MPI program"
fails timeout 60 torchrun --standalone --nproc_per_node=2 --no-python "$BUILD/examples/topology"
contains err "wrong launch: torchrun started 2 processes .* \`ddpnode run --nproc-per-node 2 -- $BUILD/examples/topology\`"
lacks out .
