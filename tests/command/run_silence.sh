#!/usr/bin/env bash
# Nodes that fall silent and ranks that are stopped, and what only looks like that. Each case has hosts of its own, as
# each takes the better part of a minute.
# shellcheck disable=SC2016
source "$(dirname "$0")/failures.sh"
in_cluster -n 6

# launch_on 'HOST...' RUN_OPTION...: from the head host.
launch_on() {
  tr ' ' '\n' <<<"$1" >hosts
  begin ddpnode run --hostfile hosts "${@:2}" -- "${rank[@]}"
  logs '^attempt 0' 2
}

a_node_that_comes_back() {
  launch_on 'node0 node1'
  ip link set to-node1 down
  logs 'warning: rank 1 on node1 has been silent for 15 s: the host is down or cut off; still waiting, for 10'
  revive node1
  logs 'info: the job goes on'
  touch finish
  ends 0
}

a_node_that_does_not() {
  sed -i '1i trap "sleep 2; touch $WORK/saved.$RANK; exit 1" TERM' rank.sh
  launch_on 'node2 node3' --stall-timeout 20
  ip link set to-node3 down
  ends 1
  contains log 'error: rank 1 on node3 has been silent for 20 s: .*, which ends the job'
  [[ -e saved.0 ]] || fail "rank 0 could not save"
  eventually test -e saved.1 # its keeper has lost `ddpnode run`
}

a_stopped_rank() {
  printf '#!/bin/sh\nprintf "Process $4: python --password x\\nThread $4 (idle)\\n    step (train.py:7)\\n"\n' >py-spy
  chmod +x py-spy
  PATH=$PWD:$PATH launch_on 'node4 node5' --stall-timeout 20
  kill -STOP "$(<pid.1)"
  ends 1
  contains log 'warning: rank 1 on node5 has been stopped for 15 s; still waiting, for 20 s in all'
  contains log "warning: rank 1 on node5: Thread $(<pid.1) "
  contains log 'warning: rank 1 on node5:     step \(train.py:7\)'
  contains log 'error: rank 1 on node5 has been stopped for 20 s, which ends the job'
  lacks log 'password|rank 0 on'
  eventually is_gone "$(<pid.1)"
}

# is_no_failure_for_20_s: and then the job ends well, once `go_on` has run.
is_no_failure_for_20_s() {
  sleep 20
  "$@"
  sleep 3
  touch finish
  ends 0
  lacks log 'warning|error|attempt 1'
}

a_suspended_job() {
  launch_on 'node4 node5' --max-restarts 1
  local all=("$(<pid.0)" "$(<pid.1)" "$(keeper_of 0)" "$(keeper_of 1)")
  kill -STOP "${all[@]}"
  is_no_failure_for_20_s kill -CONT "${all[@]}"
}

a_suspended_launcher() {
  launch_on 'node4 node5' --max-restarts 1
  kill -STOP "$started"
  is_no_failure_for_20_s kill -CONT "$started"
}

a_debugger() {
  launch_on 'node4 node5' --max-restarts 1 --stall-timeout 5
  # PTRACE_SEIZE, then PTRACE_INTERRUPT. The tracer's end lets the process go on.
  python3 -c 'import ctypes, sys, time
for request in 0x4206, 0x4207: assert ctypes.CDLL(None).ptrace(request, int(sys.argv[1]), 0, 0) == 0
time.sleep(600)' "$(<pid.1)" &
  eventually grep -q 'State:.t' "/proc/$(<pid.1)/status"
  is_no_failure_for_20_s kill $!
}

cases=(a_node_that_comes_back a_node_that_does_not a_stopped_rank a_suspended_job a_suspended_launcher a_debugger)
jobs=()
for name in "${cases[@]}"; do
  mkdir "$name"
  cp rank.sh "$name"
  (
    trap - EXIT
    cd "$name" && WORK=$PWD && rank=(sh "$PWD/rank.sh")
    "$name"
  ) &
  jobs+=($!)
done
for number in "${!cases[@]}"; do wait "${jobs[number]}" || fail "in ${cases[number]}"; done
