#!/usr/bin/env bash
# Shards of several sources, overflow, and cold nodes among warm ones.
source "$(dirname "$0")/../support/trees.sh"
in_cluster -n 3 --scratch-size 20m
nodes=(node0 node1 node2)
stage() { launch node0:1,node1:2,node2:1 ddpnode stage "$@"; }
make_tree "$BACKING/set" 40 100000
for class in a b c d; do tar -C "$BACKING/set/$class" -czf "$BACKING/$class.tar.gz" .; done
echo labels >"$BACKING/labels.csv"

step "several sources are read once"
succeeds stage '/mnt/shared/{a..d}.tar.gz'
has_tree "$BACKING/set" "$(<out)" "${nodes[@]}"
has_read $((4000000 * 102 / 100))

step "and sharded, but for those that are everywhere"
succeeds stage '/mnt/shared/*.tar.gz' /mnt/shared/labels.csv --shard --everywhere 'd/*' --everywhere '*.csv' --link /mnt/scratch/share
equal "$(for host in "${nodes[@]}"; do on "$host" ls /mnt/scratch/share/; done | sort | xargs)" \
  'a b c d d d labels.csv labels.csv labels.csv'
fails stage '/mnt/shared/*.tar.gz' --shard --everywhere 'val/*'
contains err '--everywhere val/\* matches no file'
succeeds stage '/mnt/shared/*.tar.gz' --shard --include c/aaaa --include typo
equal "$(grep -o -- '--include .* matches nothing' err)" '--include typo matches nothing'
wipe "${nodes[@]}"

step "a file with two names is read once"
mkdir "$BACKING/hub"
for name in one two; do ln -s ../set "$BACKING/hub/$name"; done
meter set bytes_read 0
succeeds stage /mnt/shared/hub
has_read $((4000000 * 102 / 100))
has_tree "$BACKING/hub" "$(<out)" "${nodes[@]}"
wipe "${nodes[@]}"

step "what does not fit on the smallest disk is linked"
on node2 mount -o remount,size=2m /mnt/scratch
fails stage /mnt/shared/set
succeeds stage /mnt/shared/set --overflow link
tree=$(<out)
has_read 2000000
contains err '2[0-9] of the 40 files of /mnt/shared/set are links'
has_tree "$BACKING/set" "$tree" "${nodes[@]}"
equal "$(on node1 readlink "$tree/d/aaaj")" /mnt/shared/set/d/aaaj
succeeds stage /mnt/shared/set --overflow link --verify --json
contains out '"files":40,.*"reused":true'
fails stage '/mnt/shared/*.tar.gz' --overflow link
contains err 'no space on scratch'
on node2 mount -o remount,size=20m /mnt/scratch
wipe "${nodes[@]}"

step "cold nodes fill from a warm one, with links and modes"
(cd "$BACKING/set" && chmod 755 a/aaaa && ln a/aaaa hard && ln -s a/aaab soft && ln -s b folder && mkdir empty &&
  touch .DS_Store _SUCCESS && tar -czf ../set.tar.gz .)
describe() { on "$1" find "$tree" ! -name added -printf '%P %M %n %l\n' | sort; }
tree=$(stage /mnt/shared/set.tar.gz)
described=$(describe node0)
on node1 touch "$tree/added"
wipe node0 node2
meter set bytes_read 0
succeeds stage /mnt/shared/set.tar.gz --json
contains err 'written to 2 of 3 disks, from the tree of rank 1 on node1'
contains out '"skipped":1,"reused":false'
has_read 0
for host in node0 node2; do
  equal "$(describe $host)" "$described"
  on $host test ! -e "$tree/added"
  on $host ddpnode cache verify
done

step "and from a sound one, if another's tree has changed"
wipe node2
on node0 sh -c "echo changed | dd of=$tree/c/aaaa conv=notrunc status=none"
succeeds stage /mnt/shared/set.tar.gz
contains err 'written to 2 of 3 disks, from the tree of rank 1 on node1'
for host in node0 node2; do on $host cmp "$BACKING/set/c/aaaa" "$tree/c/aaaa"; done
prints_nothing on node2 find /mnt/scratch -path '*/tmp/*'

step "idle trees give way, the least recently used first, and those in use do not"
wipe "${nodes[@]}"
for name in one two three; do head -c 7500000 /dev/urandom >"$BACKING/$name"; done
alone() { on node2 ddpnode stage --alone "/mnt/shared/$1"; }
sources() { on node2 ddpnode cache list | cut -f3 | xargs -rn1 basename | sort | xargs; }
for name in one two one three; do succeeds alone $name; done
contains err 'removed the idle tree of /mnt/shared/two'
equal "$(sources)" "one three"
fails on node2 flock -s "$(dirname "$(<out)" | sed 's|/cache/|/locks/|').use" \
  ddpnode stage --alone /mnt/shared/{one,two} --unpack never
contains err 'no space on scratch'
equal "$(sources)" "one three"

step "also for a source whose size shows only as it is unpacked"
head -c 12000000 /dev/zero | tr '\0' x | xz -0 >"$BACKING/text.xz"
succeeds stage /mnt/shared/text.xz
equal "$(on node2 stat -c %s "$(<out)/text") $(sources)" "12000000 text.xz three"
