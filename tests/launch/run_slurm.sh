#!/usr/bin/env bash
# `ddpnode run` and wrong launches under a real Slurm.
# shellcheck disable=SC2016,SC2119
source "$(dirname "$0")/common.sh"
in_cluster -n 2 --slurm --gpus 4
export -f layout rank_variables
pmi=$(slurm_pmi)
unset HYDRA_LAUNCHER HYDRA_LAUNCHER_EXEC PRTE_MCA_plm_ssh_agent OMPI_MCA_plm_rsh_agent # only srun reaches the nodes

if [[ -n ${SLURM_JOB_ID:-} ]]; then
  check_run
  exit
fi
salloc --quiet -N2 --ntasks-per-node=2 "$script"

# batch 'SBATCH_OPTION...' SCRIPT: starts the script, with its output in ./batch.out and its exit code in ./batch.code.
batch() {
  rm -f batch.*
  # shellcheck disable=SC2086
  job=$(sbatch --parsable --output=batch.out --error=batch.err $1 <<<$'#!/bin/bash\ntrap "echo \$? >batch.code" EXIT\n'"$2")
}
batch_output() {
  batch "$@"
  eventually test -s batch.code
  [[ $(<batch.code) == 0 ]] || fail "$2 in a job with $1:"$'\n'"$(cat batch.out batch.err)"
  xargs <batch.out
}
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

if [[ $("$MPIEXEC" --version) == *"(Open MPI) 5"* ]]; then
  step "Open MPI 5 gets a barrier that holds, unless the user has chosen"
  fence='ddpnode run --nproc-per-node 1 -- printenv SLURM_PMIX_FENCE'
  equal "$(allocated -N1 "$fence; SLURM_PMIX_FENCE=mixed $fence")" "ring mixed"

  step "under plain srun, no rank of a Job sends while another is still in MPI_Init"
  # Rank 0 lags behind in MPI_Init, as some rank of a large job does by chance.
  succeeds srun --mpi=pmix -N2 env LD_PRELOAD="$BUILD/tests/launch/liblate_fence.so" "$BUILD/examples/topology"
  contains err 'rank 0 was held back'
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

step "wrong launches end with the line to use"
other=$([[ $pmi == pmix ]] && echo pmi2 || echo pmix)
for type in none "$other"; do
  fails timeout 60 srun --mpi="$type" -N2 -n3 "$SCENARIOS" arguments 'a b'
  contains err "\`ddpnode run -- $SCENARIOS arguments 'a b'\` or \`srun --mpi=$pmi $SCENARIOS arguments 'a b'\`"
  lacks out 'rank 0'
done
exits_with 1 srun --mpi=none -N2 "$BUILD/examples/topology"
lacks err 'terminate|Abort'

# Debian's Open MPI beside a build with MPICH, or the other way round.
for foreign in $(type -P "mpiexec.$([[ $pmi == pmix ]] && echo hydra || echo openmpi)"); do
  step "so does another MPI's mpiexec"
  fails timeout 60 "$foreign" -n 2 "$SCENARIOS" arguments
  contains err "wrong launch: .*'s mpiexec started 2 processes .* \`ddpnode run -- $SCENARIOS arguments\`"
  lacks out 'rank 0'
done

step "a batch script that forgot srun is warned"
batch_output -N2 'ddpnode topology' >/dev/null
contains batch.err 'warning: this job has 2 nodes, but .* without srun .* `srun ddpnode topology`'
echo sample >'my data'
batch_output -N2 "ddpnode stage 'my data' --verify" >/dev/null
contains batch.err "warning: this job has 2 nodes, but .* without srun .* \`srun ddpnode stage 'my data' --verify\`"
batch_output '-N1 -n3' 'ddpnode topology' >/dev/null
contains batch.err 'warning: this job has 3 tasks'
batch_output '-N1 -n1' 'ddpnode topology' >/dev/null
lacks batch.err warning
