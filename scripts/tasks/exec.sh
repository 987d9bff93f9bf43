# shellcheck shell=bash
enter_stack
PATH=$BUILD/bin:$PATH exec "$@"
