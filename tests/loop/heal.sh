#!/usr/bin/env bash
# One job of a Trainer outlives a killed rank, a frozen one and a lost node, and ends with an unbroken run's bits.
source "$(dirname "$0")/../state/runs.sh"
in_cluster -n 4 --slurm
train=(checkpoint_scenarios fit steps=60)

# strike STEP COMMAND...: once the job holds at that step.
strike() {
  await "holding at $1"
  "${@:2}"
  await "restart $((++restarts)) of 3"
  touch "go-$1"
}
signal() { kill -s "$1" "$(<"pid.$2")"; }

restarts=0
# shellcheck disable=SC2016 # each rank expands it
start salloc --quiet -N4 --no-kill ddpnode run --nnodes 3 --max-restarts 3 -- \
  bash -c 'echo $$ >pid.$RANK; exec "$@"' - "${train[@]}" directory=/mnt/shared/run hold=12,27,42
strike 12 signal KILL 2
strike 27 signal STOP 1
await 'holding at 42'
await 'step 40 is safe'
strike 42 crash node0
ends_with 0
contains err 'failure 1 of 3 cost .*: rank 2 on node2 ended with exit code 137'
contains err 'failure 2 of 3 cost .*: rank 1 on node1 has been stopped for 15 s'
contains err 'failure 3 of 3 cost .*: rank 0 on node0 has been silent for 15 s'
contains err 'resumed at step 40 '
healed=$(weights)
succeeds launch node1:1,node2:1,node3:1 "${train[@]}"
equal "$healed" "$(weights)"

step "--stall-timeout ends a job whose ranks wait for one that is in its own code, and says which"
printf 'node%s\n' 1 2 >hosts
exits_with 1 ddpnode run --hostfile hosts --stall-timeout 8 -- checkpoint_scenarios fit pace_ms=600000 slow_rank=1
contains err 'error: other ranks have waited 8.0 s for rank 1 on node2, which has read and written nothing'
