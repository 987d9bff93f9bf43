#!/usr/bin/env bash
# `ddpnode doctor` on a healthy cluster and on sick ones.
source "$(dirname "$0")/../launch/common.sh"
in_cluster -n 2 --lsf 2 --gpus 2
doctor=(ddpnode run --nproc-per-node 2 -- ddpnode doctor)

step "a healthy job"
succeeds "${doctor[@]}" /mnt/shared
contains out 'scheduler: LSF, 2 hosts'
contains out "launcher: .*'s mpiexec, through ddpnode run"
contains out 'MPI: (Open MPI|MPICH) [0-9]'
contains out 'layout: 4 ranks on 2 nodes, per node 2\(x2\)'
contains out "rank 3 on node1: $(env -u OMP_NUM_THREADS nproc) cores? .*, 2 GPUs \(0,1\)"
for node in node0 node1; do
  contains out "$node: sends .*bit/s\), receives .*bit/s\), round trip .* ms"
  contains out "$node: /mnt/scratch \(from DDPNODE_SCRATCH\), .* free, writes .*B/s, this node's own"
  contains out "$node: open .* ms, write .*B/s, fsync .* ms, rename .* ms, read back .*B/s"
done
contains out 'No problem found'
equal "$(meter get bytes_written) $(meter get bytes_read)" "$((2 << 24)) $((2 << 24))"
prints_nothing ls -A "$BACKING"

step "scratch that is shared, and a shared folder that is not"
DDPNODE_SCRATCH=/mnt/shared exits_with 1 "${doctor[@]}" /mnt/scratch
contains out 'node1: /mnt/shared .* FUSE, .* shared with node0'
contains out 'node1: scratch is on a network file system'
contains out '/mnt/scratch is not shared: node1 does not see what node0 writes'

step "the time that a report waits for its reader counts for no call"
python3 - <<'END'
import fcntl, os, subprocess, time
reader, writer = os.pipe()
os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
start = time.monotonic()
test = subprocess.Popen(["ddpnode", "test-disk", "tested"], stdout=writer)
os.close(writer)
while len(os.listdir(f"/proc/{test.pid}/task")) < 2:  # the thread that prints
    time.sleep(0.01)
time.sleep(1)
call, seconds = (field.split("=")[1] for field in open(reader).read().split()[-2:])
assert call == "done" and float(seconds) <= time.monotonic() - start - 1, seconds
END

step "a full quota, and a missing folder"
meter set quota 1
exits_with 1 "${doctor[@]}" /mnt/shared
meter set quota 0
contains out 'node1: /mnt/shared: cannot write .*quota'
exits_with 1 ddpnode doctor /mnt/shared/missing
contains out 'cannot create /mnt/shared/missing/.*No such file'
contains out 'this job has 2 nodes, but this command was started without a launcher'

step "a hang is reported, even one that no signal ends"
meter set stall_writes 2
exits_with 1 timeout 100 "${doctor[@]}" /mnt/shared --stall-timeout 2
contains out 'node0: /mnt/shared: write hangs: no answer for 2.0 s'
contains out 'node1: /mnt/shared: write hangs'
