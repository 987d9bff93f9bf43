# shellcheck shell=bash
gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU') ||
  die "nvidia-smi shows no GPU here. ./dev cuda-build compiles the same programs without one"
source "$ROOT/scripts/cuda.sh"
cmake --build "$BUILD" --parallel "$JOBS" --target train_resnet gpu_check
say "checking on $gpus GPUs"
ctest --test-dir "$BUILD" --output-on-failure --no-tests=error --tests-regex '^tensor\.gpu$'
