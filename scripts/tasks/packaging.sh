# shellcheck shell=bash
# Runs tests/packaging/WAY.sh for each way, on a copy of the working tree in a git repository of its own.
all=(wheel plain oldest vcpkg conan without_mpi installed precompiled fetched pip nccl) # the longest first
ways=("$@")
(($#)) || ways=("${all[@]}")
for way in "${ways[@]}"; do
  [[ -x $ROOT/tests/packaging/$way.sh ]] || die "there is no way '$way': use one of ${all[*]}"
done

export PACKAGE_MANAGERS=$DEV_DIR/packaging
if [[ ${ways[*]} =~ vcpkg|conan|pip ]]; then conda_install packaging "$ROOT/scripts/environments/packaging.yml"; fi
command -v git >/dev/null || apt_install git
command -v make >/dev/null || apt_install make
enter_stack
if [[ ${ways[*]} =~ precompiled ]]; then build ddpnode_torch; fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export SOURCE=$work/ddpnode
git init --quiet --initial-branch=main "$SOURCE"
git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
  tar -C "$ROOT" --null --files-from=- --ignore-failed-read -c | tar -C "$SOURCE" -x
git -C "$SOURCE" add --all
git -C "$SOURCE" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit --quiet --message=copy

# try WAY: prints a line, or on failure the whole log.
try() {
  if timeout 3600 "$ROOT/tests/packaging/$1.sh" >"$work/$1.log" 2>&1; then
    echo "passed: $1, in $SECONDS s"
  else
    printf 'FAILED: %s\n%s\n' "$1" "$(<"$work/$1.log")"
    return 1
  fi
}
export -f try
export ROOT work STACK_BUILD=$BUILD
# shellcheck disable=SC2016
printf '%s\n' "${ways[@]}" | xargs -n 1 -P "$JOBS" bash -c 'try "$1"' - || die "packaging failed"
