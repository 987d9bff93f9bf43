#!/usr/bin/env bash
# `ddpnode run --max-restarts` and `--requeue` under a real Slurm, which takes minutes to notice a lost node.
# shellcheck disable=SC2016
source "$(dirname "$0")/failures.sh"
in_cluster -n 4 --slurm

# submit 'SBATCH_OPTION...' RUN_OPTION...: sets $job.
submit() {
  rm -f finish log pid.*
  job=$(sbatch --parsable --output="$WORK/log" --open-mode=append \
    <<<$'#!/bin/bash\n'"#SBATCH $1"$'\n'"exec ddpnode run ${*:2} -- ${rank[*]}")
}
job_has() { [[ $(scontrol show job "$job") =~ $1 ]]; }

step "what the job lacks is named at the start"
fails salloc --quiet ddpnode run --requeue -- true
contains err 'error: --requeue needs a job from sbatch'
submit --no-requeue --requeue
logs 'error: Slurm may not requeue this job: add #SBATCH --requeue'
submit -N2 --nnodes 1 --max-restarts 1
logs 'warning: Slurm ends this job .* add #SBATCH --no-kill'

step "Slurm's signal to all ranks causes no restart"
logs '^attempt 0'
scancel --signal=USR1 "$job"
eventually has_left_queue "$job"
lacks log 'restart 1'

step "a spare takes a lost node's place and ranks, while the old step still holds the others"
submit '-N4 --ntasks-per-node=2 --exclusive --no-kill' --nnodes 3 --max-restarts 3 --requeue
runs 0 {0,1}/6,node0,node0 {2,3}/6,node1,node0 {4,5}/6,node2,node0
lacks log warning
crash node1
healed=({0,1}"/6,node0,node0" {2,3}"/6,node3,node0" {4,5}"/6,node2,node0")
[[ $(slurm_pmi) == pmix ]] || healed=({0,1}"/6,node0,node0" {2,3}"/6,node2,node0" {4,5}"/6,node3,node0") # Slurm's order
runs 1 "${healed[@]}"

step "the job outlives Slurm's own verdict on that node"
scontrol update NodeName=node1 State=DOWN Reason=silent
kill -9 "$(<pid.5)"
runs 2 "${healed[@]}"

step "when the script's own node dies, the keepers end their ranks and requeue the job"
survivor=$(<pid.2)
crash node0
eventually job_has 'Restarts=1 '
eventually is_gone "$survivor"
