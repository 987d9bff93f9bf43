#!/usr/bin/env bash
# ddpnode does not load MPI. What needs it goes on in ddpnode-mpi, from the same folder.
source "$(dirname "$0")/../support/script.sh"
export DDPNODE_SCRATCH=$WORK/scratch
mkdir data installed links
echo sample >data/a

step "only the second program links MPI"
succeeds ldd "$BUILD/bin/ddpnode"
lacks out libmpi
succeeds ldd "$BUILD/bin/ddpnode-mpi"
contains out libmpi

step "without it, all that needs no MPI works"
cp "$BUILD/bin/ddpnode" installed
PATH=${PATH#"$BUILD/bin:"}
ln -s ../installed/ddpnode links/other-name
command=links/other-name
for arguments in --help 'doctor --help' 'stage data' 'stage-out data sent' 'pack data data.tar.zst' 'cache verify' hosts \
  'run -- true' 'logs data/a'; do
  # shellcheck disable=SC2086
  succeeds $command $arguments
done
succeeds $command keep-rank "{orders ranks=1 folder=$WORK command=true}"
PMI_RANK=0 succeeds $command stage --alone data
exits_with 2 $command topology --unknown

step "and the rest says what is missing"
for arguments in topology doctor; do
  exits_with 1 $command $arguments
  contains err "error: this needs MPI, and so ddpnode-mpi, which is neither beside .*/installed/ddpnode nor on PATH"
done
PMI_RANK=0 exits_with 1 $command stage data
contains err 'this needs MPI.* --alone'

step "the one of another install serves, from PATH"
PATH=$PATH:$BUILD/bin succeeds $command topology --json
contains out '"global_master":true'

step "one that cannot load its MPI is quoted"
printf '#!/bin/sh\necho "libmpi.so.40: cannot open shared object file" >&2\nexit 127\n' >installed/ddpnode-mpi
chmod +x installed/ddpnode-mpi
exits_with 1 $command run -- true
contains err 'ddpnode-mpi did not say which MPI it uses: libmpi.so.40: cannot open'

step "it is found beside the link's target, and the user's program gets none of its settings"
cp "$BUILD/bin/ddpnode-mpi" installed
succeeds $command topology --json
contains out '"global_master":true'
succeeds env -u UCX_MEM_EVENTS $command run -- env
contains out '^RANK=0$'
lacks out UCX_MEM_EVENTS
