# shellcheck shell=bash
source "$ROOT/scripts/sources.sh"
sort_sources "$@"
((${#cpp[@]} == 0)) || "$LINT/clang-format" -i "${cpp[@]}"
((${#python[@]} == 0)) || "$LINT/ruff" format --quiet "${python[@]}"
