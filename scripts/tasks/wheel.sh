# shellcheck shell=bash
(($# == 1)) || die "name the folder for the wheel"
conda_enter wheel "$ROOT/scripts/environments/wheel.yml"
export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# The site's libstdc++ may be older than ours, and PyTorch may have loaded any.
LDFLAGS+=' -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL'
folder=$ROOT/build/wheel
rm -rf "$folder/work"
CXXFLAGS=-ffile-prefix-map=$ROOT=. pip wheel --quiet --no-build-isolation --wheel-dir "$folder/work" \
  "--config-settings=build-dir=$folder/cmake" --config-settings=cmake.define.DDPNODE_WITH_REMOTE=ON "$ROOT"
mkdir -p "$1"
python "$ROOT/scripts/portable_wheel.py" "$folder"/work/*.whl "$1"
