#!/bin/bash
# Slurm without `ddpnode run`, 2 nodes with 4 GPUs each:   DATA=/lustre/fashion.tar.zst sbatch plain_srun.slurm
# Ask for as many tasks per node as GPUs. Not --gpus-per-task: it hides the other GPUs from each rank, and NCCL can
# fail without them.
#SBATCH --job-name=fashion
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=2
#SBATCH --time=00:30:00
#SBATCH --output=fashion-%j.out
set -euo pipefail

# PMI is pmix for Open MPI and pmi2 for MPICH. Some versions of srun do not inherit --cpus-per-task.
exec srun --mpi="${PMI:-pmix}" --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  train_fashion --data "${DATA:?name the data set}" "$@"
