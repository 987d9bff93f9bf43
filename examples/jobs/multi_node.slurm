#!/bin/bash
# Slurm, 2 nodes with 4 GPUs each:   DATA=/lustre/fashion.tar.zst sbatch multi_node.slurm
#SBATCH --job-name=fashion
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=2
#SBATCH --time=00:30:00
#SBATCH --output=fashion-%j.out
set -euo pipefail

# One rank per GPU. With exec, a signal for this script reaches them.
exec ddpnode run -- train_fashion --data "${DATA:?name the data set}" "$@"
