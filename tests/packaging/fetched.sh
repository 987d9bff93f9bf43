#!/usr/bin/env bash
# FetchContent, from a git URL.
source "$(dirname "$0")/consumer.sh"

step "a project stages"
build_consumer fetched "-DDDPNODE_URL=file://$SOURCE" "-DDDPNODE_COMMIT=$(git -C "$SOURCE" rev-parse HEAD)"
stages_on_two_ranks fetched/build/stage

step "it builds and installs nothing of ours"
equal "$(grep -c '"file":' fetched/build/compile_commands.json)" 1
succeeds cmake --install fetched/build --prefix "$WORK/prefix"
[[ ! -e prefix ]] || fail "installed: $(find prefix -type f)"

step "a missing dependency is one sentence"
fails cmake fetched/build -DCMAKE_DISABLE_FIND_PACKAGE_LibArchive=ON
says "ddpnode::staging needs libarchive, which was not found: install"
