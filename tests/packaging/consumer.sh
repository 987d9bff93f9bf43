# shellcheck shell=bash
# Sourced by the tests of ./dev packaging, which sets SOURCE to a git repository with a copy of the working tree.
# Each builds a small project outside the checkout. Nothing is optimised, since that would prove no more.
BUILD=/nonexistent # no program of the developer's own build may stand in
source "$(dirname "${BASH_SOURCE[0]}")/../support/script.sh"

export DDPNODE_SCRATCH=$WORK/scratch OMP_NUM_THREADS=1
set -a
# shellcheck source=scripts/open_mpi.env
source "$TESTS/../scripts/open_mpi.env"
set +a
unset CFLAGS CXXFLAGS CPPFLAGS CMAKE_BUILD_TYPE CMAKE_GENERATOR
VERSION=$(sed -n 's/^project(ddpnode VERSION \([^ ]*\).*/\1/p' "$SOURCE/CMakeLists.txt")

mkdir scratch
echo hello >hello.txt
tar czf data.tar.gz hello.txt

# build_consumer NAME [CMAKE_OPTION...]: builds tests/packaging/NAME in ./NAME/build.
build_consumer() {
  cp -r "$TESTS/packaging/$1" .
  cp "$SOURCE/packaging/conan/test_package/stage.cpp" "$1"
  succeeds cmake -S "$1" -B "$1/build" -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:2}"
  has_no_flags_of_ours "$1/build/compile_commands.json"
  succeeds cmake --build "$1/build" --parallel 1
}

# The language standard, system include folders and the choice of gzip decoder are all that may reach a user.
has_no_flags_of_ours() {
  grep '"command":.*/stage\.cpp"' "$1" | tr ' ' '\n' | grep '^-' >flags || fail "stage.cpp is not in $1"
  equal "$(grep -Evx -- '-(isystem|o|c|pthread|std=gnu\+\+20|DDDPNODE_HAVE_ISAL)' flags | xargs)" ""
  lacks "$1" ' -(W|O|f|m|DNDEBUG)'
}

on_two_ranks() { succeeds timeout 120 mpiexec -n 2 "$@"; }
both_ranks_said() { equal "$(cat out err | grep -c -- "$1")" 2; }

stages_on_two_ranks() {
  on_two_ranks "$1" data.tar.gz
  both_ranks_said "one of 2 ranks has read 'hello'"
}

# command_works PATH
command_works() {
  succeeds "$1" --version
  equal "$(<out)" "ddpnode $VERSION"
  on_two_ranks "$1" stage data.tar.gz
  equal "$(<"$(<out)/hello.txt")" hello
}

# says SENTENCE: whether CMake, which wraps its messages, printed this regular expression.
says() {
  cat out err | tr -s ' \n' ' ' >said
  contains said "$1"
}
