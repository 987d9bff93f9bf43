#!/usr/bin/env bash
# Several sources, patterns, filters, parts and links, on one host.
source "$(dirname "$0")/../support/trees.sh"
export DDPNODE_SCRATCH=$WORK/scratch

# gives 'FILE...' ARGUMENT...: the tree's files, sorted. Sets $tree.
gives() {
  succeeds ddpnode stage "${@:2}"
  tree=$(<out)
  local found
  found=$(cd "$tree" && find . ! -type d | sed 's/^..//' | LC_ALL=C sort | paste -sd ' ')
  [[ $found == "$1" ]] || fail "line ${BASH_LINENO[0]}: got '$found', expected '$1'"
}
refuses() {
  fails ddpnode stage "${@:2}"
  contains err "$1"
}

mkdir -p train/cat train/dog val
for name in train/cat/1.jpg train/cat/1.md5 train/dog/2.jpg val/3.jpg labels.csv; do echo "$name" >"$name"; done
tar -C train -cf train.tar .
(cd val && zip -qr ../val.zip .)
gzip -c labels.csv >notes.txt.gz
for number in 08 09 10; do tar -C val -czf "shard-$number.tar.gz" 3.jpg; done

step "each source keeps its name, in any order"
all='labels.csv notes.txt train/cat/1.jpg train/cat/1.md5 train/dog/2.jpg val/3.jpg'
gives "$all" train.tar val.zip labels.csv notes.txt.gz
diff -r train "$tree/train"
gives "$all" notes.txt.gz labels.csv val.zip train.tar train.tar
contains err 'info: reused .*notes.txt.gz and 4 more'
gives "$all" train/ val labels.csv notes.txt.gz
gives 'train.tar val/3.jpg' train.tar val --unpack never
refuses "$WORK/train and $WORK/train.tar would both be staged as train" train train.tar
head -c 2000 train.tar >cut.tar
refuses 'in cut.tar: it is truncated' cut.tar val
succeeds ddpnode cache clean train/
lacks err 'no tree'

step "braces and globs"
shards='shard-08/3.jpg shard-09/3.jpg shard-10/3.jpg'
gives "$shards" 'shard-{08..10}.tar.gz'
gives "$shards" 'shard-*.gz'
contains err 'info: reused'
gives 'shard-10/3.jpg' 'shard-1?.tar.gz'
gives '1.jpg 2.jpg 3.jpg' '{train/*,val}/[0-9].jpg'
refuses 'shard-07.tar.gz, .*shard-11.tar.gz: No such file' 'shard-{07..11}.tar.gz'
refuses "nothing matches $WORK/part-\\*" 'part-*' val
gives 'cat/1.jpg cat/1.md5 dog/2.jpg' 'train/{cat/,dog}'
gives 'train/cat/1.jpg train/cat/1.md5 train/dog/2.jpg' 'tr*/'
refuses 'stage the folder with --include' '**/*.jpg'

step "WebDataset's :: joins sources, unless a file has it in its name"
gives "$shards val/3.jpg" "shard-{08..09}.tar.gz::$WORK/shard-10.tar.gz::val"
gives "$shards" --from-file <(echo 'shard-08.tar.gz::shard-{09,10}.tar.gz')
mkdir 'val::val'
cp labels.csv 'val::val'
gives 'labels.csv' 'val::val'
gives 'labels.csv' 'val::val/*.csv'

step "an empty folder among several sources"
mkdir -p unmounted/inner
refuses 'unmounted has no files' val unmounted
gives 'val/3.jpg' val unmounted --exclude unmounted

step "a path that exists is no pattern"
mkdir 'run[1]{a,b}'
cp labels.csv 'run[1]{a,b}/x*.csv'
cp labels.csv 'run[1]{a,b}/xy.csv'
gives 'x*.csv' 'run[1]{a,b}/x*.csv'
gives 'x*.csv xy.csv' 'run[1]{a,b}/*.csv'

step "a list, as people save it"
printf '\xef\xbb\xbf# shards\r\nshard-08.tar.gz \r\n\r\n  %s/shard-{09,10}.tar.gz' "$WORK" >list
gives "$shards" --from-file list
gives "$shards val/3.jpg" val --from-file <(tail -c +4 list)
refuses 'is UTF-16: save it as UTF-8' --from-file <(iconv -f utf-8 -t utf-16 list)
echo '# nothing' >list
refuses 'the list list: it names no source' --from-file list
refuses 'cannot open no-list' --from-file no-list
refuses 'the list train.tar is no text' --from-file train.tar
refuses 'is no text' --from-file /dev/zero
refuses 'more sources than the limit' --from-file <(seq 4000001)
exits_with 2 ddpnode stage

step "include and exclude, in folders and archives alike"
(cd train && zip -qr ../train.zip .)
for source in train train.tar train.zip; do
  gives 'cat/1.jpg dog/2.jpg' $source --exclude '*.md5'
  gives 'cat/1.jpg' --include cat/ $source --exclude '*.{md5,sha}'
  [[ ! -e $tree/dog ]] || fail "an empty folder of what is left out"
  gives 'cat/1.jpg dog/2.jpg' $source --include '[12].jpg' --include '**/none'
  contains err 'warning: --include \*\*/none matches nothing'
  refuses 'no file is left by --include /1.jpg' $source --include /1.jpg
done
gives 'train/dog/2.jpg val/3.jpg' train.tar val.zip notes.txt.gz --include 'train/dog/*' --include val
gives 'notes.txt' notes.txt.gz --include '*.gz'
gives 'cat/1.md5' train --include '*.md[0-9]' --exclude '[[:digit:]]' --exclude '[12]'
contains err '--exclude \[12\] matches nothing'
ln -s nowhere val/broken.log
gives '3.jpg' val --include '*.jpg'
rm val/broken.log
mkdir outer
cp train.tar notes.txt.gz shard-0* outer
gives 'shard-09/3.jpg train/cat/1.jpg train/dog/2.jpg' outer --unpack nested --include '*.jpg' --exclude shard-08.tar.gz
gives 'notes.txt shard-08/3.jpg' outer --unpack nested --include '*8.tar.gz' --include '*.txt'
ln train/cat/1.jpg train/dog/same.png
tar -C train --sort=name -cf linked.tar .
refuses 'dog/same.png is a hard link to cat/1.jpg, which is left out' linked.tar --exclude cat
gives 'dog/2.jpg dog/same.png' train --exclude cat

step "parts with any names"
make_tree set 8 3000
tar -C set -czf - . | split -b 2000 -d - x
for part in x0?; do mv "$part" "x${part#x0}"; done
[[ -e x9 && -e x10 ]] || fail "too few parts"
succeeds ddpnode stage 'x*' --join data.tar.gz
diff -r set "$(<out)"
split -b 4000 train.tar train.tar.
gives 'train/cat/1.jpg train/cat/1.md5 train/dog/2.jpg' 'train.tar.a?'
refuses 'train.tar and .*train.tar.aa would both be staged as train' train.tar train.tar.aa
gives 'both.txt' val/3.jpg labels.csv --join both.txt
equal "$(xargs <"$tree/both.txt")" 'val/3.jpg labels.csv'
refuses 'val is a folder' x0 val --join data.tar.gz
refuses 'takes the name of a file' x0 --join ../data.tar.gz

step "a Hugging Face cache is stored once"
mkdir -p hub/blobs hub/snapshots/{a,b}
cp labels.csv hub/blobs/01
cp train.tar hub/blobs/02
for snapshot in a b; do
  ln -s ../../blobs/01 "hub/snapshots/$snapshot/labels.csv"
  ln -s ../../blobs/02 "hub/snapshots/$snapshot/train.tar"
done
succeeds ddpnode stage hub
diff -r hub "$(<out)"
equal "$(stat -c %h "$(<out)"/blobs/* | xargs)" '3 3'
mkdir hub/snapshots/a/train
touch hub/snapshots/a/train/extra
gives 'a/labels.csv a/train/extra b/labels.csv' hub/snapshots --unpack nested --exclude '*.{jpg,md5}'
equal "$(stat -c %h "$tree/b/labels.csv")" 2

step "a link to an inner archive is filtered under its own name"
ln -s train.tar outer/again.tar
tar -C outer -cf outer.tar train.tar again.tar
gives 'again/dog/2.jpg train/cat/1.jpg train/cat/1.md5 train/dog/2.jpg' outer.tar --unpack nested --exclude again/cat
refuses 'again.tar is a link to train.tar, of which a part is left out' outer.tar --unpack nested --include again

step "nothing is written into a source"
refuses 'would lie inside the source' train val --include '*.jpg' --link train/link
cp -r val val.v1
refuses 'would lie inside the source' train val.v1 --include '*.jpg' --scratch val.v1/scratch
prints_nothing find val.v1 -name 'ddpnode-*'

step "links in place of files are not reused under another limit"
succeeds ddpnode stage set --overflow link --cache-limit 10K
contains err 'warning: [0-9] of the 8 files of .* are links'
succeeds ddpnode stage set --overflow link
lacks err 'links|reused'

step "flags that need others"
refuses 'everywhere needs shard' val --everywhere '*'

step "indexing a tar lists its folder only after a call that was killed"
mkdir tars
cp train.tar tars/a.tar
(ulimit -c 0 && exec prlimit --fsize=0 ddpnode index tars/a.tar) >/dev/null 2>&1 && fail "it was not killed"
cp train.tar tars/b.tar
succeeds ddpnode index tars/b.tar
equal "$(find tars -name '.*' | wc -l)" 2 # a listing would have found the unfinished index, and its note
succeeds ddpnode index tars
equal "$(find tars -type f | sort | xargs)" 'tars/a.tar tars/a.tar.ddpindex tars/b.tar tars/b.tar.ddpindex'
