#!/usr/bin/env bash
# Ranks are killed and nodes lose power at random moments, also while the file system hangs or is full. No checkpoint is
# ever torn, and none is lost that was safe, or on two nodes' scratch.     [SEED=N] [ROUNDS=N] crashes.sh
source "$(dirname "$0")/../state/runs.sh"
in_cluster -n 3
RANDOM=${SEED:=1}
echo "SEED=$SEED"
meter set latency_us 200
meter set host_rate 40000000

last_number() { sed -En "s/.*$1 ([0-9]+)$2.*/\1/p" out err | sort -n | tail -n 1; }
pause() { sleep "$((RANDOM % $1))e-3"; }
has_ended() { [[ ! -e /proc/$1 || $(<"/proc/$1/stat") == *") Z "* ]] 2>/dev/null; }

troubles=(none none stall_writes stall_meta quota)
nodes=(node0 node1 node2)
promised=0 from_scratch=0 cut_short=0
for ((round = 0; round <= ${ROUNDS:=20}; ++round)); do
  ((round % 16 != 15)) || nodes=("${nodes[@]:1}" "${nodes[0]}") # each share is now on another rank's node
  rm -f pids
  # shellcheck disable=SC2016 # each rank expands it
  start "$MPIEXEC" -n 4 -host "${nodes[0]}:1,${nodes[1]}:2,${nodes[2]}:1" bash -c 'echo $$ >>pids; exec "$@"' - \
    "$BUILD/tests/checkpoint/saving_rank" /mnt/shared/run
  await '^resumed|error'
  lacks err 'error|torn|damaged|passing over|truncated'
  resumed=$(last_number ^resumed '$')
  ((resumed >= promised)) || fail "step $promised was promised, but round $round resumed at $resumed"$'\n'"$(cat err)"
  if grep -q 'resumed at .* from /mnt/scratch' err; then from_scratch=$((from_scratch + 1)); fi

  trouble=${troubles[RANDOM % 5]} victim=$((RANDOM % 8))
  pause 200
  case $trouble in
    quota) meter set quota $(($(meter get bytes_written) + 1 + RANDOM * 100)) ;;
    stall*) meter set "$trouble" 1 ;;
  esac
  pause 300
  mapfile -t pids <pids
  if ((victim < 4)); then
    crash "node$((victim % 3))"
  elif ((victim < 6)); then
    kill -9 "${pids[RANDOM % 4]}"
  fi
  ((victim >= 6)) || pause 100 # the others go on for a moment
  kill -9 "${pids[@]}" "$started" 2>/dev/null || true
  wait "$started" 2>/dev/null || true
  for pid in "${pids[@]}"; do eventually has_ended "$pid"; done
  [[ $trouble == none ]] || meter set "$trouble" 0
  ((victim >= 4)) || revive "node$((victim % 3))"

  for step in "$resumed" "$(last_number step ' is safe in')" "$(last_number 'twice on scratch' '$')"; do
    ((${step:-0} <= promised)) || promised=$step
  done
  [[ -z $(find "$BACKING/run" -maxdepth 1 -name '.step-*') ]] || cut_short=$((cut_short + 1))
  echo "round $round: resumed at $resumed; $trouble, victim $victim; step $promised is promised"
done
echo "$cut_short kills cut a save short, and $from_scratch jobs resumed from scratch"
((cut_short > ROUNDS / 2 && from_scratch > ROUNDS / 4)) || fail "the kills missed what they are meant to hit"
