#!/bin/bash
# Trains for longer than the wall time allows: the job saves in time, goes back into the queue and resumes.
#     DATA=/lustre/fashion.tar.zst RUN=/lustre/run7 EPOCHS=500 sbatch requeue.slurm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# The signal goes to the ranks, five minutes before the limit: allow for a step and two saves. They save, and exit with
# 75. A job that you cancel saves too, but is not requeued.
exec ddpnode run --requeue -- train_fashion --data "${DATA:?}" --epochs "${EPOCHS:-10}" \
  --checkpoint-dir "${RUN:?}" --checkpoint-every 1000
