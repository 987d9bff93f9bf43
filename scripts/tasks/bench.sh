# shellcheck shell=bash
benchmark=$(compgen -G "$ROOT/benchmarks/${1:-}.[ps][yh]") ||
  die "name a benchmark: $(find "$ROOT/benchmarks" -maxdepth 1 -type f -executable -printf '%f\n' | sed 's/\..*//' | sort | xargs)"
apt_install_for_root cluster
apt_install_for_root bench
enter_stack
[[ $1 != remote ]] || enter_servers
[[ $1 != images ]] || { enter_peers && apt_install mate-backgrounds; } # for its photographs
case $1 in
  compile_time | recovery) ;;
  start_up) [[ -n ${DDPNODE_NO_BUILD:-} ]] || "$ROOT/dev" wheel "$ROOT/build/wheel/dist" ;;
  checkpoint) build checkpoint_pause ddpnode_command ;;
  ddp | gpu) build benchmarks ;;
  images) build image_rate crop_images ;;
  *) build ddpnode_command ;;
esac
if [[ $1 =~ ^(python_package|background|checkpoint|recovery)$ ]]; then
  source "$ROOT/scripts/python.sh"
  enter_python
fi
if [[ $1 == start_up ]]; then # with the portable wheel, and no command that has MPI
  enter_peers
  conda_install packers "$ROOT/scripts/environments/packers.yml"
  source "$ROOT/scripts/python.sh"
  DDPNODE_NO_BUILD=1 enter_python "$ROOT/build/wheel/dist"
else
  export BUILD PATH=$BUILD/bin:$PATH MPIEXEC=mpiexec PYTHONDONTWRITEBYTECODE=1
fi
"$benchmark" "${@:2}"
