#!/bin/bash
# Trains on 2 nodes through crashes, freezes and a lost node, and for longer than the wall time.
#     DATA=/lustre/fashion.tar.zst RUN=/lustre/run7 EPOCHS=500 sbatch restart.slurm
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=2
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append

exec ddpnode run --nnodes 2 --max-restarts 3 --requeue -- train_fashion --data "${DATA:?}" --epochs "${EPOCHS:-10}" \
  --checkpoint-dir "${RUN:?}" --checkpoint-every 1000
