#!/usr/bin/env bash
# `ddpnode run` in a heterogeneous job of a real Slurm, and under stand-ins for PBS and Cray PALS.
# shellcheck disable=SC2016,SC2119
source "$(dirname "$0")/run.sh"
in_cluster -n 3 --slurm --gpus 4
export -f layout

step "a heterogeneous job is one job, with each part's own GPUs and CPUs"
batch '-w node0 -n1 --gres=gpu:3 -c6 : -N2 --ntasks-per-node=2 --gpus-per-task=1' '
  ddpnode hosts --slots
  ddpnode run --mpi none -- sh -c "echo \$RANK:\$CUDA_VISIBLE_DEVICES:\$SLURM_CPUS_ON_NODE" | sort | xargs
  srun ddpnode run --mpi none -- printenv WORLD_SIZE | xargs
  layout --nnodes 1
  layout'
until has_left_queue "$job"; do sleep 0.2; done # with PMIx, srun may hang at the end until it is dismissed
equal "$(<batch.out)" "node0:1 node1:2 node2:2
0:0,1,2:6 1:0,1,2:6 2:0,1,2:6 3:0,1:2 4:0,1:2 5:0,1:2 6:0,1:2
3 3 3
node0:3
node0:3 node1:2 node2:2"
equal "$(grep -c 'warning: srun covers only a part of this heterogeneous job' batch.err)" 1

step "Slurm's cray_shasta is a launch with MPI, whose variables a launch inside it does not inherit"
succeeds srun --mpi=cray_shasta -N2 ddpnode run --mpi none -- sh -c 'echo $RANK ${PALS_RANKID-}'
contains err 'srun --mpi=cray_shasta started'
equal "$(sort out | xargs)" "0 1"

# Two chunks of 8 cores and 2 GPUs. The launcher does not go through PBS, so the second host may show more.
mkdir -p site/pals
cat >site/qstat <<'END'
#!/bin/sh
echo "Job Id: $2
    exec_host = node0/0*8+node1/0*8
    exec_vnode = (node0:ncpus=8:ngpus=2)+(node1:ncpus=8:ngpus=2)
    Resource_List.select = 2:ncpus=8:ngpus=2${THREADS-}"
END
printf '#!/bin/sh\nCUDA_VISIBLE_DEVICES=${SHOWN-0,1} exec rsh "$@"\n' >site/ssh
cat >site/pals/mpiexec <<'END'
#!/bin/bash
while [[ $1 == -* ]]; do
  case $1 in
    --ppn) ranks=$2 ;; --hosts) hosts=$2 ;; -n | --cpu-bind | --envlist) ;;
    --no-transfer) shift && continue ;;
    *) echo "unknown option $1" >&2 && exit 2 ;;
  esac
  shift 2
done
rank=0
for host in ${hosts//,/ }; do
  for ((local = 0; local < ranks; local++, rank++)); do PALS_RANKID=$rank PALS_LOCAL_RANKID=$local on "$host" "$@" & done
done
wait
END
chmod +x site/{qstat,ssh,pals/mpiexec}
printf '%s\n' node0 node1 >nodes
export PATH=$PWD/site:$PATH PBS_JOBID=7.pbs PBS_NODEFILE=nodes NCPUS=8 OMP_NUM_THREADS=8 CUDA_VISIBLE_DEVICES=0,1
threads() { on node0 ddpnode run --mpi none -- sh -c 'echo $(hostname):$OMP_NUM_THREADS' 2>err | sort | xargs; }

step "under PBS, ranks get the job's GPUs and divide its cores, unless the user has chosen the threads"
equal "$(threads)" "node0:4 node0:4 node1:4 node1:4"
equal "$(OMP_NUM_THREADS=3 threads)" "node0:3 node0:3 node1:3 node1:3"
equal "$(THREADS=:ompthreads=2 NCPUS=2 OMP_NUM_THREADS=2 threads)" "node0:2 node0:2 node1:2 node1:2"

step "no rank starts where it could take another job's GPU"
for ranks in gpu 1; do
  SHOWN=0,1,2,3 exits_with 1 on node0 ddpnode run --mpi none --nproc-per-node $ranks -- hostname
  contains err 'more GPUs can be seen on node1 than PBS gave this job'
  lacks out .
done
equal "$(SHOWN=0,1,2,3 on node0 ddpnode run --mpi none --nnodes 1 -- hostname | xargs)" "node0 node0"

step "PALS tells a rank its number, but not the job's size"
equal "$(DDPNODE_MPIEXEC=$PWD/site/pals/mpiexec rank_variables)" \
  "0/4,0/2,0,node0,node0 1/4,1/2,0,node0,node0 2/4,0/2,1,node1,node0 3/4,1/2,1,node1,node0"
