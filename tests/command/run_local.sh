#!/usr/bin/env bash
# `ddpnode run` without a scheduler and under PBS, `ddpnode hosts`, logs and the timeline.
# shellcheck disable=SC2016,SC2119
source "$(dirname "$0")/run.sh"
in_cluster -n 2

check_run 1 --standalone --nproc_per_node=4 --rdzv_backend c10d --rdzv-endpoint=nowhere:1 --node_rank 0

step "one rank per GPU, else one"
equal "$(layout)" head:1
equal "$(CUDA_VISIBLE_DEVICES=GPU-a,5,2 layout)" head:3
equal "$(rank_variables --nproc-per-node 2)" "0/2,0/2,0,head,127.0.0.1 1/2,1/2,0,head,127.0.0.1"

step "launches at the same time get different ports, even in one job"
launches=()
for i in 1 2; do
  SLURM_JOB_ID=5 ddpnode run -- sh -c 'echo $MASTER_PORT >>ports; until [ -e go ]; do sleep 0.05; done' &
  launches+=($!)
  eventually has_lines ports . "$i"
done
touch go
for started in "${launches[@]}"; do wait "$started"; done
equal "$(sort -u ports | wc -l)" 2

step "the line of a dry run starts the same job"
succeeds ddpnode run --dry-run --nproc-per-node 2 -- touch 'made: by' :
[[ ! -e : ]] || fail "the dry run started the program"
succeeds sh -c "$(cat out)"
[[ -e : && -e 'made: by' ]] || fail "the line did not start the program"

step "a port that is named is the one to use"
equal "$(ddpnode run --mpi none --master-port 20007 -- sh -c 'echo $MASTER_PORT; grep -c ddpnode-master-port /proc/net/unix; true' | xargs)" "20007 0"

step "killing it takes the ranks along"
ddpnode run --nproc-per-node 2 -- sh -c 'echo $$ >>pids; exec sleep 600' &
eventually has_lines pids . 2
kill -9 $!
gone() { ! grep -qs 'State:.[^Z]' "/proc/$1/status"; }
while read -r pid; do eventually gone "$pid"; done <pids

step "so does killing the launcher"
printf '#!/bin/sh\necho $$ >launcher; exec "%s" "$@"\n' "$MPIEXEC" >telling
chmod +x telling
DDPNODE_MPIEXEC=./telling ddpnode run --nproc-per-node 2 -- sh -c 'echo $$ >>orphans; exec sleep 600' &
eventually has_lines orphans . 2
kill -9 "$(<launcher)"
while read -r pid; do eventually gone "$pid"; done <orphans
exits_with '1|137' wait $!

step "wrong usage"
for options in '' '--nproc-per-node 0 -- true' '--nnodes 3:2 -- true' '--nnodes' '--unknown -- true'; do
  # shellcheck disable=SC2086
  exits_with 2 ddpnode run $options
done
exits_with 1 ddpnode run --nnodes 2 -- true
contains err 'asks for 2 nodes, but this job has 1'
exits_with 1 ddpnode run -- ddpnode run -- true
contains err 'Call it once'

step "a launcher that starts nothing, and says nothing, is named"
printf '#!/bin/sh\nexec sleep 600\n' >stuck
chmod +x stuck
DDPNODE_MPIEXEC=./stuck DDPNODE_STALL_TIMEOUT=2 ddpnode run --nproc-per-node 2 -- true 2>complaint &
eventually has_lines complaint 'warning: no word after .* from 2 of 2 ranks, on head: ./stuck has not started them' 1
kill -s HUP $!
exits_with 143 wait $!

step "one that exits with 0 and has lost its ranks is no success"
DDPNODE_MPIEXEC=/bin/true exits_with 1 ddpnode run --nproc-per-node 2 -- true
contains err 'no success was reported by 2 of 2 ranks, on head'

step "ranks that cannot reach ddpnode run report their success through the launcher"
printf '#!/bin/sh\nDDPNODE_RUN_LINK="127.0.0.1 0 x" DDPNODE_RUN_OUTPUT= exec "%s" "$@"\n' "$MPIEXEC" >walled
chmod +x walled
DDPNODE_MPIEXEC=./walled succeeds ddpnode run --nproc-per-node 2 -- sh -c 'echo said >&2'
equal "$(xargs <err)" "said said"

step "one that outlives its ranks is ended, and the job has succeeded"
printf '#!/bin/sh\n"%s" "$@"\nexec sleep 600\n' "$MPIEXEC" >stuck
DDPNODE_MPIEXEC=./stuck DDPNODE_STALL_TIMEOUT=8 succeeds timeout 100 ddpnode run --nproc-per-node 2 -- echo result
equal "$(xargs <out)" "result result"
contains err 'warning: all ranks ended well .* ago, but ./stuck has not'

step "PBS, and a host file"
printf '%s\n' node1 node1 node0 >nodes
equal "$(PBS_NODEFILE=nodes rank_variables)" "0/3,0/2,0,node1,node1 1/3,1/2,0,node1,node1 2/3,0/1,1,node0,node1"
equal "$(on node0 ddpnode run --hostfile nodes -- sh -c 'echo $RANK $MASTER_ADDR $(hostname)' | grep ^0)" "0 node0 node0"

step "the ranks share a new secret, which is in no log and on no command line, and the log has no argument"
DDPNODE_LOG_LEVEL=debug succeeds ddpnode run --hostfile nodes -- sh -c 'echo $DDPNODE_SECRET
  for pid in $(cut -d" " -f4 /proc/$PPID/stat) $PPID; do cat /proc/$pid/cmdline; done >>lines' sh -phunter2
equal "$(sort out | uniq -c | awk '{print $1, length($2)}')" "3 32"
contains err 'debug: starting .* command=sh\}. and 4 arguments'
lacks err "hunter2|$(head -1 out)"
contains lines keep-rank
lacks lines "$(head -1 out)"
[[ $(ddpnode run --mpi none -- printenv DDPNODE_SECRET) != "$(head -1 out)" ]] || fail "the secret is the same again"

step "hosts"
equal "$(ddpnode hosts)" head
equal "$(SLURM_JOB_NODELIST='n[08-10]' ddpnode hosts --json)" '["n08","n09","n10"]'
equal "$(ddpnode hosts --slots --hostfile <(printf '# mine\r\n\r\nb slots=2\r\na\r\nb\r\n'))" "b:3 a:1"
equal "$(LSB_MCPU_HOSTS='a 2' ddpnode hosts --slots --json)" '[{"hostname":"a","slots":2}]'
exits_with 1 env SLURM_JOB_NODELIST='n[1-' ddpnode hosts
contains err "SLURM_JOB_NODELIST='n\[1-': a \[ is not closed"

step "per-rank files merge, and levels filter"
DDPNODE_LOG_DIR=logs succeeds ddpnode run --hostfile nodes -- "$SCENARIOS" records
ddpnode logs logs | "$TESTS/command/check_records.py" 3 1000
cmp <(ddpnode logs logs) <(ddpnode logs logs/rank-0.log - logs/rank-2.log <logs/rank-1.log)
exits_with 1 ddpnode logs missing.log
DDPNODE_LOG_LEVEL=warning succeeds ddpnode run -- "$SCENARIOS" records
lacks err record

step "one timeline has all ranks, also if only rank 0 was told"
succeeds launch node0:2,node1:1 sh -c '[ "${PMIX_RANK:-$PMI_RANK}" = 0 ] && export DDPNODE_TRACE=new/trace.json
  exec "$0" spans' "$SCENARIOS"
python3 - <<'END'
import json
events = json.load(open("new/trace.json"))["traceEvents"]
names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
assert names == {0: "rank 0 on node0", 1: "rank 1 on node0", 2: "rank 2 on node1"}, names
spans = [event for event in events if event["ph"] == "X" and event["cat"] == "test"]
assert [(span["pid"], span["name"]) for span in spans] == [(rank, 'a "quoted"\n\xff name') for rank in range(3)], spans
assert max(span["ts"] for span in spans) <= min(span["ts"] + span["dur"] for span in spans), "they hold one barrier"
END

step "a timeline that cannot be written costs a warning only"
meter set stall_writes 1
DDPNODE_STALL_TIMEOUT=4 DDPNODE_TRACE=/mnt/shared/trace.json succeeds launch node0:1,node1:1 "$SCENARIOS" spans
meter set stall_writes 0
contains err 'warning: no timeline for DDPNODE_TRACE: write of /mnt/shared/trace.json has stalled'

step "a host that MPI splits earns a warning"
succeeds launch node0:1,node1:1 unshare --uts sh -c 'hostname twin; exec ddpnode topology'
contains err 'warning: MPI splits the host twin into 2 nodes'
