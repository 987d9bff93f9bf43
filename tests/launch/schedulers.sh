# shellcheck shell=bash
# Submits job scripts on a cluster that has both schedulers: in_cluster --slurm --lsf SLOTS.
source "$(dirname "${BASH_SOURCE[0]}")/../support/script.sh"
export EXAMPLES=$TESTS/../examples

# Each function below gives its job what the scheduler would.
leave_lsf_job() { unset "${!LSB_@}" CUDA_VISIBLE_DEVICES HOSTNAME; }


# slurm_job [SBATCH_OPTION...] SCRIPT [ARGUMENT...]: must succeed. Its output is in ./out and ./err.
slurm_job() {
  local job
  job=$(sbatch --parsable --output=out --error=err "$@")
  until has_left_queue "$job"; do sleep 0.2; done
  [[ $(scontrol show job "$job") == *JobState=COMPLETED* ]] || fail "the job failed: $*"$'\n'"$(cat out err)"
}

# in_lsf_job HOSTS SLOTS GPUS COMMAND...: with that many slots and GPUs on each host.
in_lsf_job() {
  local host hosts=()
  for ((host = 0; host < $1 * $2; host++)); do hosts+=("node$((host / $2))"); done
  LSB_JOBID=7 LSB_HOSTS=${hosts[*]} CUDA_VISIBLE_DEVICES=$(seq -s, 0 $(($3 - 1))) "${@:4}"
}

# lsf_job SCRIPT: the same for the request in its #BSUB lines.
lsf_job() {
  local slots per_host gpus
  slots=$(sed -n 's/^#BSUB -n \([0-9]*\)$/\1/p' "$1")
  per_host=$(sed -n "s/^#BSUB -R \"span\[ptile=\([0-9]*\)]\"$/\1/p; s/^#BSUB -R \"span\[hosts=1]\"$/$slots/p" "$1")
  gpus=$(sed -n 's/^#BSUB -gpu "num=\([0-9]*\):mode=exclusive_process"$/\1/p' "$1")
  succeeds in_lsf_job $((slots / per_host)) "$per_host" "$gpus" bash "$1"
}
