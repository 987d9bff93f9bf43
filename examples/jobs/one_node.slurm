#!/bin/bash
# Slurm, one node with 4 GPUs:   DATA=/lustre/fashion.tar.zst sbatch one_node.slurm
#SBATCH --job-name=fashion
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00
#SBATCH --output=fashion-%j.out
set -euo pipefail

# One rank per GPU, which divide the task's CPUs. With exec, a signal for this script reaches them.
exec ddpnode run -- train_fashion --data "${DATA:?name the data set}" "$@"
