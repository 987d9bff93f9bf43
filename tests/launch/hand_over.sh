#!/usr/bin/env bash
# A Job under bare blaunch, against a stand-in for LSF.
# shellcheck disable=SC2016
source "$(dirname "$0")/common.sh"
in_cluster -n 2 --lsf 2
unset HOSTNAME

step "bare blaunch becomes one job, and says so once"
succeeds blaunch "$SCENARIOS" arguments : "''" "'--mca a'"
equal "$(sort out)" "$(for rank in 0 1 2 3; do echo "rank $rank on node$((rank / 2)) of 4 in $PWD: arguments|:||--mca a"; done)"
equal "$(grep -c 'hands over to mpiexec for 4 ranks on 2 hosts' err)" 1
# Only the keepers of `ddpnode run` can tell rank 3's own code from the 14 of a peer that Open MPI was quicker to abort.
exits_with '7|14' timeout 60 blaunch "$SCENARIOS" fail
DDPNODE_LAUNCH_CHECK=off succeeds blaunch -z node1 "$SCENARIOS" arguments
contains out 'rank 0 on node1 of 1 '

step "an mpiexec that exits with 0 and has lost its ranks is no success"
printf '#!/bin/sh\ncase "$*" in *gpus*) exec "%s" "$@" ;; esac\n' "$MPIEXEC" >losing
chmod +x losing
DDPNODE_MPIEXEC=$PWD/losing LSF_PM_TASKID=1 exits_with 1 "$SCENARIOS" arguments
contains err 'no success was reported by 4 of 4 ranks, on node0, node1'

step "there, LSF's warning reaches the ranks too"
LSF_PM_TASKID=1 "$SCENARIOS" signal >ready &
eventually has_lines ready ready 4
kill -s USR2 $!
exits_with 75 wait $!

step "a job script without any launcher is warned"
succeeds ddpnode topology
contains err 'warning: this job has 2 nodes, .* `ddpnode run -- ddpnode topology`'

step "with GPUs there is one rank for each"
CUDA_VISIBLE_DEVICES=3 succeeds blaunch "$SCENARIOS" arguments
equal "$(cut -d' ' -f1-6 out | sort | xargs)" "rank 0 on node0 of 2 rank 1 on node1 of 2"
