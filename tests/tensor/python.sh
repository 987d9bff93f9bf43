#!/usr/bin/env bash
# From the same weights, 20 steps end where Python's DDP ends.
source "$(dirname "$0")/../support/script.sh"

GLOO_SOCKET_IFNAME=lo succeeds "$MPIEXEC" -n 2 python3 "$TESTS/tensor/python_ddp.py"
succeeds "$MPIEXEC" -n 2 "$BUILD/tests/tensor/tensor_scenarios" python
equal "$(grep -c '^20 steps' out)" 2
cat out
