#!/usr/bin/env bash
# `ddpnode run` under a real Slurm.
# shellcheck disable=SC2016,SC2119
source "$(dirname "$0")/run.sh"
in_cluster -n 2 --slurm --gpus 4
export -f layout rank_variables
unset HYDRA_LAUNCHER HYDRA_LAUNCHER_EXEC PRTE_MCA_plm_ssh_agent OMPI_MCA_plm_rsh_agent # only srun reaches the nodes

if [[ -n ${SLURM_JOB_ID:-} ]]; then
  check_run 2
  exit
fi
salloc --quiet -N2 --ntasks-per-node=2 "$script"

allocated() {
  # shellcheck disable=SC2086
  salloc --quiet $1 bash -ec "$2" | xargs
}

step "one rank per GPU, counted on each host, and each sees all of its host's"
equal "$(batch_output '-w node0 --ntasks=1 --gres=gpu:4' layout)" node0:4
equal "$(allocated '-N2 --gpus=5' 'layout; layout --nnodes 1')" "node0:4 node1:1 node0:4"
equal "$(allocated '-N2 --ntasks-per-node=1 --gpus-per-task=2 --cpus-per-task=6' \
  'ddpnode run -- sh -c "echo \$CUDA_VISIBLE_DEVICES/\$SLURM_CPUS_PER_TASK/\$OMP_NUM_THREADS"')" "0,1/3/3 0,1/3/3 0,1/3/3 0,1/3/3"

step "else one per task"
equal "$(allocated '-N2 -n4' rank_variables)" \
  "0/4,0/3,0,node0,node0 1/4,1/3,0,node0,node0 2/4,2/3,0,node0,node0 3/4,0/1,1,node1,node0"
equal "$(allocated '-N2 --ntasks-per-node=2' 'layout --nproc-per-node 3; layout --nnodes 1')" "node0:3 node1:3 node0:2"

step "under srun, where torchrun used to stand, it starts one job"
equal "$(allocated '-N2 --gres=gpu:2' 'srun ddpnode run -- printenv WORLD_SIZE')" "4 4 4 4"
equal "$(allocated '-N2 --gres=gpu:2 --ntasks-per-gpu=1' 'srun --ntasks-per-gpu=1 ddpnode run -- printenv CUDA_VISIBLE_DEVICES')" \
  "0,1 0,1 0,1 0,1"
equal "$(allocated '-N2 --gpus=8 --ntasks-per-node=1' 'srun ddpnode run --mpi none -- printenv CUDA_VISIBLE_DEVICES | uniq')" 0,1,2,3
equal "$(allocated '-N2 -n2' 'srun sh -c "ddpnode run --mpi none --nnodes 2 --node_rank \$SLURM_NODEID printenv WORLD_SIZE"')" "2 2"

step "--standalone is this node alone"
equal "$(allocated '-N2 -n2' 'on node1 ddpnode run --mpi none --standalone --nproc-per-node 2 hostname')" "node1 node1"
fails salloc --quiet -N2 ddpnode run --standalone hostname
contains err "head is not one of the job's"
fails srun -N2 ddpnode run --standalone hostname
contains err 'would make each task of srun.* a job of its own'

step "a job that a step, a rank or an mpiexec of another job has submitted is a job of its own"
cat >next.sh <<'END'
#!/bin/bash
{
  ddpnode run --mpi none -- hostname | sort
  mkdir "to.$SLURM_JOB_ID" && srun -n2 ddpnode stage-out next.sh "to.$SLURM_JOB_ID/{rank}" && ls "to.$SLURM_JOB_ID"
} | grep -v / | xargs >"result.$SLURM_JOB_ID.part"
mv "result.$SLURM_JOB_ID.part" "result.$SLURM_JOB_ID"
END
for submitter in "srun --mpi=$(slurm_pmi)" 'salloc --quiet ddpnode run --' "$MPIEXEC -n 1"; do
  next=$($submitter sbatch --parsable -N2 -n2 next.sh </dev/null)
  eventually test -e "result.$next"
  equal "$(<"result.$next")" "node0 node1 0 1"
done
equal "$(srun -n1 salloc --quiet -w node1 ddpnode run --mpi none hostname)" node1

step "no task of 'srun ddpnode run' ends early, which a site's WaitTime would punish"
equal "$(allocated '-N2 -n2' 'srun --wait=3 ddpnode run -- sh -c "sleep \$((6 * RANK)); echo \$RANK"')" "0 1"

if [[ $(slurm_pmi) == pmix ]]; then
  step "Open MPI gets a barrier that holds, unless the user has chosen"
  fence='ddpnode run --nproc-per-node 1 -- printenv SLURM_PMIX_FENCE'
  equal "$(allocated -N1 "$fence; SLURM_PMIX_FENCE=mixed $fence")" "ring mixed"
fi

step "a Slurm without a fitting PMI gets mpiexec"
mkdir site
printf '#!/bin/sh\n[ "$1" = --mpi=list ] && echo none && exit\nexec %s "$@"\n' "$(command -v srun)" >site/srun
chmod +x site/srun
equal "$(batch_output '-N2 --ntasks-per-node=2 --gpus-per-task=1' 'PATH=$PWD/site:$PATH
  ddpnode run --dry-run -- true | grep -o -m1 mpiexec; layout
  ddpnode run -- printenv CUDA_VISIBLE_DEVICES')" "mpiexec node0:2 node1:2 0,1 0,1 0,1 0,1"

step "Slurm's warning reaches the ranks, sent to the steps or to the batch shell"
for target in '' --batch; do
  batch '-N2 --ntasks-per-node=1' "exec ddpnode run -- $SCENARIOS signal"
  eventually has_lines batch.out ready 2
  scancel --signal=USR1 $target "$job"
  eventually sh -c "scontrol show job $job | grep -q ExitCode=75:0"
done

step "after scancel, a rank that ends at once leaves the other its time to save"
batch '-N2 --ntasks-per-node=1' 'exec ddpnode run -- bash -c "[ \$RANK = 0 ] && trap \"trap : TERM; sleep 2; sleep 2; echo saved; exit 75\" TERM
  echo ready; while :; do sleep 0.05; done"'
eventually has_lines batch.out ready 2
scancel "$job"
eventually has_left_queue "$job"
contains batch.out saved
