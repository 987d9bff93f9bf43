#!/usr/bin/env bash
# examples/jobs/requeue.lsf in the stand-in for an LSF job. The test plays LSF's part: it signals, and runs it again.
source "$(dirname "$0")/runs.sh"
in_cluster -n 2 --lsf 2
export DATA=/mnt/shared/data RUN=/mnt/shared/run EPOCHS=1000000
small_fashion "$BACKING/data" 400 # 4 steps
job=$TESTS/../examples/jobs/requeue.lsf
requeue_code=$(sed -n 's/^#BSUB -Q "\(.*\)"/\1/p' "$job")

step "the run limit is near"
MINUTES=1 start bash "$job"
ends_with "$requeue_code"
contains err "preempted at step 1: the job's wall time ends in"

step "SIGUSR2 to the job script"
start bash "$job"
await 'epoch 1 ends'
contains err 'resumed at step 1 '
kill -USR2 "$started"
ends_with "$requeue_code"
stopped=$(sed -En 's/.*preempted at step ([0-9]+): .* got SIGUSR.*/\1/p' err | sort -u)

step "the last run ends like an unbroken one"
EPOCHS=$((stopped / 4 + 2))
succeeds bash "$job"
contains err "resumed at step $stopped "
resumed=$(cat out)
succeeds ddpnode run -- train_fashion --data $DATA --epochs "$EPOCHS"
equal "$(cat out)" "$resumed"
