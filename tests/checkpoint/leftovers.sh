#!/usr/bin/env bash
# What a job finds beside its checkpoints, and what a killed one leaves on scratch.
source "$(dirname "$0")/../state/runs.sh"
in_cluster -n 1
S=/mnt/shared

step "other files in the directory stay, and cost no calls"
mkdir "$BACKING"/{bare,crowded}
(cd "$BACKING/crowded" && touch other-{1..5000} .job-id && echo log >.job-4242.out)
cost() {
  meter set meta_ops 0
  succeeds fit node0:1 directory="$S/$1" steps=25 pace_ms=20
  meter get meta_ops
}
bare=$(cost bare) crowded=$(cost crowded)
echo "a resume and five saves: $bare metadata calls alone, $crowded beside the files"
((crowded < bare + 1000)) || fail "the cost grows with the directory"
equal "$(cd "$BACKING/crowded" && echo .job*)" ".job-4242.out .job-id"

step "a leftover that cannot be removed yet stops no job"
leftover=$S/bare/.step-000000030-ac9f129f.ddpnode-part-ee1c3c001c36a7e5-2ac5e9642dd659f5-7-1799043639-b241bfe82cc3ad7f
on node0 bash -c "mkdir -p $leftover/open && mount -t tmpfs busy $leftover/open"
succeeds fit node0:1 directory=$S/bare steps=30
contains err 'warning: cannot remove .*/open: Device or resource busy'
contains err 'resumed at step 25 '
on node0 umount $leftover/open
succeeds fit node0:1 directory=$S/bare steps=30
prints_nothing find "$BACKING/bare" -name '.step-*'

cache() { succeeds on node0 ddpnode cache "$@"; }
on_scratch() { equal "$(steps_in /mnt/scratch node0)" "$1"; }
has_four() { [[ $(steps_in /mnt/scratch node0) == "10 15 20 25" ]]; }
copy_home() { on node0 bash -c "cp -r /mnt/scratch/*/checkpoints/*/step-0000000$1-* $S/run/"; }

step "the checkpoints of a live job are listed and spared, while its directory hangs"
# shellcheck disable=SC2016
start on node0 bash -c 'echo $$ >pid; exec "$@" >job 2>&1' - checkpoint_scenarios fit directory=$S/run keep=4 hold=7,27
await "step 5 is safe in $S" job
eventually on node0 bash -c 'ls /mnt/scratch/*/checkpoints/*.kept/*/manifest.json' >/dev/null
meter set stall_writes 1
touch go-7
eventually has_four
cache list --json
contains out "step-000000025-[0-9a-f]+\",\"source\":\"$S/run\",\"files\":5,\"bytes\":[0-9]+,\"in_use\":true,.*\"step\":25"
cache clean --discard-checkpoints
equal "$(cut -f3 out | uniq -c | xargs)" "5 kept: in use" # with the kept share of step 5
kill -9 "$(<pid)"
ends_with 137
meter set stall_writes 0

step "those of a killed job stay while the directory hangs, fails, lacks them or has them damaged"
copy_home 10
copy_home 15
meter set stall_meta 1
cache clean --stall-timeout 2
meter set stall_meta 0
contains out 'step-000000010-.*kept: perhaps the only copy, as its directory cannot be read'
meter set fail_reads 1000000
cache clean --stall-timeout 2
meter set fail_reads 0
contains out 'step-000000010-.*kept: perhaps the only copy, as its directory cannot be read'
on_scratch "10 15 20 25"
cache list
contains out "step-000000010-.*checkpoint, also in $S/run/step-000000010-"
contains out 'step-000000025-.*checkpoint, the only copy'
on node0 bash -c "truncate -s 9 $S/run/step-000000015-*/state.json"
cache clean
contains out 'step-000000015-.*kept: the only copy. --discard-checkpoints removes it'
on_scratch "15 20 25"
cache clean --discard-checkpoints $S/bare
on_scratch "15 20 25"

step "the first release noted no directory: naming the directory makes up for that"
on node0 find /mnt/scratch -name '*.directories' -delete
copy_home 20
cache clean
contains out 'step-000000020-.*kept: perhaps the only copy: name its checkpoint directory'
on_scratch "15 20 25"
ln -s $S/run alias
cache clean alias
on_scratch "15 25"
cache clean --discard-checkpoints
prints_nothing on node0 find /mnt/scratch -path '*/checkpoints/*'
