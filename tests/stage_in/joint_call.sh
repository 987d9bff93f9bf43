#!/usr/bin/env bash
# Processes of one job that stage alone on one node, at the same time, do the work once: the listing too.
source "$(dirname "$0")/../support/trees.sh"
in_cluster -n 1
make_tree "$BACKING/set" 400 100

has_lock() { compgen -G '/mnt/scratch/*/locks/*.call' >/dev/null; }
has_lock_open() { [[ -n $(find "/proc/$1/fd" -lname '*.call') ]]; }

# gather ARGUMENT...: a leader, which is stopped at its work, and seven processes that wait for it.
gather() {
  meter set latency_us 50000
  ddpnode stage --alone /mnt/shared/set "$@" >out.0 2>err.0 &
  leader=$!
  eventually has_lock
  kill -STOP $leader
  meter set latency_us 0
  followers=()
  for number in {1..7}; do
    ddpnode stage --alone /mnt/shared/set "$@" >"out.$number" 2>"err.$number" &
    followers+=($!)
  done
  for follower in "${followers[@]}"; do eventually has_lock_open "$follower"; done
  meter set meta_ops 0
}
# A file costs a look-up and a stat in each listing: the leader's, and one for all who came after it began.
have_shared_listings() { (($(meter get meta_ops) < 5 * 400)) || fail "$(meter get meta_ops) metadata calls for 400 files"; }
all_have_the_tree() {
  for follower in "${followers[@]}"; do wait "$follower"; done
  equal "$(sort -u out.[1-7])" "$tree"
  diff -r "$BACKING/set" "$tree"
  prints_nothing find /mnt/scratch -path '*/locks/*'
}

step "eight processes ask the shared file system no more than two do"
tree=$(ddpnode stage --alone /mnt/shared/set)
gather
kill -CONT $leader
wait $leader
all_have_the_tree
have_shared_listings

step "one with another cache limit, which can give another tree, does not join them"
gather
succeeds ddpnode stage --alone /mnt/shared/set --cache-limit 1G
kill -CONT $leader
wait $leader
all_have_the_tree

step "one of them goes on when the leader is killed"
rm -r "$tree"
gather
kill -KILL $leader
wait $leader || true
all_have_the_tree
equal "$(cat err.[1-7] | grep -c 'info: staged')" 1

step "they share an error too"
gather --link "$BACKING/set/a/aaaa"
kill -CONT $leader
for process in $leader "${followers[@]}"; do exits_with 1 wait "$process"; done
equal "$(cat err.* | grep -c 'aaaa exists and is no symbolic link')" 8
have_shared_listings

step "none gets a listing from before it began"
rm -r "$BACKING/set"/[b-d]
tree=$(ddpnode stage --alone /mnt/shared/set)
meter set latency_us 50000
meter set meta_ops 0
ddpnode stage --alone /mnt/shared/set >out.0 2>err.0 &
leader=$!
is_past_the_top() { (($(meter get meta_ops) > 20)); }
eventually is_past_the_top
kill -STOP $leader
meter set latency_us 0
echo new >"$BACKING/set/new"
ddpnode stage --alone /mnt/shared/set >out.1 2>err.1 &
eventually has_lock_open $!
kill -CONT $leader
wait $! $leader
equal "$(<out.0) $(<"$(<out.1)/new")" "$tree new"
