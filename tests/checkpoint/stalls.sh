#!/usr/bin/env bash
# Checkpoints while the shared file system hangs.
source "$(dirname "$0")/../state/runs.sh"
in_cluster -n 2
S=/mnt/shared
hosts=node0:1,node1:1

has_sent_all() { [[ $(steps_in /mnt/scratch "$1") != *5* ]]; }

# hang SWITCH: once the started run, which holds at step 7, has step 5 in its directory.
hang() {
  await "step 5 is safe in $S"
  await 'holding at 7'
  for node in node0 node1; do eventually has_sent_all $node; done
  meter set "$1" 1
  touch go-7
}

step "training goes on, the log names the stall, scratch stays bounded, and the newest drains on recovery"
start fit $hosts directory=$S/a second="$WORK/second-a" steps=60 hold=7,58 timeout=10
hang stall_writes
await 'holding at 58'
await "write of $S/a/.*step-.* has stalled for .* on node0, with .* done; meanwhile the checkpoint of step 55 is"
await "step 55 is safe in $WORK/second-a"
equal "$(steps_in "$BACKING/a")" 5
# Each node has its own share and the other's second copy, also of the checkpoint that it had begun to send.
has_newest() { [[ $(steps_in /mnt/scratch "$1") =~ ^([0-9]+\ [0-9]+\ )?45\ 45\ 50\ 50\ 55\ 55$ ]]; }
for node in node0 node1; do eventually has_newest $node; done
meter set stall_writes 0
await "step 55 is safe in $S/a"
touch go-58
ends_with 0
unbroken=$(weights)
equal "$(steps_in "$BACKING/a")" "50 55 60"
equal "$(steps_in second-a)" "50 55 60"
prints_nothing steps_in /mnt/scratch node0

step "a job whose last checkpoint is only on scratch fails, and says where that is"
# The error is that of the rank whose time runs out first, so rank 1 gets more.
# shellcheck disable=SC2016 # each rank expands it
start launch $hosts bash -c 'exec "$@" timeout=$((OMPI_COMM_WORLD_RANK == 0 ? 5 : 20))' - \
  checkpoint_scenarios fit directory=$S/b steps=20 hold=7
hang stall_meta
ends_with 1
contains err 'step 20 is only on scratch, in /mnt/scratch/.*/step-000000020-[0-9a-f]+ on node0 \(one of 2 shares\); .* stalled for'
lacks out weights
meter set stall_meta 0

step "the next job finds it there, although rank 0 is on another node"
succeeds fit node1:1,node0:1 directory=$S/b steps=60
contains err 'resumed at step 20 from /mnt/scratch/.* and 1 other share'
equal "$(weights)" "$unbroken"
prints_nothing steps_in /mnt/scratch node0

step "with a second directory the job succeeds, and resumes from there on a new node"
start fit $hosts directory=$S/c second="$WORK/second-c" steps=20 hold=7 timeout=5
hang stall
ends_with 0
contains err "step 20 is safe in $WORK/second-c, but not all is saved; .* has stalled for"
meter set stall 0
on node1 find /mnt/scratch -mindepth 1 -delete
succeeds fit node1:2 directory=$S/c second="$WORK/second-c" steps=60
contains err "resumed at step 20 from $WORK/second-c/"
equal "$(weights)" "$unbroken"

step "a checkpoint that is on its way arrives, though a rank throws"
meter set rate 4000000
printf 'node0 slots=1\nnode1 slots=1\n' >hosts
for thrower in 0 1; do
  fails ddpnode run --hostfile hosts -- checkpoint_scenarios throw-after-save directory=$S/thrown-$thrower thrower=$thrower
  equal "$(steps_in "$BACKING/thrown-$thrower")" 1
done
meter set rate 0

step "a rank that has caught SIGTERM does not wait out the time-out for a silent one"
# shellcheck disable=SC2016 # each rank expands it
start launch $hosts bash -c 'echo $$ >pid-$OMPI_COMM_WORLD_RANK; exec "$@"' - \
  checkpoint_scenarios fit directory=$S/silent hold=7
await 'holding at 7'
kill -STOP "$(<pid-1)"
kill -TERM "$(<pid-0)"
touch go-7
await 'got SIGTERM, and rank 1 on node1 is silent'
ends_with 1

step "a program that forgets to wait fails too"
meter set stall_writes 1
fails launch $hosts checkpoint_scenarios forget-to-wait directory=$S/d
contains err 'step 1 is only on scratch'
fails launch $hosts checkpoint_scenarios forget-to-wait directory=$S/d2 own_mpi=1
contains err 'step 1 is only on scratch'

step "a result that cannot be printed is a failure, and neither it nor the metrics file holds up the end"
small_fashion data 100
to_hung_file() { on node0 bash -c "exec \"\$@\" >$S/result" - "$@"; }
exits_with 1 to_hung_file timeout 60 train_fashion --data "$WORK/data" --metrics $S/metrics --stall-timeout 3
contains err 'evaluated [0-9]+ samples'
contains err 'error: waiting .* for a write to standard output'

step "a directory that does not answer at the start is no reason to start afresh"
meter set stall_meta 1
fails fit $hosts directory=$S/a steps=70 timeout=2
contains err "cannot use $S/a for checkpoints: .* has stalled for"
