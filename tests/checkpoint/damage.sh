#!/usr/bin/env bash
# Checkpoints through a full quota, a full scratch, damaged files and a second job.
source "$(dirname "$0")/../state/runs.sh"
in_cluster -n 2 --scratch-size 8m
S=/mnt/shared
hosts=node0:1,node1:1

step "a full scratch is bypassed, and a second job on the directory is turned away"
on node0 dd if=/dev/zero of=/mnt/scratch/filler bs=4k status=none 2>/dev/null || true
start fit $hosts directory=$S/a steps=30 hold=12
await 'holding at 12'
! fit node1:1 directory=$S/a steps=30 >rival 2>&1 || fail "two jobs shared a directory"
contains rival "another job is using $S/a: process [0-9]+ on node0"
touch go-12
ends_with 0
contains err "goes from memory straight to $S/a, as scratch fails: no space on scratch"
equal "$(steps_in "$BACKING/a")" "20 25 30"
unbroken=$(weights)
on node0 rm /mnt/scratch/filler

step "a full quota is named, and costs no checkpoint"
start fit $hosts directory=$S/b steps=20 keep=1 hold=7
await "step 5 is safe in $S"
meter set quota $(($(meter get bytes_written) + 2000))
touch go-7
ends_with 1
contains err 'step 20 is only on scratch, in /mnt/scratch/.* on node[01] \(one of 2 shares\); .*Disk quota exceeded'
equal "$(steps_in "$BACKING/b")" 5
equal "$(steps_in /mnt/scratch node0)" "20 20" # its own share, and node1's second copy
meter set quota 0
on node1 find /mnt/scratch -mindepth 1 -delete

step "on new nodes it resumes from the directory, which is read once, and outlasts passing errors"
size=$(cat "$BACKING"/b/step-*/*.safetensors | wc -c)
meter set bytes_read 0
start fit node1:3 directory=$S/b steps=6 hold=6
await 'holding at 6'
read_bytes=$(meter get bytes_read)
((read_bytes >= size && read_bytes < 2 * size)) || fail "$read_bytes bytes were read for $size"
meter set fail_writes 3
touch go-6
ends_with 0
contains err "resumed at step 5 from $S/b/"
equal "$(steps_in "$BACKING/b")" "5 6"

step "a read error is no damage: one that passes is outlasted, and one that lasts is named"
outlasts_read_errors fit $hosts directory=$S/a steps=30
contains err 'resumed at step 30 '
meter set fail_reads 1000000
fails fit $hosts directory=$S/a steps=30 timeout=4
meter set fail_reads 0
contains err 'cannot resume from the checkpoint of step 30: cannot read .*manifest.json: Input/output error'
lacks err 'damaged|passing over|remove'

step "truncated and flipped files are named and passed over"
# flip FILE: inverts a bit near its end, through the host that will read it.
flip() {
  on node0 python3 -c 'import sys
with open(sys.argv[1], "r+b") as file:
    byte = file.read()[-20]
    file.seek(-20, 2)
    file.write(bytes([byte ^ 4]))' "$S/${1#"$BACKING"/}"
}
cut=$(echo "$BACKING"/a/step-000000030-*/model.safetensors)
on node0 truncate -s 100 "$S/${cut#"$BACKING"/}"
flip "$BACKING"/a/step-000000025-*/optimizer.safetensors
succeeds fit $hosts directory=$S/a steps=30
contains err 'passing over the checkpoint of step 30: .*/model.safetensors is truncated: it has 100 bytes'
contains err 'passing over the checkpoint of step 25: .*/optimizer.safetensors is damaged: its checksum'
contains err 'resumed at step 20 '
equal "$(weights)" "$unbroken"

step "another model, or nothing but damaged checkpoints, is an error that removes nothing"
before=$(steps_in "$BACKING/a")
fails fit $hosts directory=$S/a steps=40 width=8
contains err "the model differs: '0.weight' was saved as F32 \[16, 4\] but is F32 \[8, 4\]"
for manifest in "$BACKING"/a/step-*/manifest.json; do flip "$manifest"; done
fails fit $hosts directory=$S/a steps=40
contains err "all checkpoints of $S/a are damaged: .*manifest.json is damaged"
equal "$(steps_in "$BACKING/a")" "$before"

step "removing the directory starts afresh, whatever is left on scratch"
equal "$(steps_in /mnt/scratch node0)" "20 20"
on node0 rm -r $S/b
succeeds fit $hosts directory=$S/b steps=30
contains err "on scratch: it is from before $S/b was removed"
lacks err 'resumed at'
equal "$(weights)" "$unbroken"
prints_nothing steps_in /mnt/scratch node0
