# shellcheck shell=bash
enter_stack
sanitizers=("$@")
(($#)) || sanitizers=(asan ubsan tsan)

sanitize() {
  configure "$1" "$BUILD-$1" -DDDPNODE_WARNINGS_AS_ERRORS=OFF # sanitizers make GCC warn of what cannot happen
  cmake --build "$BUILD-$1" --target test_unpack test_checkpoint_files
  # GCC's runtimes cannot cope with the widest address randomisation.
  setarch -R ctest --test-dir "$BUILD-$1" --output-on-failure --no-tests=error -R '^(unpack\.unpack|checkpoint\..*)$'
}
started=()
for sanitizer in "${sanitizers[@]}"; do
  sanitize "$sanitizer" &
  started+=($!)
done
for job in "${started[@]}"; do wait "$job"; done
