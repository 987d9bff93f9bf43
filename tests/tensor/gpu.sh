#!/usr/bin/env bash
# Run by ./dev gpu-check: one rank per GPU, then one rank too many.
source "$(dirname "$0")/../support/script.sh"
gpus=$(nvidia-smi --list-gpus | grep -c '^GPU') || skip "there is no GPU"
[[ -z ${CUDA_VISIBLE_DEVICES:-} ]] || gpus=$(tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | wc -l)

succeeds "$MPIEXEC" -n "$gpus" "$BUILD/tests/tensor/gpu_check" --test-case='own GPU*'
succeeds "$MPIEXEC" -n $((gpus + 1)) "$BUILD/tests/tensor/gpu_check" --test-case='shared GPU*'

python3 "$TESTS/tensor/make_imagenet.py" imagenet
succeeds "$MPIEXEC" -n "$gpus" "$BUILD/examples/train_resnet" --data imagenet --epochs 16 --batch-size $((96 / gpus)) --size 16 --width 8
contains out '^validation accuracy (0\.9|1\.0)'
