# shellcheck shell=bash
source "$ROOT/scripts/sources.sh"
sort_sources "$@"
found=0

((${#cpp[@]} == 0)) || "$LINT/clang-format" --dry-run --Werror "${cpp[@]}" || found=1
((${#shell[@]} == 0)) || "$LINT/shellcheck" "${shell[@]}" || found=1
if ((${#python[@]})); then
  "$LINT/ruff" check --quiet "${python[@]}" || found=1
  "$LINT/ruff" format --check --quiet "${python[@]}" || found=1
  printf '%s\n' "${python[@]}" | sed '/^tests\//d; /test_package/d' | xargs -r "$LINT/mypy" --no-error-summary || found=1
fi

# Headers are checked through the files that include them.
enter_stack
configure lint "$BUILD-lint"
printf '%s\n' "${cpp[@]}" | sed -n '/\.cpp$/p' |
  xargs -r -n 1 -P "$JOBS" "$LINT/clang-tidy" --quiet -p "$BUILD-lint" 2> >(sed '/warnings\? generated/d' >&2) || found=1
((found == 0)) || die "lint found something: see above"
say "lint found nothing"
