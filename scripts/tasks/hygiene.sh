# shellcheck shell=bash
# Arguments go to CMake, such as -DDDPNODE_WITH_NCCL=ON.
source "$ROOT/scripts/sources.sh"
enter_stack
export PYTHONDONTWRITEBYTECODE=1
clang=("$LINT/clang++")
[[ $STACK != debian ]] || clang+=(--no-default-config --sysroot=/ --gcc-toolchain=/usr "--target=$(gcc -dumpmachine)")

python3 tests/hygiene/layers.py
folder=$BUILD-hygiene
rm -rf "$folder"
mkdir -p "$folder"
cmake -S tests/hygiene -B "$folder" -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${CMAKE_OPTIONS[@]}" "$@" \
  >"$folder/configure.log" 2>&1 || die "CMake failed:"$'\n'"$(cat "$folder/configure.log")"
python3 tests/hygiene/headers.py "$folder" "$JOBS" "${clang[@]}"
