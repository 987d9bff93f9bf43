#!/usr/bin/env bash
# Slips at the command line get an answer that names them, and cost nothing.
source "$(dirname "$0")/../support/script.sh"
export DDPNODE_SCRATCH=$WORK/scratch
mkdir data empty
echo sample >data/a

step "a misspelt or missing subcommand"
exits_with 2 ddpnode stag data
contains err "^'stag' is no subcommand: use one of stage, stage-out, pack, index, cache, topology, run, hosts, doctor, logs$"
exits_with 2 ddpnode cache --scratch . ls
contains err "^'ls' is no subcommand: use one of list, verify, clean$"
exits_with 2 ddpnode
contains err 'A subcommand is required: use one of stage,'
exits_with 2 ddpnode stage
contains err 'SOURCE is required'

step "a variable that is not set"
exits_with 2 ddpnode stage data --link ''
contains err 'the argument after --link is empty'
exits_with 2 ddpnode doctor ''
exits_with 2 ddpnode cache clean ''

step "durations, sizes and counts, as they are typed"
for duration in 90 5m '1h 30m' 00:10:00 1-02:00:00 $'5\r'; do
  succeeds ddpnode cache list --stall-timeout "$duration"
  succeeds env DDPNODE_STALL_TIMEOUT="$duration" ddpnode cache list
done
exits_with 2 ddpnode cache list --stall-timeout 0,5
contains err "^--stall-timeout: '0,5' has a comma"
fails env DDPNODE_STALL_TIMEOUT=10:30 ddpnode cache list
contains err 'DDPNODE_STALL_TIMEOUT.* write 10m30s or 10h30m'
exits_with 2 ddpnode stage data --cache-limit 1,5G
contains err "^--cache-limit: '1,5G' has a comma"
exits_with 2 ddpnode pack data a.tar.zst --level 1,9
exits_with 2 ddpnode pack data a.tar.zst --level 020
exits_with 2 ddpnode run --master-port 0,5 -- true

step "neither a ~ nor a CR becomes a folder's name"
tar -cf data.tar data
tilde='~'
at_home() { succeeds env HOME="$WORK/home" "$@"; }
at_home DDPNODE_SCRATCH="$tilde/a"$'\r/b\r' ddpnode stage data
contains out "^$WORK/home/a/b/ddpnode-"
at_home ddpnode stage data --scratch=$tilde/c --link=$tilde/d --cache-limit 1.5T
equal "$(<out)" "$WORK/home/d"
[[ $(readlink home/d) == "$WORK"/home/c/* ]] || fail "--scratch was not expanded"
at_home DDPNODE_INDEX_DIR="$tilde/indexes"$'\r' ddpnode index data.tar
contains out "$WORK/home/indexes/data.tar-"
at_home ddpnode stage-out data.tar "$tilde/results"$'\r/data.tar'
cmp data.tar home/results/data.tar
at_home ddpnode pack data "$tilde/data.tar.zst"
equal "$(<out)" "$WORK/home/data.tar.zst"
fails env DDPNODE_SCRATCH="${tilde}no-one/a" ddpnode stage data
contains err "DDPNODE_SCRATCH.* is no user's home folder"
equal "$(find . -name '~*' -o -name $'*\r*')" ''

step "looking at a cache makes no scratch"
prints_nothing ddpnode cache list
[[ ! -e scratch ]] || fail "cache list made the scratch"

step "a name in brackets is no list"
for name in '[a,b]' '[[aa]]' '{}'; do
  echo line >"$name"
  equal "$(ddpnode logs "$name")" line
  succeeds ddpnode stage "$name"
  cmp "$name" "$(<out)/$name"
  succeeds ddpnode cache clean "$name"
  contains out removed
done

step "a tree goes by its source, its folder or its link, and any other name earns a warning"
succeeds ddpnode stage data --link named
tree=$(readlink named)
fails ddpnode stage empty
contains err 'stage of empty failed: it has no files'
for name in data/ "$tree" named; do
  succeeds ddpnode cache verify "$name"
  equal "$(cut -f 2,3 out)" "$tree"$'\t'ok
done
succeeds ddpnode cache clean dta
contains err 'warning: this node has no tree of dta'
equal "$(ddpnode cache list | wc -l)" 2
succeeds ddpnode cache clean named
equal "$(ddpnode cache list | cut -f 3)" "$WORK/empty"

step "an empty folder, such as a missing mount, does not take an archive's place"
succeeds ddpnode pack data data.tar.zst
fails ddpnode pack empty data.tar.zst
contains err 'has no files, so it does not replace'
equal "$(zstd -dc data.tar.zst | tar -t)" a
succeeds ddpnode pack empty empty.tar.zst
contains err 'warning: .*empty has no files'
succeeds ddpnode stage-out empty sent
contains err 'warning: .*empty is empty'

step "pack, like stage-out, writes what a link points to"
ln -s empty.tar.zst latest.tar.zst
succeeds ddpnode pack data latest.tar.zst
cmp data.tar.zst empty.tar.zst

step "destinations that mean something else"
fails ddpnode stage-out data/a login1:/results/a
contains err 'login1: looks like a host.*\./login1:/results/a'
[[ ! -e login1: ]] || fail "it made a folder of the host's name"
succeeds ddpnode stage-out data/a ./12:30/a
succeeds ddpnode stage-out data/a 'a-{RANK}-{hostname}'
contains err 'warning: only \{rank\} and \{host\} expand, so other braces stay in a-\{RANK\}-\{hostname\}'
succeeds ddpnode stage-out data/a 'a-{host}'
lacks err warning
fails ddpnode stage-out data sent/
contains err "To put it inside, name $WORK/sent/data"

step "a program that cannot be run, as in a shell"
exits_with 126 ddpnode run -- data/a
contains err 'cannot start data/a: Permission denied'

step "an error names the host once"
fails ddpnode stage gone
contains err "^ddpnode on [^ ]+: error: stage of gone failed"
