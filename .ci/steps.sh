# shellcheck shell=bash
# Runs tasks of ./dev side by side. Sourced by .ci/run and .ci/full, whose argument chooses the steps by their names.
# A step's output goes to build/ci/TIER/STEP.log as it comes, and is shown whole if it fails. No step stops another.
set -euo pipefail
cd "$(dirname "$0")/.."
export CI=true # a skipped test is a failure
chosen=${1:-.}

logs=build/ci/$(basename "$0")
rm -rf "$logs"
mkdir -p "$logs"
touch "$logs/outcomes"

# step NAME STACK TASK [ARGUMENT...]: runs a task of ./dev.
step() {
  local start=$SECONDS outcome=passed log=$logs/$1.log TIMEFORMAT='%0U + %0S' line
  if [[ $1 =~ $chosen ]]; then
    printf '[%2d min] %s has started\n' $((start / 60)) "$1"
    # In a subshell, or the time would include that of a queue which ends meanwhile.
    (time DDPNODE_STACK=$2 ./dev "${@:3}" </dev/null >"$log" 2>&1) 2>"$logs/$1.time" || outcome=FAILED
    local wall=$(((SECONDS - start) / 6)) processor=$((($(tail -n 1 "$logs/$1.time")) / 6))
    line=$(printf '%-16s %s  %2d.%d min, %2d.%d of processor time' "$1" $outcome \
      $((wall / 10)) $((wall % 10)) $((processor / 10)) $((processor % 10)))
    {
      flock 9
      [[ $outcome == passed ]] || cat "$log"
      printf '[%2d min] %s\n' $((SECONDS / 60)) "$line"
      echo "$line" >&9
    } 9>>"$logs/outcomes"
  fi
  touch "$logs/$1.ended"
}

# after STEP...: waits for these to end, well or not.
after() { for name; do until [[ -e $logs/$name.ended ]]; do sleep 1; done; done; }

# Steps that share a build folder must not build in it at once.
built() { DDPNODE_NO_BUILD=1 step "$@"; }

lower_priority() { renice --priority "$1" $BASHPID >/dev/null; }

# in_background FUNCTION: runs it in a process group of its own, which is ended with this script.
in_background() {
  set -m
  "$1" &
  set +m
}
end_queues() { for queue in $(jobs -rp); do kill -- "-$queue"; done; }
trap end_queues EXIT

# Waits for all steps, prints their minutes, and fails if one has.
summarize() {
  wait
  echo
  cat "$logs/outcomes"
  echo "in all: $((SECONDS / 60)) min $((SECONDS % 60)) s"
  ! grep -q FAILED "$logs/outcomes"
}
