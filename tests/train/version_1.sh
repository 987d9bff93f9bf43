#!/usr/bin/env bash
# Every release must open version_1/, a checkpoint in format version 1. Never make it anew or change these values.
source "$(dirname "$0")/runs.sh"
export DDPNODE_SCRATCH=$WORK/scratch
cp -r "$TESTS/train/version_1" run

succeeds "$MPIEXEC" -n 2 checkpoint_scenarios show-contents directory=run
common='step 20 weights b54cb0a3cd5fdd40 lr 0.01 adam 20 0.030913245 position 40'
equal "$(sort out)" "rank 0 $common random 716"$'\n'"rank 1 $common random 495"

step "a Trainer goes on from it"
succeeds "$MPIEXEC" -n 2 checkpoint_scenarios fit directory=run epochs=2 show=1
contains err 'epoch 2 ends at step 30'
equal "$(grep -c '^epoch 1 sample' out)" 80
