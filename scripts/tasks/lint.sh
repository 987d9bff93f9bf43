# shellcheck shell=bash
source "$ROOT/scripts/sources.sh"
sort_sources "$@"

((${#cpp[@]} == 0)) || "$LINT/clang-format" --dry-run --Werror "${cpp[@]}"
((${#shell[@]} == 0)) || "$LINT/shellcheck" "${shell[@]}"
if ((${#python[@]})); then
  "$LINT/ruff" check --quiet "${python[@]}"
  "$LINT/ruff" format --check --quiet "${python[@]}"
  printf '%s\n' "${python[@]}" | sed '/^tests\//d; /test_package/d' | xargs -r "$LINT/mypy" --no-error-summary
fi

# Headers are checked through the files that include them.
enter_stack
configure lint "$BUILD-lint"
printf '%s\n' "${cpp[@]}" | sed -n '/\.cpp$/p' |
  xargs -r -n 1 -P "$JOBS" "$LINT/clang-tidy" --quiet -p "$BUILD-lint" 2> >(sed '/warnings\? generated/d' >&2)
say "lint found nothing"
