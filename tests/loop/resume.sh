#!/usr/bin/env bash
# A run that is stopped and resumed ends with the weights of an unbroken one, on three hosts.
source "$(dirname "$0")/../state/runs.sh"
in_cluster -n 3
S=/mnt/shared
hosts=node0:1,node1:1,node2:1

step "train_fashion: inside the second epoch, at its end, and on other nodes"
small_fashion "$BACKING/data" 400 # 5 steps, the last one ragged
train() { succeeds launch "$1" train_fashion --data $S/data --epochs 3 "${@:2}"; }
train $hosts
unbroken=$(cat out)
resumable=(--checkpoint-dir "$S/a run" --checkpoint-every 3 --stall-timeout 2m)
train $hosts "${resumable[@]}" --max-steps 7
stopped=$(weights)
[[ $unbroken != *"$stopped"* ]] || fail "it did not stop"
train $hosts "${resumable[@]}" --max-steps=10
contains err 'resumed at step 7 '
contains err 'epoch 2 ends at step 10'
train node2:1,node0:1,node1:1 "${resumable[@]}"
contains err 'resumed at step 10 '
equal "$(cat out)" "$unbroken"
equal "$(steps_in "$BACKING/a run")" "10 12 15"

step "wrong usage"
for words in '--epochs 1' '--data d --epochs -1' '--data d --max-steps 1.5' '--data d --checkpoint-every 5' \
  '--data d --stall-timeout 0' '--data d --stall-timeout 0,5' '--data d --checkpoint-dir=' '--data' '--date d' \
  '--data d --checkpoint-dir ~/run' $'--data d --checkpoint-dir run\r'; do
  read -ra arguments <<<"$words"
  exits_with 2 train_fashion "${arguments[@]}"
  contains err '^usage: '
done

step "on another number of ranks, each remaining sample of the epoch is seen once"
succeeds fit $hosts directory=$S/resized steps=14 show=1
cp out before
succeeds fit node1:1,node2:1 directory=$S/resized epochs=2 show=1
contains err 'saved by 3 ranks and this job has 2'
equal "$(grep -c '^epoch 1 ' out)" 72
equal "$(sed -n 's/^epoch 1 sample //p' before out | sort -n)" "$(seq 0 119)"

step "a loop without Trainer stops when the wall time is short"
own_loop() { launch $hosts checkpoint_scenarios own-loop epochs=2 "$@"; }
succeeds own_loop directory=$S/whole
unbroken=$(cat out)
DDPNODE_END_TIME=$(date +%s) start own_loop directory=$S/own
ends_with 75
contains err "preempted at step 1: the job's wall time ends in"
succeeds own_loop directory=$S/own
contains err 'resumed at step 1 '
equal "$(cat out)" "$unbroken"

step "a Trainer that is preempted before its first report still says where the time went"
DDPNODE_END_TIME=$(date +%s) start fit $hosts directory=$S/short
ends_with 75
contains err 'info: verdict: '

step "a learning rate that the program has changed is named at each resume, and no other"
succeeds fit $hosts directory=$S/rate steps=1
for steps in 2 3; do
  succeeds fit $hosts directory=$S/rate steps=$steps lr_percent=5
  contains err "warning: 'optimizer' goes on with its saved options.*lr of parameter group 0 is 0.01, not 0.05"
done
succeeds fit $hosts directory=$S/rate steps=4
lacks err warning:

step "a program that owns MPI exits with 75 too"
exits_with 75 launch $hosts checkpoint_scenarios be-preempted directory=$S/guest own_mpi=1
contains err 'preempted at step 1'

step "a loop that never saves fails at its end if the ranks have drifted apart"
succeeds launch $hosts checkpoint_scenarios never-save
fails launch $hosts checkpoint_scenarios never-save own=steps
contains err "drifted apart: rank 0 on node0 differs from rank 1 on node1, rank 2 on node2 in 'weight', 'bias'"

step "the loader follows a shard"
mkdir "$BACKING/numbers"
for number in {1..8}; do echo "$number" >"$BACKING/numbers/$number"; done
succeeds launch node0:2,node1:1 checkpoint_scenarios load-shard source=$S/numbers
contains out '^names: 8 sum to 36$'
contains out '^whole: 3 sum to 6$'
contains out '^positions: this job has staged a shard.* Set node_local'
contains out '^known: 8 sum to 12$'
