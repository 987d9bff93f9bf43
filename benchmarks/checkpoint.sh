#!/usr/bin/env bash
# The pause of a checkpoint beside a memory copy and torch::save: two hosts, and a shared file system at 100 MB/s.
source "$(dirname "$0")/../tests/support/script.sh"
in_cluster -n 2
meter set rate 100000000
DDPNODE_LOG_LEVEL=warning launch node0:1,node1:1 "$BUILD/benchmarks/checkpoint_pause" /mnt/shared
