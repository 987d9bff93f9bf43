#!/usr/bin/env bash
# One rank goes wrong, on real hosts: the job ends, and says which.
source "$(dirname "$0")/../support/script.sh"
in_cluster -n 2
scenario() { DDPNODE_STALL_TIMEOUT=3 launch node0:2,node1:1 "$BUILD/tests/mpi/job_scenarios" "$1"; }

step "an uncaught exception prints itself and ends the job"
fails scenario throw
contains err 'node1 rank 2 error: uncaught exception: bad batch'
lacks out passed
if [[ $("$MPIEXEC" --version 2>&1) == *"Open MPI) 5"* ]]; then lacks err MPI_ABORT; fi # its mpiexec can hang after one

step "an error of all ranks ends them cleanly"
fails scenario throw-once
equal "$(grep -c 'error: rank 0 on node0: once_per_node failed: no labels' err)" 3
lacks err 'MPI_A(BORT|bort)'

step "a rank that leaves early is named"
fails scenario return
contains err 'rank 0 on node0 is in barrier, but rank 2 on node1 is in the end of the job'

step "a frozen rank is named, also if it is the one that collects heartbeats"
fails scenario freeze
contains err 'warning: .* in barrier for rank 2 on node1'
contains err 'error: .* in barrier for rank 2 on node1, which has been silent'
fails scenario freeze-first
contains err 'error: .* in barrier for rank 0 on node0, which has been silent'

step "a live rank in its own code earns warnings only"
succeeds scenario slow
contains err "warning: .* for rank 2 on node1, which is alive in the program's own code"

step "a deadlock is named"
fails scenario deadlock
contains err 'error: .*master_barrier'

step "a log on a file system that hangs holds up neither a warning nor an abort"
in_hung_log() { DDPNODE_STALL_TIMEOUT=3 DDPNODE_LOG_DIR=$PWD/$1 launch node0:1,node1:1 sh -c 'exec "$@" 2>>/mnt/shared/log.$$' - "$BUILD/tests/mpi/job_scenarios" "$1"; }
meter set stall_writes 1
fails in_hung_log throw
contains throw/rank-1.log 'error: uncaught exception: bad batch'
succeeds in_hung_log slow
contains slow/rank-0.log "warning: .* which is alive in the program's own code"
meter set stall_writes 0

step "the thread level is the option's, else the variable's, else the highest"
at_level() { DDPNODE_STALL_TIMEOUT=$1 launch node0:1,node1:1 env DDPNODE_MPI_THREAD_LEVEL="$2" "$BUILD/tests/mpi/job_scenarios" "$3"; }
succeeds at_level 5m '' level
equal "$(sort out | xargs)" "multiple multiple passed passed"
succeeds at_level 5m $'Funneled\r' level
equal "$(sort out | xargs)" "lower lower passed passed"
succeeds at_level 5m funneled level-serialized
equal "$(sort out | xargs)" "passed passed serialized serialized"
exits_with 1 env DDPNODE_MPI_THREAD_LEVEL=single ddpnode topology
contains err "DDPNODE_MPI_THREAD_LEVEL='single': it must be multiple, serialized or funneled"

step "below the highest, a frozen rank is still named"
fails at_level 3s funneled freeze
contains err 'error: .* in barrier for rank 1 on node1.*below MPI_THREAD_MULTIPLE'

step "two jobs share a node inside a program that owns MPI"
succeeds launch node0:4 "$BUILD/tests/mpi/job_scenarios" guest
equal "$(sort out | xargs)" "0 has master 0 of 2 1 has master 1 of 2 2 has master 0 of 2 3 has master 1 of 2"

step "there, a silent rank is an exception"
fails scenario guest-silent
contains out 'caught: .* for rank 1 on node1, which has been silent'
