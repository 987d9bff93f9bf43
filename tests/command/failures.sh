# shellcheck shell=bash
# For the tests of restarts and of silent ranks.
source "$(dirname "${BASH_SOURCE[0]}")/../launch/common.sh"
export WORK

# A rank that says where it is, and runs until there is a file ./finish.
cat >rank.sh <<'END'
echo $$ >"$WORK/pid.$RANK"
echo "attempt $TORCHELASTIC_RESTART_COUNT: $RANK/$WORLD_SIZE,$(hostname),$MASTER_ADDR port $MASTER_PORT"
until [ -e "$WORK/finish" ]; do sleep 0.2; done
END
# shellcheck disable=SC2034
rank=(sh "$WORK/rank.sh")

# begin COMMAND...: in the background, with all its output in ./log. ends CODE waits for it.
begin() {
  rm -f finish log pid.*
  "$@" >>log 2>&1 &
  started=$!
}
ends() {
  local code=0
  wait "$started" || code=$?
  ((code == $1)) || fail "line ${BASH_LINENO[0]}: exit code $code instead of $1"$'\n'"$(<log)"
}

# logs REGEX [COUNT]
logs() { (eventually has_lines log "$1" "${2:-1}") || fail "the launch printed: $(tr -d '\0' <log)"; }

# runs ATTEMPT PLACE...: waits for the ranks of that attempt, each as RANK/SIZE,HOST,MASTER.
runs() {
  logs "^attempt $1: " $(($# - 1))
  equal "$(sed -n "s/^attempt $1: \([^ ]*\).*/\1/p" log | sort | xargs)" "${*:2}"
}

is_gone() { ! grep -qs 'State:.[^Z]' "/proc/$1/status"; }
keeper_of() { awk '/^PPid/ {print $2}' "/proc/$(<"pid.$1")/status"; }
