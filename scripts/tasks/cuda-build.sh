# shellcheck shell=bash
source "$ROOT/scripts/cuda.sh"
(($#)) || set -- train_resnet gpu_check
cmake --build "$BUILD" --parallel "$JOBS" --target "$@"
