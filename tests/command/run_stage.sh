#!/usr/bin/env bash
# `ddpnode run --stage` and `--env`, and `ddpnode run` in a container that has no srun.
# shellcheck disable=SC2016
source "$(dirname "$0")/failures.sh"
in_cluster -n 3 --slurm
S=/mnt/shared
mkdir -p data/{a,b} labels
head -c 3000000 /dev/urandom >data/a/1
echo two >data/b/2
tar -C data -cf "$BACKING/data.tar" .
echo cat >"$BACKING/labels.txt"
cp -r data "$BACKING/folder"
two=(salloc --quiet -N2 --ntasks-per-node=2 ddpnode run)
reads_once() { (($(meter get bytes_read) / 100000 == 30)) || fail "$(meter get bytes_read) bytes were read"; }

step "each rank gets its node's folders, as variables and in its arguments, for one read"
show=(sh -c 'echo $(cat $0 $LABELS/labels.txt) "$1" $(test "$0" = "$DATA/b/2" && df --output=target $DATA | tail -n 1)')
succeeds "${two[@]}" --stage DATA=$S/data.tar --stage LABELS=$S/labels.txt -- "${show[@]}" '{DATA}/b/2' '{OTHER}{'
equal "$(uniq -c out | xargs)" "4 two cat {OTHER}{ /mnt/scratch"
reads_once

step "warm nodes read nothing, a damaged one is mended, and a changed source is staged anew"
succeeds "${two[@]}" --stage DATA=$S/data.tar -- sh -c '[ $RANK != 3 ] || echo damage >$DATA/b/2'
contains err "reused $S/data.tar on every node"
succeeds "${two[@]}" --stage DATA=$S/data.tar -- cat '{DATA}/b/2'
equal "$(uniq -c out | xargs)" "4 two"
reads_once
on node0 sh -c "echo dog >$S/labels.txt"
sleep 1.1 # for which other hosts remember the file's attributes
succeeds "${two[@]}" --stage LABELS=$S/labels.txt -- cat '{LABELS}/labels.txt'
equal "$(uniq out)" dog

step "staging's options apply, and sources of one name make one tree"
succeeds "${two[@]}" --nproc-per-node 1 --stage D=$S/folder --shard -- find '{D}' -type f -printf '%P\n'
equal "$(sort out | xargs)" "a/1 b/2"
succeeds on node0 ddpnode run --stage D=$S/labels.txt --stage D=$S/folder --exclude 1 -- find '{D}' -type f -printf '%P\n'
equal "$(sort out | xargs)" "folder/b/2 labels.txt"

if [[ -n ${TORCHVISION_PYTHON:-} ]]; then
  step "a plain PyTorch script trains from a tar"
  mkdir -p images/train/{red,blue}
  "$TORCHVISION_PYTHON" -c 'from PIL import Image
for name in "red", "blue":
    for number in range(16): Image.new("RGB", (40, 40), name).save(f"images/train/{name}/{number}.jpg")'
  tar -C images -cf "$BACKING/images.tar" train
  succeeds "${two[@]}" --nproc-per-node 1 --stage DATA=$S/images.tar -- \
    "$TORCHVISION_PYTHON" "$TESTS/../examples/train_images.py" '{DATA}' --size 32 --epochs 12
  contains out '^epoch 11: loss 0\.0.* on 32 images in /mnt/scratch/'
fi

step "mistakes start no rank"
exits_with 1 ddpnode run --stage DATA=$S/missing.tar -- echo ran
contains err "$S/missing.tar"
head -c 100000 "$BACKING/data.tar" >"$BACKING/cut.tar"
exits_with 1 "${two[@]}" --stage DATA=$S/cut.tar -- echo ran
contains err truncated
lacks out ran
for wrong in $S/data.tar 1A=$S/data.tar DATA=; do exits_with 2 ddpnode run --stage "$wrong" -- true; done
exits_with 2 ddpnode run --unpack nested -- true
contains err 'unpack needs --stage'

step "the trees are in use while the job runs, and a spare fills from the warm nodes"
printf 'node%s\n' 0 1 2 >hosts
on node2 find /mnt/scratch -mindepth 1 -delete
export OMPI_MCA_plm_rsh_agent=/mnt/bin/rsh PRTE_MCA_plm_ssh_agent=/mnt/bin/rsh HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=/mnt/bin/rsh
begin on node0 ddpnode run --hostfile hosts --nnodes 2 --max-restarts 1 --stage DATA=$S/data.tar -- \
  sh -c 'cat $DATA/b/2 && exec "$@"' - "${rank[@]}"
runs 0 0/2,node0,node0 1/2,node1,node0
succeeds on node1 ddpnode cache clean
contains out 'data-.*kept: in use'
crash node1
runs 1 0/2,node0,node0 1/2,node2,node0
touch finish
ends 0
contains log 'from the tree of rank 0'
revive node1

step "--env adapts an environment to its place once, and afresh if that was cut short"
mkdir -p env/bin
cat >env/bin/activate <<'END'
PATH=$(dirname "${BASH_SOURCE[0]}"):$PATH
END
cat >env/bin/python <<'END'
#!/bin/sh
[ "$1" = -Es ] || exec echo "python $* $TRITON_CACHE_DIR"
echo unpacked >>"$WORK/unpacked"
sed -i "s/PLACE/$(hostname)/" "${2%/*}/../place"
[ -e "$WORK/works" ]
END
chmod +x env/bin/python
printf '%s\n' '' '_prefix_records = [' "('place', 'PLACE', 'text')" ']' >env/bin/conda-unpack
echo PLACE >env/place
touch train.py
touch -d @1700000000.7 env/module.py
tar -C env --format=pax -czf "$BACKING/env.tar.gz" .
in_env=(on node0 ddpnode run --nproc-per-node 2 --env "$S/env.tar.gz")
fails "${in_env[@]}" train.py
contains err 'conda-unpack has failed'
touch works
for _ in 1 2; do succeeds "${in_env[@]}" train.py; done
equal "$(uniq -c out | xargs)" "2 python train.py /mnt/scratch/ddpnode-0/triton-node0"
equal "$(wc -l <unpacked)" 2
succeeds "${in_env[@]}" -- sh -c 'stat -c %Y ${PATH%%:*}/../module.py'
equal "$(uniq out)" 1700000000
succeeds salloc --quiet -N2 -w node0,node2 ddpnode run --env $S/env.tar.gz -- sh -c 'cat ${PATH%%:*}/../place'
equal "$(sort out | xargs)" "node0 node2" # a new node does not copy what node0 has adapted
lacks err warning
fails on node0 ddpnode run --env $S/data.tar -- true
contains err 'conda-pack or venv-pack, but this one has no bin/activate'

step "without srun, as in a container, each host's first task starts that host's ranks"
mkdir inside
ln -s "$BUILD/bin/ddpnode" /bin/{sh,hostname,cat} inside
contained=(srun -w 'node0,node2' -N2 --ntasks-per-node=2 env "PATH=$WORK/inside" ddpnode run)
succeeds "${contained[@]}" --nproc-per-node 3 --stage DATA=$S/data.tar -- sh -c \
  'echo $RANK/$WORLD_SIZE,$LOCAL_RANK,$(hostname),$(cat $DATA/b/2) $MASTER_ADDR:$MASTER_PORT,$TORCHELASTIC_RUN_ID'
equal "$(sort out | cut -d' ' -f1 | xargs)" \
  "0/6,0,node0,two 1/6,1,node0,two 2/6,2,node0,two 3/6,0,node2,two 4/6,1,node2,two 5/6,2,node2,two"
equal "$(cut -d' ' -f2 out | sort -u | cut -d: -f1)" node0
contains err 'warning: each node reads the whole source, since this launch has no MPI'
exits_with 7 "${contained[@]}" -- sh -c '[ $RANK != 3 ] || exit 7'
contains err 'error: rank 3 on node2 ended with exit code 7'
fails "${contained[@]}" --max-restarts 1 -- sh -c true
contains err "max-restarts needs Slurm's commands"
