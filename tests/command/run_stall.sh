#!/usr/bin/env bash
# `ddpnode run` names a call that hangs on the shared file system, in programs that know nothing of ddpnode.
# shellcheck disable=SC2016
source "$(dirname "$0")/../launch/common.sh"
in_cluster -n 2
export DDPNODE_STALL_TIMEOUT=2 # the first warning comes after half of it
printf '%s\n' node0 node1 >nodes
run=(ddpnode run --hostfile nodes)

# start RUN_OPTION... -- COMMAND...: its ranks say "ready" and wait for ./go, which comes once `meter set $STALL`.
start() {
  rm -f go log
  "${run[@]}" "$@" >>log 2>&1 &
  started=$!
  (eventually has_lines log ready 2) || fail "the launch printed: $(<log)"
  # shellcheck disable=SC2086
  meter set $STALL
  touch go
}
ready='echo ready; until [ -e "$WORK/go" ]; do sleep 0.05; done'
export WORK
warns() { (eventually has_lines log "warning: $1" 1) || fail "the launch printed: $(<log)"; }
recovers() {
  meter set "${STALL% *}" 0
  wait "$started" || fail "exit code $?: $(<log)"
}

step "programs do not look for their libraries in the working directory"
succeeds env -u LD_LIBRARY_PATH "${run[@]}" -- sh -c 'echo "${LD_LIBRARY_PATH:-none}"'
lacks out '^:|::|:$'

step "a write in a thread of a rank's child is named, and the job outlives the time-out"
cat >save.py <<'END'
import pathlib, threading
threading.Thread(target=pathlib.Path("/mnt/shared/last.pt").write_text, args=["weights"]).start()
END
STALL='stall_writes 1'
start -- sh -c "$ready"'; [ $RANK = 0 ] || python3 save.py; true'
warns 'rank 1 on node1: write of /mnt/shared/last.pt has stalled for [0-9.]+ s in python3 \(pid [0-9]+, thread [0-9]+\)'
eventually has_lines log 'last.pt has stalled' 3
recovers
equal "$(<"$BACKING/last.pt")" weights
lacks log 'rank 0 on node0: '

step "so are a call with a relative path, and the start of a program"
STALL='stall_meta 1'
cp /bin/true "$BACKING/program"
start -- sh -c "cd /mnt/shared; $ready"'; [ $RANK = 0 ] && : >"new file" || ./program'
warns 'rank 0 on node0: open(at)? of /mnt/shared/new file has stalled .* in sh \(pid [0-9]+\); still waiting'
warns 'rank 1 on node1: execve of /mnt/shared/./program has stalled'
recovers

step "a mapped file, and a process whose calls the kernel hides"
STALL='stall 1'
head -c 100000 /dev/urandom | tee "$BACKING/samples0" >"$BACKING/samples1"
cat >read.py <<'END'
import ctypes, mmap, os
file = open("/mnt/shared/samples" + os.environ["RANK"], "rb")
if os.environ["RANK"] == "0":
    mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[0]
else:
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
    file.read()
END
printf '#!/bin/sh\nexec setpriv --bounding-set -sys_ptrace "%s" "$@"\n' "$MPIEXEC" >unprivileged
chmod +x unprivileged
run=(ddpnode run --nproc-per-node 2)
DDPNODE_MPIEXEC=./unprivileged start -- sh -c "$ready; python3 read.py"
warns 'rank 0 on head: access to a mapped file or to swap has stalled .* has open /mnt/shared/samples0'
warns 'rank 1 on head: a call that the kernel hides has stalled .* in python3 .* It is in an uninterruptible wait'
recovers
run=(ddpnode run --hostfile nodes)

step "--stall-timeout ends the job, also when the writer cannot be killed"
STALL='stall_writes 2'
start --stall-timeout 2s -- sh -c "$ready"'; [ $RANK = 0 ] && exec sleep 600; echo weights >/mnt/shared/best.pt'
exits_with 1 wait "$started"
contains log 'error: rank 1 on node1: write of /mnt/shared/best.pt has stalled .* Ending the job'
meter set stall_writes 0

step "and when the program, the rank's log or the job's own output is what hangs"
meter set stall_meta 1
exits_with 1 ddpnode run --stall-timeout 2 -- /mnt/shared/train
contains err 'error: rank 0 on head: execve of /mnt/shared/train has stalled'
meter set stall_meta 0
meter set stall_writes 1
exits_with 1 ddpnode run --stall-timeout 2 --tee 1 --log-dir /mnt/shared/logs -- echo result
contains err 'error: rank 0 on head: write of /mnt/shared/logs/.*/stdout.log has stalled'
contains out result
exits_with 1 sh -c 'exec ddpnode run -- echo result >/mnt/shared/batch.out'
contains err "error: the end of the ranks' output is lost: write of standard output has stalled"
meter set stall_writes 0

step "pipes, named pipes, sockets, terminals, sleep and a slow file system are no stall"
cat >wait.py <<'END'
import os, pty, socket, threading, time
os.mkfifo("unopened")
os.mkfifo("unwritten")
ends = [os.pipe()[0], pty.openpty()[1], os.open("unwritten", os.O_RDWR)]
sockets = socket.socketpair()
slow = os.open("/mnt/shared/slow", os.O_WRONLY | os.O_CREAT)
def write_slowly():
    while True:
        os.pwrite(slow, b"x" * 4096, 0)
waits = [lambda end=end: os.read(end, 1) for end in [*ends, sockets[0].fileno()]]
for wait in [*waits, lambda: open("unopened"), write_slowly]:
    threading.Thread(target=wait, daemon=True).start()
time.sleep(7)
END
meter set rate 8192
succeeds ddpnode run --stall-timeout 10 -- python3 wait.py
lacks err stalled
