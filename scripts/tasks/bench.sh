# shellcheck shell=bash
benchmark=$(compgen -G "$ROOT/benchmarks/${1:-}.[ps][yh]") ||
  die "name a benchmark: $(find "$ROOT/benchmarks" -maxdepth 1 -type f -executable -printf '%f\n' | sed 's/\..*//' | sort | xargs)"
apt_install_for_root cluster
apt_install_for_root bench
enter_stack
[[ -n ${DDPNODE_NO_BUILD:-} ]] || build benchmarks
export BUILD PATH=$BUILD/bin:$PATH MPIEXEC=mpiexec PYTHONDONTWRITEBYTECODE=1
exec "$benchmark" "${@:2}"
