# shellcheck shell=bash
# What `ddpnode run` must do under every scheduler. The caller has an allocation of 4 ranks.
source "$(dirname "${BASH_SOURCE[0]}")/../launch/common.sh"
# shellcheck disable=SC2016
AWKWARD=(: '' 'two words' --mca a b -n 9 -- '"quoted"' "it's" '$HOME `id` *' '[a,b]' $'new\nline' "back\\" --help é)

# layout [RUN_OPTION...]: prints HOST:RANKS for each node of the MPI job that `ddpnode run` starts.
layout() {
  ddpnode run "$@" -- ddpnode topology | awk 'NR > 1 {print $5, $3}' | uniq -c | awk '{print $2 ":" $1}' | xargs
}

# check_run HOSTS RUN_OPTION...
check_run() {
  local run=(ddpnode run "${@:2}" --) rank signal

  step "arguments, working directory and environment arrive unchanged"
  mkdir -p "a folder: 'odd'"
  (
    cd "a folder: 'odd'"
    export ODD=$'a "b", c;\n$d' EMPTY=''
    # shellcheck disable=SC2016
    succeeds env PATH="/first:$PATH" "${run[@]}" bash -c 'printf "%s\0" "$PWD" "$PATH" "$ODD" "${EMPTY-unset}" "$@" >"got.$RANK"' bash "${AWKWARD[@]}" {1..9000}
    printf '%s\0' "$PWD" "/first:$PATH" "$ODD" "" "${AWKWARD[@]}" {1..9000} >wanted
    for rank in 0 1 2 3; do cmp wanted "got.$rank"; done
  )

  step "the first failure ends the job and gives its exit code, with MPI and without"
  exits_with 7 "${run[@]}" "$SCENARIOS" fail
  contains err 'error: rank 3 on [^ ]+ ended with exit code 7, which ends the job'
  # shellcheck disable=SC2016
  exits_with 3 "${run[@]}" sh -c '[ $RANK = 2 ] && exit 3; exec sleep 600'
  contains err 'error: rank 2 on [^ ]+ ended with exit code 3'
  exits_with 127 "${run[@]}" ./missing
  contains err 'cannot start ./missing: No such file'

  step "the others get SIGTERM and the time to finish a save, behind a shell too, and their helpers live on meanwhile"
  cat >saver.sh <<'END'
[ "$RANK" = 3 ] && until [ -e go ]; do sleep 0.05; done && exit 3
sleep 600 &
trap 'echo "told $RANK" >&2; [ "$RANK" = 0 ] || sleep 4; kill $! && echo "saved $RANK"; exit 1' TERM
echo ready
wait
END
  # shellcheck disable=SC2016
  "${run[@]}" bash -c '[ $RANK = 2 ] || exec bash saver.sh; bash saver.sh; exit' >saving 2>&1 &
  eventually has_lines saving ready 3
  touch go
  exits_with 3 wait $!
  rm go
  equal "$(grep -E '^(told|saved)' saving | sort | xargs)" "$(echo saved\ {0..2} told\ {0..2})"

  step "a rank that is killed is the one to blame, although its peers end of that"
  # shellcheck disable=SC2016
  "${run[@]}" sh -c 'echo $$ >pid.$RANK; exec "$0" signal' "$SCENARIOS" >killed 2>&1 &
  eventually has_lines killed ready 4
  kill -9 "$(<pid.2)"
  exits_with 137 wait $!
  contains killed 'error: rank 2 on [^ ]+ ended with exit code 137 \(signal 9, SIGKILL\), which ends the job'
  lacks killed 'rank [013] on [^ ]+ ended'

  step "lines stay whole, however long, and in however many writes"
  succeeds "${run[@]}" python3 -c 'import os
for size in [3, 2000, 100000] * 20: print("rank", os.environ["RANK"] * size, "end")'
  equal "$(tr -s 0-3 <out | sort | uniq -c | xargs)" "$(echo "60 rank "{0..3}" end")"
  equal "$(wc -c <out)" $((4 * 20 * (102003 + 3 * 10)))

  step "a prompt and a progress bar show before their lines end"
  # shellcheck disable=SC2016
  "${run[@]}" sh -c 'case $RANK in 0) printf "Go on? ";; 3) printf "\r1%%\r2%%" >&2;; esac
    until [ -e answered ]; do sleep 0.05; done' >asked 2>&1 &
  eventually has_lines asked $'^(Go on\\? |\r1%\r2%)$' 2
  touch answered
  wait $!
  rm answered

  step "each warning signal reaches every rank as itself, and an interrupt ends the job"
  # shellcheck disable=SC2016
  "${run[@]}" bash -c 'for s in USR1 USR2 URG TERM; do trap "echo $RANK got $s" $s; done
    echo ready; while :; do sleep 0.05; done' >signals 2>&1 &
  (eventually has_lines signals ready 4) || fail "the launch printed: $(<signals)"
  for signal in USR1 USR2 URG TERM; do
    kill -s $signal $!
    eventually has_lines signals "got $signal" 4
  done
  equal "$(grep -c got signals)" 16
  kill -s HUP $!
  exits_with 129 wait $!

  step "8 ranks write 8,000 whole records to one pipe, which merge in time order"
  ddpnode run "${@:2}" --nproc-per-node $((8 / $1)) -- "$SCENARIOS" records 2>&1 | cat >piped
  ddpnode logs piped | "$TESTS/command/check_records.py" 8 1000
}

# shellcheck disable=SC2016
rank_variables() {
  ddpnode run "$@" -- sh -c 'echo $RANK/$WORLD_SIZE,$LOCAL_RANK/$LOCAL_WORLD_SIZE,$GROUP_RANK,$(hostname),$MASTER_ADDR' | sort | xargs
}
