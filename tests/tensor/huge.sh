#!/usr/bin/env bash
# Tensors above 2 GiB. This takes 7 GB of memory.
source "$(dirname "$0")/../support/script.sh"
succeeds "$MPIEXEC" -n 2 "$BUILD/tests/tensor/tensor_scenarios" huge
