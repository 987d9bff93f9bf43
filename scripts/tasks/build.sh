# shellcheck shell=bash
enter_stack
build "$@"
