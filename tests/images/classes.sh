#!/usr/bin/env bash
# The classes of really staged trees: those of a shard are the job's, and an empty class folder shifts no number.
source "$(dirname "$0")/../support/script.sh"
in_cluster -n 2
LIST=$BUILD/tests/images/list_images
on_nodes() { succeeds launch node0:2,node1:1 "$LIST" "$@"; }
all_say() { equal "$(grep -Ec -- "$1" out)" 3; }

# The largest image goes to one node, and all others to the second.
make_set() {
  mkdir -p "$BACKING/$1"/{train/{ant,bee,cow,unwanted},everywhere/{ant,cow}}
  head -c 999 /dev/zero >"$BACKING/$1/train/cow/3.jpg"
  touch "$BACKING/$1"/{train/{ant/1,bee/2},everywhere/{ant/4,cow/5}}.jpg
  printf '%s\n' 1,10 2,9 3,11 >"$BACKING/$1/everywhere/labels.csv"
}
make_set whole
make_set gap
mkdir "$BACKING/gap/train/bat"

for call in background stage; do
  step "$call: each node numbers its share by the classes of all"
  on_nodes $call shard /mnt/shared/whole train
  equal "$(sort -u out)" "shard ant bee cow: train/ant/1.jpg=0 train/bee/2.jpg=1"$'\n'"shard ant bee cow: train/cow/3.jpg=2"
  step "$call: a folder that is empty on all nodes is refused on all"
  on_nodes $call shard /mnt/shared/gap train
  all_say '^the folder train/bat holds no image'
done

step "the same from a table"
on_nodes stage shard /mnt/shared/whole train everywhere/labels.csv
equal "$(sort -u out)" "shard 9 10 11: train/ant/1.jpg=1 train/bee/2.jpg=0"$'\n'"shard 9 10 11: train/cow/3.jpg=2"

step "images that every node has are no shard"
on_nodes stage shard /mnt/shared/whole everywhere '' 'ant bee cow'
all_say '^ant bee cow: everywhere/ant/4.jpg=0 everywhere/cow/5.jpg=2$'

step "the ranks fail together"
on_nodes stage shard /mnt/shared/whole train '' 'ant bee'
all_say 'train/cow/3.jpg is labelled "cow", which is not among the classes'
# shellcheck disable=SC2016
succeeds launch node0:2,node1:1 sh -c 'exec "$@" "$(hostname) ant bee cow"' sh "$LIST" stage shard /mnt/shared/whole train ''
all_say '^the nodes give different classes'

step "an empty folder is seen in archives, also before they are unpacked"
mkdir "$BACKING/tars"
for class in ant bat bee; do tar -C "$BACKING/gap/train/$class" -cf "$BACKING/tars/$class.tar" .; done
tar -C "$BACKING/gap/train" -cf "$BACKING/gap.tar" .
(cd "$BACKING/gap/train" && python3 -m zipfile -c "$BACKING/gap.zip" ./*)
succeeds ddpnode index /mnt/shared/gap.tar /mnt/shared/tars
for source in tars gap.tar gap.zip; do
  succeeds launch node0:1 "$LIST" background whole /mnt/shared/$source
  lacks err 'waiting for the whole tree'
  contains out '^the folder bat holds no image'
done
