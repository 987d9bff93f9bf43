#!/usr/bin/env bash
# `ddpnode run` and `ddpnode stage` against a stand-in for LSF.
# shellcheck disable=SC2016,SC2119
source "$(dirname "$0")/run.sh"
in_cluster -n 2 --lsf 2
unset HOSTNAME

step "under bare blaunch it starts one job, and says so once"
succeeds blaunch ddpnode run -- printenv RANK
equal "$(sort out | xargs)" "0 1 2 3"
equal "$(grep -c 'hands over' err)" 1

step "a loop that starts it on each host, as for torchrun, runs no rank twice"
for options in '--node-rank 1' '--rdzv-backend c10d --rdzv-endpoint node0:29400'; do
  # shellcheck disable=SC2086
  fails blaunch -z node1 ddpnode run --nnodes 2 $options printenv RANK
  contains err 'starts the ranks of all hosts itself'
  lacks out .
done

step "a job that a rank has submitted starts its own ranks"
# Such a job gets the rank's variables, but none of its descriptors, such as the socket to MPICH's mpiexec.
submit=(env LSB_JOBID=99 python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:], close_fds=True, check=True)')
equal "$(ddpnode run --nnodes 1 --nproc-per-node 1 -- "${submit[@]}" ddpnode run --mpi none printenv WORLD_SIZE | xargs)" "4 4 4 4"

mkdir site
ln -s "$TESTS/command/strict_blaunch" site/blaunch
export PATH=$PWD/site:$PATH LSB_TEST_SITE=$PWD/site
check_run 2

step "one rank per slot, through blaunch"
equal "$(rank_variables)" "0/4,0/2,0,node0,node0 1/4,1/2,0,node0,node0 2/4,0/2,1,node1,node0 3/4,1/2,1,node1,node0"
equal "$(layout --nnodes 1 --nproc-per-node 3)" node0:3
: >/mnt/run/blaunch.log
succeeds ddpnode run --dry-run -- true
contains out 'site/blaunch .*node0:2,node1:2'
prints_nothing cat /mnt/run/blaunch.log

step "one rank per GPU, counted on each host, which keeps its own GPU and scratch variables"
echo 4,5,6 >site/gpus.node1
equal "$(CUDA_VISIBLE_DEVICES=1 TMPDIR=/mnt/scratch ddpnode run -- \
  sh -c 'echo $RANK:$(hostname):$CUDA_VISIBLE_DEVICES:${TMPDIR%.*}' | sort | xargs)" \
  "0:node0:1:/mnt/scratch $(printf '%s:node1:4,5,6:/mnt/scratch/task\n' 1 2 3 | xargs)"
equal "$(rank_variables)" "0/3,0/3,0,node1,node1 1/3,1/3,0,node1,node1 2/3,2/3,0,node1,node1"
rm site/gpus.node1

step "blaunch stages once on each host, where the next launch finds it although the task's TMPDIR is gone"
mkdir "$BACKING/data"
head -c 3000000 /dev/urandom >"$BACKING/data/samples"
unset DDPNODE_SCRATCH
for node in node0 node1; do # the hosts share /tmp, so each gets its own for ddpnode's folder there
  on $node sh -ec "mkdir -p -m 700 /mnt/scratch/tmp /tmp/ddpnode-$UID; mount --bind /mnt/scratch/tmp /tmp/ddpnode-$UID"
done
succeeds blaunch ddpnode stage --json /mnt/shared/data
equal "$(grep -c '"reused":false' out) $(grep -c '"reused":true' out)" "2 2"
lacks out task
meter set bytes_read 0
succeeds blaunch ddpnode stage --json /mnt/shared/data
equal "$(grep -c '"reused":true' out) $(meter get bytes_read)" "4 0"

step "what the whole job has staged, a rank on its own finds"
succeeds ddpnode run -- ddpnode stage --unpack nested /mnt/shared/data
succeeds ddpnode run -- ddpnode stage --unpack nested --alone --json /mnt/shared/data
equal "$(grep -c '"reused":true' out)" 4
