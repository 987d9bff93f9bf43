#!/usr/bin/env bash
# GCC 11 and glibc 2.28 build all that needs no LibTorch, header-only, and Clang 16 accepts those headers.
source "$(dirname "$0")/consumer.sh"
source "$ROOT/scripts/stack.sh"
conda_enter oldest-system "$ROOT/scripts/environments/oldest-system.yml"

equal "$("$CXX" -dumpversion | cut -d. -f1)" 11
succeeds cmake -S "$SOURCE" -B build -G Ninja -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DDDPNODE_WITH_{TORCH=OFF,REMOTE=ON}
succeeds cmake --build build --parallel 1
equal "$(objdump -T build/bin/ddpnode-mpi | grep -Eo 'GLIBC_[0-9.]+' | cat - <(echo GLIBC_2.28) | sort -V | tail -n 1)" GLIBC_2.28
succeeds clang++ -std=c++20 -fsyntax-only -DDDPNODE_HAVE_ISAL -I "$SOURCE/include" -isystem "$CMAKE_PREFIX_PATH/include" \
  -x c++ <(printf '#include <ddpnode/%s.hpp>\nstatic_assert(__clang_major__ == 16);\n' staging stage_out pack remote)
command_works build/bin/ddpnode
on_two_ranks build/examples/stage_dataset data.tar.gz
