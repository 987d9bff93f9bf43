#!/usr/bin/env bash
# Every release must open the folders version_*, each in that version of the format. Never make them anew or change
# these values. version_2_shares is what a killed job left on a node's scratch.
source "$(dirname "$0")/runs.sh"
export DDPNODE_SCRATCH=$WORK/scratch

for run in version_1 version_2 version_2_shares; do
  step "$run opens, and a Trainer goes on from it"
  cp -r "$TESTS/state/$run" .
  succeeds "$MPIEXEC" -n 2 checkpoint_scenarios show-contents directory=$run
  common='step 20 weights b54cb0a3cd5fdd40 lr 0.01 adam 20 0.030913245 position 40'
  equal "$(sort out)" "rank 0 $common random 716"$'\n'"rank 1 $common random 495"

  succeeds "$MPIEXEC" -n 2 checkpoint_scenarios fit directory=$run epochs=2 show=1
  contains err 'epoch 2 ends at step 30'
  equal "$(grep -c '^epoch 1 sample' out)" 80
done

step "a run that stopped early, with EMA weights, an optimiser of its own from LibTorch 1.13, and the link to its best"
cp -a "$TESTS/state/version_1_stopped" stopped
succeeds "$MPIEXEC" -n 2 checkpoint_scenarios stop-early directory=stopped
equal "$(<out)" 'step 36 weights d09f114e339594eb ema 81ce6351ed75d911 momentum 0.013227555 best step-000000030-fd421ed4'
contains err 'ended this training at step 36'
lacks err early_stopping
equal "$(readlink stopped/best)" step-000000030-fd421ed4
