# shellcheck shell=bash
# Builds the Python package and installs it. Sourced by the tasks that use it.

# enter_python [FOLDER]: builds the wheel, and puts a Python that has it, outside the checkout, first on PATH. Sets WORK.
# With a FOLDER it takes the wheel from there. DDPNODE_PYTHON names another environment of scripts/environments/ to take
# that Python from.
enter_python() {
  local folder=$ROOT/build/python
  conda_enter python "$ROOT/scripts/environments/python.yml"
  export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
  if [[ -z ${DDPNODE_NO_BUILD:-} ]]; then
    rm -rf "$folder/wheel"
    pip wheel --quiet --no-build-isolation --wheel-dir "$folder/wheel" "--config-settings=build-dir=$folder/cmake" \
      "--config-settings=cmake.define.DDPNODE_WARNINGS_AS_ERRORS=${CI:-OFF}" "$ROOT"
  fi
  WORK=$(mktemp -d)
  trap 'rm -rf "$WORK"' EXIT
  local name=${DDPNODE_PYTHON:-python}
  conda_install "$name" "$ROOT/scripts/environments/$name.yml"
  "$DEV_DIR/$name/bin/python" -m venv --system-site-packages --without-pip "$WORK/venv"
  PATH=$WORK/venv/bin:$PATH
  python -m pip install --quiet "${1:-$folder/wheel}"/*.whl
}
