#!/usr/bin/env bash
# Collectives and training across real hosts, and what crosses the network.
source "$(dirname "$0")/../support/script.sh"
in_cluster -n 3
programs=$BUILD/tests/tensor

step "uneven hosts"
succeeds launch node0:1,node1:2,node2:1 "$programs/test_collectives"
succeeds launch node0:1,node1:2,node2:1 "$programs/test_ddp"
succeeds launch node0:3,node1:2 "$programs/test_ddp" --test-case='20 steps*,gradients of any*'
succeeds launch node0:3,node1:2 "$programs/test_collectives" --test-case='a grid reduces*'

# sends_between LOW HIGH: both hosts printed a percentage of the gradients' size in that range.
sends_between() { equal "$(awk -v low="$1" -v high="$2" '$1 >= low && $1 <= high' out | wc -l) of $(xargs <out)" "2 of $(xargs <out)"; }

step "each host sends the gradients once, or half of that if compressed"
succeeds launch node0:2,node1:2 "$programs/tensor_scenarios" traffic
sends_between 100 109
succeeds launch node0:2,node1:2 "$programs/tensor_scenarios" traffic bf16
sends_between 50 54

step "below MPI_THREAD_MULTIPLE it warns, and works"
succeeds launch node0:2,node1:2 "$programs/tensor_scenarios" funneled
contains err 'warning: .*reduced after backward'
sends_between 100 109

step "in a program that owns MPI, a reduction that timed out leaves MPI its buffers"
succeeds launch node0:1,node1:1 "$programs/tensor_scenarios" late
equal "$(grep -c '^gave up' out) $(grep -c '^went on' out)" "2 2"

step "it also warns, and works, if one host's /dev/shm is too small"
on node1 mount -o remount,size=24m /dev/shm
OMPI_MCA_btl=self,tcp succeeds launch node0:2,node1:2 "$programs/tensor_scenarios" traffic
contains err 'warning: rank . on node1: .*cannot reserve 16.0 MB in /dev/shm: No space left on device. Reducing through MPI'
for node in node0 node1; do prints_nothing on $node find /dev/shm -name 'ddpnode-*'; done
