#!/usr/bin/env bash
# The ResNet example, from ImageNet's layout on the shared file system, on uneven hosts.
source "$(dirname "$0")/../support/script.sh"
in_cluster -n 2
train() { launch node0:2,node1:1 "$BUILD/examples/train_resnet" --batch-size 32 --size 16 --width 8 "$@"; }

step "it learns from PNG files, and then knows the JPEG files"
python3 "$TESTS/tensor/make_imagenet.py" "$BACKING/good"
succeeds train --data /mnt/shared/good --epochs 16
contains err 'epoch 16: 37 of 37 correct'
equal "$(<out)" "validation accuracy 1.0000"

step "class folders need no labels file"
rm "$BACKING/good/LOC_val_solution.csv"
cp -r "$BACKING/good" "$BACKING/folders"
succeeds train --data /mnt/shared/folders --val ILSVRC2012_img_train
contains err 'epoch 1: [0-9]+ of 192 correct'

step "a damaged image is named"
python3 "$TESTS/tensor/make_imagenet.py" "$BACKING/damaged" truncated
fails train --data /mnt/shared/damaged
contains err 'cannot read the image /mnt/scratch/.*/val_005.JPEG: Premature end'

step "so is an image without a label"
python3 "$TESTS/tensor/make_imagenet.py" "$BACKING/unlabelled"
sed -i /val_007/d "$BACKING/unlabelled/LOC_val_solution.csv"
fails train --data /mnt/shared/unlabelled
contains err 'has no line for .*/val_007.JPEG'

fails "$BUILD/examples/train_resnet" --epochs many
contains err '--epochs needs a number'
