#!/usr/bin/env bash
# kill -9 at 20 random moments, while a checkpoint is nearly always being written, changes no bit of the result.
source "$(dirname "$0")/runs.sh"
in_cluster -n 3
RANDOM=${SEED:=1}
echo "SEED=$SEED"
run=(checkpoint_scenarios fit directory=/mnt/shared/run every=2 width=2000 pace_ms=10)
meter set latency_us 500

safe=0
for round in {1..20}; do
  hosts=node0:1,node1:1,node2:1
  ((round <= 10)) || hosts=node1:1,node2:1,node0:1 # what the old rank 0 left on its scratch is another rank's now
  rm -f pids
  # shellcheck disable=SC2016
  start launch "$hosts" bash -c 'echo $$ >>pids; exec "$@"' - "${run[@]}"
  if ((round % 4 == 0)); then await 'resumed at'; else await 'is safe'; fi
  sleep "0.$(printf %03d $((RANDOM % (round % 4 == 0 ? 30 : 400))))"
  mapfile -t pids <pids
  ((round % 5 != 0)) || pids=("${pids[RANDOM % 3]}") # the launcher ends the others
  kill -9 "${pids[@]}" 2>/dev/null || true
  ! wait "$started" || fail "a killed job reported success"
  while read -r pid; do eventually test ! -e "/proc/$pid"; done <pids

  lacks err 'damaged|passing over|truncated'
  resumed=$(sed -En 's/.*resumed at step ([0-9]+).*/\1/p' err)
  ((${resumed:-0} >= safe)) || fail "step $safe was safe, but round $round resumed at '$resumed'"
  safe=$(steps_in "$BACKING/run" | awk '{print $NF}')
  echo "round $round: resumed at ${resumed:-the start}, step $safe is safe"
done

meter set latency_us 0
last=$((safe + 100))
succeeds launch "$hosts" "${run[@]}" pace_ms=0 steps=$last
resumed=$(cat out)
contains out "^step $last weights"
prints_nothing find "$BACKING/run" -mindepth 1 -name '.*'
for node in node{0..2}; do prints_nothing steps_in /mnt/scratch "$node"; done
succeeds fit "$hosts" width=2000 steps=$last
equal "$(cat out)" "$resumed"
