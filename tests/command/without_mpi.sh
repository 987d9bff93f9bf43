#!/usr/bin/env bash
# `ddpnode run` without ddpnode-mpi, as in the Python package: on one machine, through blaunch and ssh, and through srun.
# shellcheck disable=SC2016,SC2119
source "$(dirname "$0")/run.sh"
in_cluster -n 2 --slurm --lsf 2
unset "${!LSB_@}" HOSTNAME
mkdir site
cp "$BUILD/bin/ddpnode" site
ln -s "$TESTS/command/strict_blaunch" site/blaunch
ln -s /mnt/bin/rsh site/ssh
export PATH=$PWD/site:${PATH//"$BUILD/bin:"/} LSB_TEST_SITE=$PWD/site DDPNODE_MPIEXEC=/no/mpiexec
export -f rank_variables
lsf() { LSB_JOBID=7 LSB_HOSTS='node0 node1 node1' "$@"; }
uneven="0/3,0/1,0,node0,node0 1/3,0/2,1,node1,node0 2/3,1/2,1,node1,node0"
gone() { ! grep -qs 'State:.[^Z]' "/proc/$1/status"; }

step "one machine, where rank 0 has the input"
equal "$(rank_variables --nproc-per-node 2)" "0/2,0/2,0,node0,127.0.0.1 1/2,1/2,0,node0,127.0.0.1"
equal "$(echo typed | ddpnode run --nproc-per-node 2 -- sh -c 'echo $RANK:$(cat)' | sort | xargs)" "0:typed 1:"

step "one Ctrl-C at a terminal is one interrupt"
cat >interrupted.py <<'END'
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2})
print("started")
signal.sigwait({signal.SIGUSR2})  # shows that ddpnode run reaches this rank
print("ready")
signal.sigwait({signal.SIGINT})
print("interrupted")
signal.sigwait({signal.SIGUSR1})  # comes by the same way as a second interrupt would, and after it
print("again" if signal.SIGINT in signal.sigpending() else "once")
END
python3 - >typed <<'END'
import os, pty, signal
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("ddpnode", "ddpnode run --nproc-per-node 2 -- python3 interrupted.py".split())
signal.alarm(60)
shown = b""
def wait_for_both(*words):
    global shown
    while sum(map(shown.count, words)) < 2:
        shown += os.read(terminal, 4096)
wait_for_both(b"started")
os.kill(pid, signal.SIGUSR2)
wait_for_both(b"ready")
os.write(terminal, b"\x03")
wait_for_both(b"interrupted")
os.kill(pid, signal.SIGUSR1)
wait_for_both(b"once", b"again")
os.waitpid(pid, 0)
print(shown.count(b"once"))
END
equal "$(<typed)" 2

step "what a failed rank has left running is ended, even if it ignores SIGTERM"
exits_with 3 ddpnode run --shutdown-timeout 1 -- sh -c 'trap "" TERM; (sleep 600 & echo $! >left); exit 3'
eventually gone "$(<left)"

step "blaunch, once for each other host, and also around ddpnode run"
equal "$(lsf rank_variables --nproc-per-node 1)" "0/2,0/1,0,node0,node0 1/2,0/1,1,node1,node0"
equal "$(cut -d' ' -f1 /mnt/run/blaunch.log)" node1
equal "$(lsf rank_variables)" "$uneven"
equal "$(lsf /mnt/bin/blaunch ddpnode run -- printenv RANK | sort | xargs)" "0 1 2"

step "arguments and variables arrive unchanged, more than a pipe holds, and on no command line"
export SECRET=$'s3cret "b", c;\n$d' LARGE
LARGE=$(seq 15000)
lsf succeeds ddpnode run -- bash -c 'printf "%s\0" "$PWD" "$SECRET" "$LARGE" "$@" >"got.$RANK"' bash "${AWKWARD[@]}"
printf '%s\0' "$PWD" "$SECRET" "$LARGE" "${AWKWARD[@]}" >wanted
for rank in 0 1 2; do cmp wanted "got.$rank"; done
lacks /mnt/run/blaunch.log s3cret
unset LARGE

step "each host keeps its own GPUs"
echo 4,5 >site/gpus.node1
equal "$(CUDA_VISIBLE_DEVICES=1 lsf ddpnode run -- sh -c 'echo $RANK:$CUDA_VISIBLE_DEVICES' | sort | xargs)" "0:1 1:4,5 2:4,5"
rm site/gpus.node1

step "a failure on another host ends the job, and a warning gets there"
lsf exits_with 3 ddpnode run -- sh -c '[ $RANK = 2 ] && exit 3; exec sleep 600'
contains err 'error: rank 2 on node1 .*exit code 3'
waiter=(bash -c 'trap "exit 75" USR1; echo $$; while :; do sleep 0.05; done')
LSB_JOBID=7 LSB_HOSTS='node1 node1' ddpnode run -- "${waiter[@]}" >ready &
eventually has_lines ready . 2
kill -s USR1 $!
exits_with 75 wait $!

step "so they do where the ranks cannot reach ddpnode run"
exits_with 3 ddpnode start-ranks --hosts node0:1,node1:1 -- sh -c '[ $RANK = 0 ] && exit 3; exec sleep 600'
ddpnode start-ranks --hosts node1:2 -- "${waiter[@]}" >unlinked &
eventually has_lines unlinked . 2
kill -s USR1 $!
exits_with 75 wait $!

step "killing it takes the ranks along, on all hosts"
LSB_JOBID=7 LSB_HOSTS='node0 node1' ddpnode run -- sh -c 'echo $$ >>pids; exec sleep 600' &
eventually has_lines pids . 2
kill -9 $!
while read -r pid; do eventually gone "$pid"; done <pids

step "ssh, for a host file, and a host that it cannot reach"
printf '%s\n' node1 node0 node1 >hosts
equal "$(rank_variables --hostfile hosts)" "$uneven"
printf '%s\n' node0 me@node1 >hosts
mkdir refusing
printf '#!/bin/sh\necho "$1: Connection refused" >&2; exit 255\n' >refusing/ssh
chmod +x refusing/ssh
PATH=$PWD/refusing:$PATH exits_with 1 ddpnode run --hostfile hosts -- true
contains err 'cannot start a process on every host .*me@node1: Connection refused'

step "srun"
equal "$(batch_output '-N2 --ntasks-per-node=2' rank_variables)" \
  "0/4,0/2,0,node0,node0 1/4,1/2,0,node0,node0 2/4,0/2,1,node1,node0 3/4,1/2,1,node1,node0"

step "what needs MPI says so"
lsf fails ddpnode run -- "$SCENARIOS" arguments
contains err 'wrong launch: this program needs .*, but `ddpnode run` started it without MPI'
lacks out 'rank 0'
echo sample >data
lsf succeeds ddpnode run -- ddpnode stage data
equal "$(grep -c 'warning: each node reads the whole source, since this launch has no MPI' err) $(wc -l <out)" "1 1"

step "a command that has MPI leaves it out on request"
equal "$(PATH=$BUILD/bin:$PATH lsf rank_variables --mpi none)" "$uneven"
