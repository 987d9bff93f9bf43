# shellcheck shell=bash
# The tests of the readers of outside bytes, and of all that has threads: the checkpoint store, the outbox, the
# loader, and staging's exchange. None starts MPI or loads LibTorch, whose own reports would drown ours.
tests=(unpack images checkpoint_files ordered_pool thread_group)

enter_stack
sanitizers=("$@")
(($#)) || sanitizers=(asan tsan)

sanitize() {
  configure "$1" "$BUILD-$1" -DDDPNODE_WARNINGS_AS_ERRORS=OFF # sanitizers make GCC warn of what cannot happen
  local found=0 name
  compile "$BUILD-$1" "${tests[@]/#/test_}" || found=1
  for name in "${tests[@]}"; do
    # GCC's runtimes cannot cope with the widest address randomisation.
    promptly setarch -R ctest --test-dir "$BUILD-$1" --output-on-failure --no-tests=error -R "\.$name$" || found=1
  done
  return $found
}

failed=()
for sanitizer in "${sanitizers[@]/ubsan/asan}"; do sanitize "$sanitizer" || failed+=("$sanitizer"); done
((${#failed[@]} == 0)) || die "failed under: ${failed[*]}"
