#!/usr/bin/env bash
# ddpnode stage-out, from several hosts to a shared file system that fails, fills up, crawls and hangs.
source "$(dirname "$0")/../support/script.sh"
in_cluster -n 2
S=/mnt/shared

# make_run FOLDER: a few files with new random content
make_run() {
  mkdir -p "$1/shards"
  head -c 3000000 /dev/urandom >"$1/model"
  for shard in 0 1 2 3 4 5; do head -c 20000 /dev/urandom >"$1/shards/$shard"; done
}
same() { diff -r "$1" "$2" >&2 || fail "line ${BASH_LINENO[0]}: $1 and $2 differ"; }
hidden() { find "$BACKING" -name '*.ddpnode-*' -prune; }
is_tidy() { prints_nothing hidden; }
has_written() { (($(meter get bytes_written) >= $1)); }
# send HOST ARGUMENT...: starts a sender in the background. It notes its process id in ./pid.
send() {
  rm -f pid out err
  # shellcheck disable=SC2016
  on "$1" bash -c 'echo $$ >pid; exec ddpnode stage-out "$@"' - "${@:2}" >out 2>err &
}
kill_sender() {
  eventually test -s pid
  kill -9 "$(<pid)" 2>/dev/null || true
  wait $! 2>/dev/null || true
}
make_run old
make_run new

step "the result goes to stdout; wrong usage is exit code 2, failure 1"
succeeds on node0 ddpnode stage-out old $S/run
equal "$(cat out err)" $S/run
same old "$BACKING/run"
exits_with 2 on node0 ddpnode stage-out old
exits_with 2 on node0 ddpnode stage-out old $S/x --stall-timeout 0
exits_with 1 on node0 ddpnode stage-out new $S/run
contains err '/mnt/shared/run exists.*--replace'
same old "$BACKING/run"

step "a final slash does not mean 'into' for a folder, and a warning says what went"
succeeds on node0 ddpnode stage-out old $S/run/ --replace
contains err "warning: replaced the folder $S/run and all that it held: model, shards\\. .* name $S/run/old$"
same old "$BACKING/run"

step "eight ranks send their files to one new folder at once"
for rank in {0..7}; do head -c 500000 /dev/urandom >"part$rank"; done
# shellcheck disable=SC2016
succeeds launch node0:4,node1:4 bash -c 'mine=part${OMPI_COMM_WORLD_RANK:-$PMI_RANK}
  ddpnode stage-out $mine /mnt/shared/all/ && ddpnode stage-out $mine "/mnt/shared/by/{host}/{rank}.pt"'
for rank in {0..7}; do
  same "part$rank" "$BACKING/all/part$rank"
  same "part$rank" "$BACKING/by/node$((rank / 4))/$rank.pt"
done
is_tidy

step "the example"
succeeds on node0 "$BUILD/examples/save_results" /mnt/scratch $S/unlaunched
contains "$BACKING/unlaunched/rank-0/epoch-2.csv" 0.4
succeeds launch node0:1,node1:2 "$BUILD/examples/save_results" /mnt/scratch $S/example
equal "$(cd "$BACKING/example" && echo *2.csv rank-2/*)" "first-2.csv rank-2/epoch-1.csv rank-2/epoch-2.csv"

step "of eight that send a folder to one name, one wins; with --replace all succeed"
for rank in {0..7}; do mkdir "from$rank" && echo "$rank" | tee "from$rank"/{a,b,c} >/dev/null; done
race() {
  for rank in {0..7}; do
    { on "node$((rank % 2))" ddpnode stage-out "from$rank" $S/race "$@" >/dev/null 2>&1 && echo "$rank"; } &
  done
  wait
}
meter set latency_us 2000
winner=$(race)
same "from$winner" "$BACKING/race"
equal "$(race --replace | sort | xargs)" "0 1 2 3 4 5 6 7"
meter set latency_us 0
same "from$(<"$BACKING/race/a")" "$BACKING/race"
is_tidy

step "passing errors are retried, lasting ones are named"
meter set fail_writes 3
succeeds on node0 ddpnode stage-out old/model $S/model
contains err 'warning: cannot write /mnt/shared/model: Input/output error; trying again'
same old/model "$BACKING/model"
meter set bytes_written 0
meter set quota 1000000
fails on node0 ddpnode stage-out new/model $S/model
contains err 'on node0: error: cannot stage out .*new/model .*cannot write /mnt/shared/model: Disk quota exceeded'
fails on node0 ddpnode stage-out new $S/run --replace
contains err 'error: .*Disk quota exceeded'
meter set quota 0
same old/model "$BACKING/model"
same old "$BACKING/run"
is_tidy

step "a stall is named, then fails, and leaves the old version"
meter set stall_writes 1
fails on node1 ddpnode stage-out new/model $S/model --stall-timeout 2
contains err 'warning: write of /mnt/shared/model has stalled .* on node1, with 0 B done'
contains err 'error: .*write of /mnt/shared/model has stalled'
meter set stall_writes 0
meter set stall_meta 1
fails on node1 ddpnode stage-out new $S/run --replace --stall-timeout 1
contains err 'error: .* of /mnt/shared.* has stalled'
meter set stall_meta 0
same old/model "$BACKING/model"
same old "$BACKING/run"

step "a stall that ends in time costs nothing, and the next sender clears up"
meter set stall 1
send node1 new/model $S/model --stall-timeout 8
eventually grep -qs 'still waiting' err
meter set stall 0
wait $! || fail "$(cat err)"
same new/model "$BACKING/model"
is_tidy

step "slow is not stuck: the whole takes twice the time-out and more"
head -c 200000 /dev/urandom >small
meter set rate 50000
succeeds on node0 ddpnode stage-out small $S/small --stall-timeout 3
meter set rate 0
same small "$BACKING/small"

step "a kill in mid-copy leaves the old version"
meter set bytes_written 0
meter set rate 500000
send node0 new $S/run --replace
eventually has_written 300000
kill_sender
meter set rate 0
same old "$BACKING/run"
[[ -n $(hidden) ]] || fail "the kill came too late"

step "beside 5,000 other files a rank makes no more calls, lists nothing, and still clears up after a kill"
mkdir "$BACKING"/{bare,crowded}
(cd "$BACKING/crowded" && touch other-{1..5000})
# cost KEY FOLDER: what one file adds to that counter
cost() {
  meter set "$1" 0
  succeeds on node1 ddpnode stage-out old/shards/0 "$S/$2/$1-{rank}"
  meter get "$1"
}
for rank in 0 3; do
  bare=$(RANK=$rank cost meta_ops bare) crowded=$(RANK=$rank cost meta_ops crowded)
  echo "rank $rank: $bare metadata calls alone, $crowded beside the files"
  ((crowded < 2 * bare)) || fail "the cost grows with the folder"
done
equal "$(RANK=3 cost names_listed crowded)" 0
for next in 3:crowded/model 0:crowded/another; do
  meter set bytes_written 0
  meter set rate 500000
  RANK=3 send node0 new/model $S/crowded/model
  eventually has_written 100000
  kill_sender
  meter set rate 0
  [[ -n $(compgen -G "$BACKING/crowded/.model.ddpnode-part-*") ]] || fail "the kill came too late"
  RANK=${next%:*} succeeds on node0 ddpnode stage-out old/model "$S/${next#*:}"
  prints_nothing find "$BACKING/crowded" -name '.*'
done
rm -r "$BACKING/crowded"

step "a kill between the two renames is undone by the next call, from another host"
mkdir tiny && echo tiny >tiny/file
is_aside() { compgen -G "$BACKING/.run.ddpnode-old-*" >/dev/null; }
for try in {1..10}; do
  meter set latency_us 50000
  send node0 tiny $S/run --replace
  until is_aside || ! kill -0 $! 2>/dev/null; do :; done
  meter set stall_meta 1
  kill_sender
  meter set stall_meta 0
  meter set latency_us 0
  [[ -e $BACKING/run ]] || break
  ((try < 10)) || fail "never hit the gap between the renames"
  succeeds on node0 ddpnode stage-out old $S/run --replace
done
fails on node1 ddpnode stage-out no-such-folder $S/run
contains err 'put back /mnt/shared/run'
same old "$BACKING/run"

step "killed at any moment, one version is whole"
meter set latency_us 5000
versions=(old new)
seed=1
echo "seed $seed"
RANDOM=$seed
# Whether the latest sender has a copy under way, a folder set aside, or one in the trash.
is_at_work() { [[ -s pid ]] && compgen -G "$BACKING/.run.ddpnode-*-$(<pid)-*" >/dev/null; }
# begin VERSION: starts a sender, and counts its metadata calls from when it is at work
begin() {
  send node0 "$1" $S/run --replace
  until is_at_work || ! kill -0 $! 2>/dev/null; do sleep 0.002; done
  meter set meta_ops 0
}
# The kills are aimed by that count, since the time that the work takes changes with the machine's load.
begin new
wait $! || fail "$(cat err)"
calls=$(meter get meta_ops)
hits=0
for round in {1..15}; do
  begin "${versions[round % 2]}"
  aim=$((calls * (RANDOM % 90) / 100))
  until (($(meter get meta_ops) >= aim)) || ! kill -0 $! 2>/dev/null; do :; done
  kill_sender
  if is_at_work; then hits=$((hits + 1)); fi
  fails on node0 ddpnode stage-out no-such-folder $S/run
  diff -rq old "$BACKING/run" >/dev/null || same new "$BACKING/run"
done
echo "$hits of 15 kills hit the work, which takes $calls metadata calls"
((hits >= 8)) || fail "most kills missed the work"
succeeds on node0 ddpnode stage-out new $S/run --replace
same new "$BACKING/run"
is_tidy

step "a program that gives up on a stall goes on, and its abandoned copy is never published"
meter set latency_us 0
succeeds on node1 "$BUILD/tests/stage_out/test_stage_out" --no-skip --test-suite=cluster
contains out 'test cases: +2 \| +2 passed'

step "a failure that nobody waited for is no success, and SIGTERM waits for what is under way"
exit_case() { on node1 "$BUILD/tests/stage_out/test_stage_out" --no-skip --test-suite=exit "--test-case=$1*"; }
exits_with 1 exit_case 'a failure'
contains out 'test cases: +1 \| +1 passed'
succeeds exit_case 'a cancelled'
contains out 'test cases: +1 \| +1 passed'
meter set latency_us 20000
exits_with 143 exit_case SIGTERM
equal "$(cat "$BACKING/last")" "last words"
