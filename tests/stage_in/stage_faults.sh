#!/usr/bin/env bash
# Staging goes wrong on real hosts: all ranks say the same, and nothing is left.
source "$(dirname "$0")/../support/trees.sh"
in_cluster -n 3 --scratch-size 100m
nodes=(node0 node1 node2)
stage() { launch node0:2,node1:1,node2:1 "${noting_pid[@]}" ddpnode stage "$@"; }
make_tree "$BACKING/set" 80 100000
tar -C "$BACKING/set" -czf "$BACKING/set.tgz" .
mkdir zeros
head -c 30M /dev/zero | split -b 1M - zeros/
tar -cf - zeros | zstd -q >"$BACKING/zeros.tar.zst"

# all_say REGEX: four ranks, one error.
all_say() {
  equal "$(grep -aEc " rank [0-3] error: .*$1" err || cat err)" 4
  equal "$(sed -n 's/.* rank [0-3] error: //p' err | sort -u | wc -l)" 1
  holds_nothing "${nodes[@]}"
}
is_writing() { [[ -n $(on node1 find /mnt/scratch -path '*/tree/*' -type f) ]]; }

step "a missing source"
fails stage /mnt/shared/gone.tar
all_say 'node0.*/mnt/shared/gone.tar: No such file'

step "a source that one node cannot see"
for node in node0 node1; do on "$node" cp "$BACKING/set.tgz" /dev/shm; done
fails stage /dev/shm/set.tgz
all_say 'node2.*/dev/shm/set.tgz: No such file'

step "a corrupt source"
cp "$BACKING/set.tgz" "$BACKING/bad.tgz"
printf damage | dd of="$BACKING/bad.tgz" bs=1 seek=5000000 conv=notrunc status=none
fails stage /mnt/shared/bad.tgz
all_say 'node.*/mnt/shared/bad.tgz.*damaged'

step "one node's scratch is too small, known at once or found on the way"
on node1 mount -o remount,size=5m /mnt/scratch
meter set bytes_read 0
fails stage /mnt/shared/set.tgz
all_say 'node1.*no space on scratch for 8.0 MB: /mnt/scratch .*has 5.2 MB free'
has_read 200000
fails stage /mnt/shared/zeros.tar.zst
all_say 'node1.*/mnt/scratch/.*No space left on device. Scratch is full, or out of inodes: it had 5.2 MB free.*cache list'
ddpnode pack zeros "$BACKING/packed.tar.zst"
fails stage /mnt/shared/packed.tar.zst
all_say 'node1.*no space on scratch for 31.5 MB'
on node1 mount -o remount,size=100m,nr_inodes=30 /mnt/scratch
fails stage /mnt/shared/set.tgz
all_say 'node1.*Scratch is full, or out of inodes.*cache list'
on node1 mount -o remount,nr_inodes=9999 /mnt/scratch

step "scratch in memory counts against the job's memory limit"
SLURM_MEM_PER_NODE=10 fails stage /mnt/shared/zeros.tar.zst
all_say "is in memory, and the job's memory limit leaves 10.5 MB"

step "the file system stalls: in a read, or in a metadata call"
for switch in stall stall_meta; do
  meter set $switch 1
  fails stage /mnt/shared/set.tgz --stall-timeout 3
  meter set $switch 0
  contains err 'warning: (read|stat) of /mnt/shared/set.tgz has stalled for .* on node'
  all_say '(read|stat) of /mnt/shared/set.tgz has stalled for .* on node'
done

step "it stalls in the middle"
meter set rate 2000000
{ eventually is_writing && meter set stall 1; } &
fails stage /mnt/shared/set --stall-timeout 3
wait $!
meter set stall 0
all_say 'read of /mnt/shared/set/.* has stalled for .* on node'

step "a source that changes while it is read"
{ eventually is_writing && touch "$BACKING/set.tgz"; } &
fails stage /mnt/shared/set.tgz
wait $!
all_say '/mnt/shared/set.tgz changed while it was read'

step "so is a folder whose file changes after it was read, or was empty"
has_staged() { [[ -n $(on node1 find /mnt/scratch -path "*/tree/$1") ]]; }
touch "$BACKING/set/a/empty"
for file in a/aaaa a/empty; do
  { eventually has_staged a/aaab && echo other | dd of="$BACKING/set/$file" conv=notrunc status=none; } &
  fails stage /mnt/shared/set
  wait $!
  all_say "/mnt/shared/set/$file changed while it was read"
done

step "reads that fail are tried again, in an archive and in a folder, until the time-out"
meter set rate 0
meter set fail_reads 1000000
fails stage /mnt/shared/set.tgz --stall-timeout 2
all_say 'cannot read /mnt/shared/set.tgz: Input/output error'
tar -C "$BACKING/set" -cf "$BACKING/set.tar" .
for source in set.tar set; do
  outlasts_read_errors stage /mnt/shared/$source
  contains err "warning: cannot read /mnt/shared/$source.*: Input/output error; trying again"
  has_tree "$BACKING/set" "$(<out)" "${nodes[@]}"
  wipe "${nodes[@]}"
done
meter set rate 2000000

step "a frozen rank is named"
{ eventually is_writing && kill -STOP "$(<pid.node2)"; } &
fails stage /mnt/shared/set --stall-timeout 3
wait $!
contains err 'error: .*rank 3 on node2, which has been silent'
kill -KILL "$(<pid.node2)" 2>/dev/null || true

step "a slow file system that keeps moving never times out, and the log shows progress"
tar -C "$BACKING/set" -czf "$BACKING/set.tgz" .
meter set rate 1000000
succeeds stage /mnt/shared/set.tgz --stall-timeout 6
lacks err 'warning|error'
contains err 'info: staging /mnt/shared/set.tgz: [0-9]+% .* of 8.0 MB, .*/s, .* left'
has_tree "$BACKING/set" "$(<out)" "${nodes[@]}"

step "a killed pack leaves no archive, and the next one removes what it left"
has_part() { [[ -n $(ls -A packed) ]]; }
mkdir packed
meter set stall 1
ddpnode pack /mnt/shared/set packed/set.tar.zst &
eventually has_part
kill -KILL $!
meter set stall 0
wait $! || true
[[ ! -e packed/set.tar.zst ]] || fail "a part of the archive was published"
succeeds ddpnode pack "$BACKING/set" packed/set.tar.zst
chmod 600 packed/set.tar.zst
succeeds ddpnode pack "$BACKING/set" packed/set.tar.zst
equal "$(stat -c %a packed/set.tar.zst)" 600
equal "$(ls -A packed)" set.tar.zst
