#!/usr/bin/env bash
# The node cache and its commands, on one host.
source "$(dirname "$0")/../support/trees.sh"
export DDPNODE_SCRATCH=$WORK/scratch
make_tree set 40 10000
tar -C set -cf set.tar .

# is staged|reused ARGUMENT...
is() {
  succeeds ddpnode stage "${@:2}"
  contains err "info: $1 "
  tree=$(<out)
  diff -r set "$tree"
}
# overwrite FILE OFFSET: with the same size and mtime.
overwrite() {
  touch -r "$1" stamp
  head -c 16 /dev/urandom | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
  touch -r stamp "$1"
}

step "a second run reuses the tree, which is private"
is staged set.tar
is reused "$WORK/./set.tar"
equal "$(stat -c %a scratch/ddpnode-*)" 700

step "a changed source is staged anew, with the same size and mtime too"
is staged set
overwrite set/c/aaab 0
is staged set
touch -r set.tar stamp
tar -C set -cf set.tar .
touch -r stamp set.tar
is staged set.tar
mkdir set/d/deep
echo new >set/d/deep/file
is staged set

step "so is another folder under the same name, though its files have the same times"
mkdir fold1 fold2
for _ in {1..100}; do
  echo 1 >fold1/y
  echo 2 >fold2/y
  [[ $(stat -c %z fold1/y) != "$(stat -c %z fold2/y)" ]] || break
done
for fold in 1 2; do
  ln -sfn fold$fold current
  equal "$(cat "$(ddpnode stage current)/y")" $fold
done

step "a tree that lost files is repaired"
for damage in 'rm a/aaaa' 'rm -r d' 'truncate -s 1 b/aaaa' 'rm ../manifest' 'truncate -s -1 ../manifest' 'rm -r ../tree'; do
  (cd "$tree" && $damage)
  is staged set
  contains err 'warning: staging .* anew'
done

step "so is one that changed in any other way, with its sizes and times as they were"
ln -s aaaa set/a/link
tar -C set -cf set.tar .
is staged set.tar
swap() { mv "$1" swapped && mv "$2" "$1" && mv swapped "$2"; }
for damage in 'overwrite a/aaaa 5; rm stamp' 'cp -p a/aaab new; mv new a/aaaa' 'swap a/aaaa b/aaaa' 'swap b c' \
  'ln -f b/aaaa c/aaaa' 'ln -sfn aaab a/link' "ln a/aaaa $WORK/outside; (cd $WORK; overwrite outside 5; rm outside)"; do
  (cd "$tree" && eval "$damage")
  is staged set.tar
  contains err 'warning: staging .* anew: .* has changed'
done
rm set/a/link

step "what a program adds stays, and each reuse names it"
is reused set
mkdir "$tree/a/new" "$tree/b/__pycache__"
touch "$tree/a/new/file" "$tree/index"
for _ in 1 2; do
  succeeds ddpnode stage set
  contains err "warning: $tree holds what is not from $WORK/set: a/new, index\. "
  contains err 'info: reused'
  touch "$tree/c"
done
rm -r "$tree/a/new" "$tree/index" "$tree/b/__pycache__"
is reused set
lacks err warning

step "other content is found by --verify and by cache verify too"
overwrite "$tree/a/aaaa" 5
is staged set --verify
contains err 'a/aaaa has changed'
succeeds ddpnode cache verify
overwrite "$tree/a/aaaa" 5
fails ddpnode cache verify
contains out 'damaged: a/aaaa has changed'
is staged set

step "a source that has changed leaves no tree behind, unless that is in use or has other options"
trees_of_set() { ddpnode cache list | cut -f3 | grep -c '/set$'; }
equal "$(trees_of_set)" 1
succeeds ddpnode stage set --exclude a
exec 9>"$(dirname "$tree" | sed 's|/cache/|/locks/|').use"
flock -s 9
overwrite set/c/aaab 0
is staged set
equal "$(trees_of_set)" 3
exec 9>&-
is reused set
equal "$(trees_of_set)" 2

step "or a program has a path into it"
# shellcheck disable=SC2016  # eval expands them
for use in 'exec 8<$tree/a/aaaa' 'cd $tree' 'export DATA=$tree'; do
  overwrite set/c/aaab 0
  (eval "$use" && ddpnode stage "$WORK/set" &>/dev/null)
  equal "$(trees_of_set)" 3
  is reused set
  equal "$(trees_of_set)" 2
done

step "an entry without the optional files is reused"
rm "$tree"/../{request,checked}
is reused set

step "a warning of unpacking is repeated on reuse"
mkdir broken
echo 1 >broken/file
ln -s nowhere broken/link
tar -cf broken.tar broken
for _ in 1 2; do
  succeeds ddpnode stage broken.tar
  contains err 'warning: staging .*: it has symbolic links that lead nowhere: 1'
done

step "cache list and clean"
succeeds ddpnode cache list --json
contains out "\"path\":\"$tree\",\"source\":\"$WORK/set\",\"files\":41,\"bytes\":400004,\"in_use\":false"
succeeds ddpnode cache clean
prints_nothing find scratch -type f
fails ddpnode cache list --scratch nowhere
contains err 'nowhere: No such file'

step "and so are the folders of jobs that have ended, but for a save that is nowhere else"
jobs=$(echo "$WORK"/scratch/ddpnode-*)/jobs
mkdir -p "$jobs"/{ended/deep,running,killed-outbox/{whole,torn}}
for file in ended/deep/result running/result killed-outbox/{whole/last.pt,torn/part}; do echo 123 >"$jobs/$file"; done
printf /lustre/last.pt >"$jobs/killed-outbox/whole/.ddpnode-destination"
exec 9>"$jobs/../locks/running.use"
flock -s 9
succeeds ddpnode cache list --json
contains out '/jobs/ended","source":"","files":1,"bytes":4,"in_use":false[^}]*"kind":"job"'
contains out '/whole/last.pt","source":"/lustre/last.pt","files":1,"bytes":4,[^}]*"kind":"save"'
left() { find "$jobs" -type f ! -name '.*' -printf '%P\n' | sort | xargs; }
succeeds ddpnode cache clean "$jobs/ended"
equal "$(left)" "killed-outbox/torn/part killed-outbox/whole/last.pt running/result"
succeeds ddpnode cache clean
equal "$(left)" "killed-outbox/whole/last.pt running/result"
exec 9>&-
succeeds ddpnode cache clean --discard-checkpoints
prints_nothing find "$jobs" -mindepth 1

step "a tree that is in use is repaired where it stands, and keeps what is sound or was added"
is staged set
exec 9>"$(dirname "$tree" | sed 's|/cache/|/locks/|').use"
flock -s 9
echo index >"$tree/index"
inodes() { stat -c %i "$tree" "$tree/a" "$tree/a/aaab" "$tree/index" | xargs; }
before=$(inodes)
for damage in 'rm a/aaaa' 'rm -r d' 'rm -r c; echo file >c' 'rm b/aaaa; mkdir -p b/aaaa/folder' 'rm -r b; ln -s a b' \
  'truncate -s 1 b/aaaa; truncate -s 0 c/aaaa; truncate -s 10000 c/aaaa' 'rm ../manifest' 'swap b c'; do
  (cd "$tree" && eval "$damage")
  succeeds ddpnode stage set
  contains err 'warning: staging .* anew'
  diff -r -x index set "$tree"
  equal "$(inodes)" "$before"
done
rm -r "$tree"
is staged set
is reused set --verify
exec 9>&-
succeeds ddpnode cache clean

step "eight processes stage once"
copies=()
for copy in {1..8}; do
  ddpnode stage set --alone >"out.$copy" 2>"err.$copy" &
  copies+=($!)
done
for copy in "${copies[@]}"; do wait "$copy"; done
equal "$(cat err.* | grep -c 'info: staged') $(cat err.* | grep -c 'info: reused')" "1 7"
equal "$(sort -u out.*)" "$tree"

step "a limit evicts the least recently used, and never a tree in use"
for name in one two three; do cp -r set $name; done
is staged one
is staged two
is reused set
sources() { ddpnode cache list | cut -f3 | xargs -rn1 basename | sort | xargs; }
is staged three --cache-limit 1.3M
equal "$(sources)" "set three two"
exec 9>"$(dirname "$tree" | sed 's|/cache/|/locks/|').use"
flock -s 9
DDPNODE_CACHE_LIMIT=1 is staged one
contains err 'warning: the trees in use .* more than the cache limit'
equal "$(sources)" "one three"
succeeds ddpnode cache clean
contains out 'three.*kept: in use'
exec 9>&-

step "nothing is evicted for a source that cannot fit"
truncate -s 15T huge
fails ddpnode stage huge --cache-limit 1G
contains err 'no space on scratch.*ddpnode cache list'
equal "$(sources)" three

step "a link replaces only a link to a staged tree, and nothing is made inside the source"
is staged one --link links/data
is staged two --link links/data
equal "$tree" "$WORK/links/data"
fails ddpnode stage one --link set.tar
contains err 'set.tar exists and is no symbolic link'
fails ddpnode stage one --link current
contains err 'current is a link to fold2, which is no staged tree'
for option in --link --scratch; do
  fails ddpnode stage one $option one/local
  contains err 'would lie inside the source'
done

step "pack writes what tar reads, and never into its own folder"
succeeds ddpnode pack set set.tar.zst
mkdir again
zstd -dc set.tar.zst | tar -C again -x
diff -r set again
fails ddpnode pack set set/a/self.tar.zst
contains err 'inside the folder that is packed'
mkdir folder.tar.zst
fails ddpnode pack set folder.tar.zst
contains err 'folder.tar.zst exists and is no file'
succeeds ddpnode pack set new/folders/set.tar.zst
cmp set.tar.zst new/folders/set.tar.zst
fails ddpnode pack gone set.tar.zst
is staged set.tar.zst

step "wrong usage exits with 2"
for usage in '' 'set --unpack some' 'set --stall-timeout 0' 'set --cache-limit lots'; do
  # shellcheck disable=SC2086
  exits_with 2 ddpnode stage $usage
done

step "the command leaves the environment of its children as it was"
succeeds env -u UCX_MEM_EVENTS ddpnode run --nproc-per-node 1 -- printenv
lacks out UCX_MEM_EVENTS
contains out "^PATH=.*$BUILD/bin"
