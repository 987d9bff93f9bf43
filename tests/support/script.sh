# shellcheck shell=bash
# Sourced by the script tests. CTest sets BUILD. A test runs in an empty folder of its own, with the ddpnode
# command on PATH, and stops at the first thing that fails.
set -euo pipefail
TESTS=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
script=$(realpath "$0")
export PATH=$BUILD/bin:$PATH
WORK=$(mktemp -d)
chmod 755 "$WORK"
trap 'cd /; chmod -R u+rwx "$WORK"; rm -rf "$WORK"' EXIT
cd "$WORK"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

skip() {
  echo "skipped: $*" >&2
  exit 77
}

step() { echo "--- $* (at $SECONDS s)"; }

# in_cluster VCLUSTER_OPTION...: runs the script again from its start, on a cluster with an empty /mnt/shared
# and DDPNODE_SCRATCH=/mnt/scratch. $BACKING is the same folder as /mnt/shared, without delays, faults or caches.
in_cluster() {
  [[ -z ${BACKING:-} ]] || return 0
  mkdir -m 1777 shared
  BACKING=$WORK/shared DDPNODE_SCRATCH=/mnt/scratch "$TESTS/cluster/vcluster" "$@" --shared shared -- "$script"
  exit
}

# launch HOST:RANKS,... COMMAND...: mpiexec across the cluster's hosts, with any MPI.
launch() {
  local count=0 host
  for host in ${1//,/ }; do count=$((count + ${host#*:})); done
  "$MPIEXEC" -n "$count" -host "$1" "${@:2}"
}

# The --mpi type with which srun starts this build's programs.
slurm_pmi() { if [[ $("$MPIEXEC" --version 2>&1) == *HYDRA* ]]; then echo pmi2; else echo pmix; fi; }

has_left_queue() { [[ -z $(squeue --noheader --jobs="$1" 2>/dev/null) ]]; }

# needs_fashion_mnist: sets FASHION_MNIST, or skips the test.
needs_fashion_mnist() {
  export FASHION_MNIST=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
  [[ -d $FASHION_MNIST ]] || skip "Debian's dataset-fashion-mnist is not installed"
}

# succeeds COMMAND..., fails COMMAND...: run it, with stdout in ./out and stderr in ./err.
succeeds() { "$@" >out 2>err || fail "exit code $? from: $*"$'\n'"$(cat out err)"; }
fails() {
  local code=0
  "$@" >out 2>err || code=$?
  ((code != 0)) || fail "no failure from: $*"$'\n'"$(cat out err)"
  [[ ! $code =~ ^12[4-7]$ ]] || fail "a time-out or no start, with exit code $code, from: $*"$'\n'"$(cat out err)"
  # SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV. Some launchers have exit codes of their own, but name the signal.
  local crash='Illegal instruction|Aborted( |$)|Bus error|Floating point exception|Segmentation fault|SIG(ILL|ABRT|BUS|FPE|SEGV)'
  if [[ $code =~ ^(132|134|135|136|139)$ ]] || grep -aEq "$crash|terminate called" out err; then
    fail "a crash, with exit code $code, from: $*"$'\n'"$(cat out err)"
  fi
}

# exits_with CODE[|CODE...] COMMAND...
exits_with() {
  local code=0
  "${@:2}" >out 2>err || code=$?
  [[ $code =~ ^($1)$ ]] || fail "exit code $code, not $1, from: ${*:2}"$'\n'"$(cat out err)"
}

# prints_nothing COMMAND...: and succeeds.
prints_nothing() {
  local output
  output=$("$@") || fail "exit code $? from: $*"
  [[ -z $output ]] || fail "output from: $*"$'\n'"$output"
}

# contains FILE REGEX, lacks FILE REGEX
contains() { grep -aEq -- "$2" "$1" || fail "no /$2/ in $1:"$'\n'"$(cat "$1")"; }
lacks() {
  [[ -e $1 ]] || fail "there is no $1"
  ! grep -aEq -- "$2" "$1" || fail "/$2/ in $1:"$'\n'"$(cat "$1")"
}

# equal ACTUAL EXPECTED
equal() { [[ $1 == "$2" ]] || fail "line ${BASH_LINENO[0]}: got '$1', expected '$2'"; }

# eventually COMMAND...: waits up to a minute for it to succeed.
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || fail "still not true: $*"
    sleep 0.05
  done
}

# outlasts_read_errors COMMAND...: succeeds, though all reads of /mnt/shared fail until it says that it tries again.
# A count of failed reads would not do: the kernel hides those that hit its read-ahead.
outlasts_read_errors() {
  : >err
  meter set fail_reads 1000000
  { eventually grep -aq 'Input/output error; trying again' err && meter set fail_reads 0; } &
  succeeds "$@"
  wait $!
}
