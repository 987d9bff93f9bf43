#!/usr/bin/env bash
# `ddpnode run --max-restarts` on one machine, with a host file and in the stand-in for an LSF job.
# shellcheck disable=SC2016
source "$(dirname "$0")/failures.sh"
in_cluster -n 4 --lsf 1
unset "${!LSB_@}" HOSTNAME
mkdir site
ln -s /mnt/bin/rsh site/ssh
printf '#!/bin/sh\necho "$@" >%s/requeued\n' "$WORK" >site/brequeue
chmod +x site/brequeue
export PATH=$PWD/site:$PATH OMPI_MCA_plm_rsh_agent=/mnt/bin/rsh PRTE_MCA_plm_ssh_agent=/mnt/bin/rsh
export HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=/mnt/bin/rsh
here=(ddpnode run --nproc-per-node 2)

step "each attempt has its count, port and log folder, and the last failure gives the exit code"
exits_with 5 "${here[@]}" --max-restarts 2 --tee 1 --log-dir logs -- sh -c \
  '[ $RANK = 0 ] && exec sleep 600; echo $TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $MASTER_PORT
   exit $((3 + TORCHELASTIC_RESTART_COUNT))'
equal "$(cut -d' ' -f1 logs/*/attempt_{0,1,2}/1/stdout.log | xargs)" "0/2 1/2 2/2"
equal "$(cut -d' ' -f2 out | sort -u | wc -l)" 3
contains err 'error: the ranks are not started again: no restart is left'
equal "$(tail -n 3 err | sed -E 's/.*warning: //; s/cost [^:]*/cost/')" \
  "$(for n in 1 2 3; do echo "failure $n of 3 cost: rank 1 on node0 ended with exit code $((n + 2))"; done)"

step "exit code 75 and the user's signals cause no restart"
exits_with 75 "${here[@]}" --max-restarts 2 -- sh -c 'exit 75'
lacks err 'restart|error|failure'
for signal in TERM USR1 HUP; do
  begin "${here[@]}" --max-restarts 2 -- "${rank[@]}"
  logs '^attempt 0' 2
  kill -s $signal "$started"
  ends $((128 + $(kill -l $signal)))
  lacks log 'restart|attempt 1'
done

step "nor does a scheduler's signal that reaches a keeper only after its program has ended"
begin "${here[@]}" --max-restarts 2 --shutdown-timeout 60 -- sh -c 'trap "" TERM; exec "$@"' - "${rank[@]}"
logs '^attempt 0' 2
keepers=("$(keeper_of 0)" "$(keeper_of 1)")
kill -USR1 "$(<pid.0)"
logs 'rank 0 on node0 ended'
kill -USR1 "${keepers[@]}" "$(<pid.1)"
logs 'attempt 1|failure 1 of 1'
lacks log 'attempt 1'
ends 138

step "before a restart, a rank that is writing may finish, and one that only ignores the signal is killed"
cat >saver.sh <<'END'
[ "$TORCHELASTIC_RESTART_COUNT" = 0 ] || exit 0
[ "$RANK" = 2 ] && until [ -e ready.0 ] && [ -e ready.1 ]; do sleep 0.05; done && exit 3
exec python3 -c 'import os, signal, time
def save(*_):
    for _ in range(50): print("saving", flush=True), time.sleep(0.1)
    print("saved"), os._exit(1)
signal.signal(signal.SIGTERM, save if os.environ["RANK"] == "0" else signal.SIG_IGN)
open("ready." + os.environ["RANK"], "w"), time.sleep(600)'
END
succeeds ddpnode run --nproc-per-node 3 --max-restarts 1 -- sh saver.sh
contains out saved
contains err 'killing rank 1 on node0\.'

step "what ranks leave running serves the others, and ends with the job"
succeeds "${here[@]}" -- sh -c 'if [ $RANK = 0 ]; then sleep 600 >/dev/null 2>&1 & echo $! >left; else sleep 2; kill -0 $(cat left); fi'
eventually is_gone "$(<left)"

step "a host file: a spare takes the place of a lost node, and the others keep their ranks"
printf 'node%s\n' 0 1 2 3 >hosts
begin ddpnode run --hostfile hosts --nnodes 3 --max-restarts 2 -- "${rank[@]}"
runs 0 0/3,node0,node0 1/3,node1,node0 2/3,node2,node0
kill -9 "$(<pid.2)"
runs 1 0/3,node0,node0 1/3,node1,node0 2/3,node2,node0
on head crash node1
runs 2 0/3,node0,node0 1/3,node3,node0 2/3,node2,node0
touch finish
ends 0
contains log 'restart 2 of 2, with 3 ranks on 3 hosts: node3 takes the place of node1'
contains log 'failure 1 of 2 cost .*: rank 2 on node2 ended with exit code 137'
contains log 'failure 2 of 2 cost .*: rank 1 on node1 has been silent for .*: the host is down or cut off'
on head revive node1

step "a spare that has died meanwhile is passed over"
begin ddpnode run --hostfile hosts --nnodes 2 --max-restarts 2 -- "${rank[@]}"
runs 0 0/2,node0,node0 1/2,node1,node0
on head crash node2
on head crash node1
runs 2 0/2,node0,node0 1/2,node3,node0
touch finish
ends 0
contains log 'failure 2 of 2 cost .*: nothing can be started on node2'
on head revive node1
on head revive node2

step "LSF, without MPI: the job goes on with fewer nodes, and is requeued when they are too few"
export LSB_JOBID=7 LSB_JOBINDEX=3 LSB_HOSTS='node0 node1 node2'
begin ddpnode run --mpi none --nnodes 2:3 --max-restarts 5 --requeue -- "${rank[@]}"
runs 0 0/3,node0,node0 1/3,node1,node0 2/3,node2,node0
contains log 'warning: LSF ends this job when it loses a host: .*LSB_DJOB_COMMFAIL_ACTION=KILL_TASKS'
on head crash node1
runs 1 0/2,node0,node0 1/2,node2,node0
on head crash node2
ends 1
contains log 'not started again: the job needs 2 nodes and has only 1 left'
equal "$(<requeued)" '7[3]'

step "so is one that exits with 75, but none that fails by itself"
rm requeued
exits_with 3 ddpnode run --standalone --requeue -- sh -c 'exit 3'
[[ ! -e requeued ]] || fail "a failed job was requeued"
exits_with 75 ddpnode run --standalone --requeue -- sh -c 'exit 75'
equal "$(<requeued)" '7[3]'
unset "${!LSB_@}"
fails ddpnode run --requeue -- true
contains err 'error: --requeue needs a Slurm or LSF job'
