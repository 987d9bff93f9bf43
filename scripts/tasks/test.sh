# shellcheck shell=bash
# Only root can make the hosts of the cluster tests. For other users those tests are reported as skipped.
if ((EUID == 0)) && command -v apt-get >/dev/null; then apt_install_list cluster; fi
enter_stack
build
# Most tests wait more than they compute.
ctest --test-dir "$BUILD" --output-on-failure --no-tests=error --parallel $((JOBS + 1)) "$@"
