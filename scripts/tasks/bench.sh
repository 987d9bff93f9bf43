# shellcheck shell=bash
benchmark=$(compgen -G "$ROOT/benchmarks/${1:-}.[ps][yh]") ||
  die "name a benchmark: $(find "$ROOT/benchmarks" -maxdepth 1 -type f -executable -printf '%f\n' | sed 's/\..*//' | sort | xargs)"
if ((EUID == 0)) && command -v apt-get >/dev/null; then apt_install_list cluster && apt_install_list bench; fi
enter_stack
[[ -n ${DDPNODE_NO_BUILD:-} ]] || build benchmarks
export BUILD PATH=$BUILD/bin:$PATH MPIEXEC=mpiexec PYTHONDONTWRITEBYTECODE=1
exec "$benchmark" "${@:2}"
