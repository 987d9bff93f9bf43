#!/usr/bin/env bash
# Each of torchrun's options and variables means the same to `ddpnode run`, or is refused.
# shellcheck disable=SC2016
source "$(dirname "$0")/../launch/common.sh"
run() { ddpnode run --mpi none "$@"; }
says() { run "${@:2}" sh -c "echo $1" | sort | xargs; }

step "argparse's forms: abbreviations, empty values and joined letters"
equal "$(says '$WORLD_SIZE' --nnode=1 --rdzv_id= --nproc 2)" "2 2"
equal "$(says '$ROLE_NAME $TORCHELASTIC_RUN_ID' --ro a --rdzv-i 7 --logs-specs default --event-log-handler=null)" "a 7"
echo 'import sys; print("module", *sys.argv[1:])' >script.py
equal "$(run --log-dir logs -mt1 script --dry-run)" "[default0]:module --dry-run"

step "what argparse refuses, and what only torchrun has"
while IFS='|' read -r options message; do
  # shellcheck disable=SC2086
  exits_with 2 run $options touch ran
  contains err "$message"
done <<'END'
--rdzv_id --nproc_per_node=2|--rdzv-id: needs a value
--nproc_per_node=|is empty
--nnodes=|is empty
--hostfile=|is empty
--master_port=|master-port
--n 1|could be --nnodes or
--lab|no such option
--standalone=1|takes no value
--standalone --nnodes 2|this node alone
-m --no-python|needs Python
--max-restarts -1|max-restarts
--nproc-per-node xpu|xpu
--signals-to-handle SIGTERM,SIGALRM|but not SIGALRM
--numa-binding node|--numa-binding: .* does not have
--virtual-local-rank|--virtual-local-rank: .* does not have
--duplicate_stdout_filters loss|does not have
--duplicate-stderr-filters loss|does not have
--logs-specs mine|does not have
--event-log-handler console|does not have
--print-completion bash|does not have
END
for variable in PET_NNODES=x PET_STANDALONE=yes PET_VIRTUAL_LOCAL_RANK=1 PET_DUPLICATE_STDOUT_FILTERS=a \
  TORCHELASTIC_ENABLE_FILE_TIMER=1 TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT=9 TORCH_ELASTIC_SHUTDOWN_TIMEOUT=soon; do
  exits_with 2 env $variable ddpnode run touch ran
  contains err "${variable%=*}"
done
PET_NODE_RANK=1 exits_with 1 run touch ran
exits_with 2 ddpnode stage --scratch= ran script.py
[[ ! -e ran ]] || fail "a line that was refused has run"

step "a variable stands for an option that is not typed"
equal "$(PET_NPROC_PER_NODE=2 PET_MASTER_PORT=20009 PET_MODULE=0 says '$MASTER_PORT')" "20009 20009"
equal "$(PET_NPROC_PER_NODE=x PET_LABEL=1 says '$WORLD_SIZE' --nproc-per-node 1)" 1
equal "$(PET_MODULE=1 run script)" module
equal "$(says '$MASTER_ADDR $MASTER_PORT' --rdzv-endpoint localhost:20011)" "localhost 20011"

step "the local rank is filled in, but arguments after -- stay as they are"
equal "$(run --nproc-per-node 2 --no-python echo 'a${local_rank}' '$$' | sort | xargs)" 'a0 $$ a1 $$'
equal "$(run -- echo '${local_rank}')" '${local_rank}'

step "a script runs under Python, whatever its mode, and so does one without the suffix"
mkdir folder
printf '#!/no/python\nprint("script")\n' | tee folder/__main__.py folder/x.py >folder/tool
echo 'print("script")' >plain
chmod +x folder/{x.py,tool}
for program in folder/x.py '-- ./folder/x.py' folder/tool folder plain '--run-path --no-python -- plain'; do
  # shellcheck disable=SC2086
  equal "$(run $program)" script
done
exits_with 127 run --no-python folder/x.py

step "that is the Python of the environment which holds the command"
for sign in pyvenv.cfg conda-meta lib/python3.12/site-packages/ddpnode nothing; do
  rm -rf prefix
  mkdir -p prefix/{bin,"$sign"}
  cp "$BUILD/bin/ddpnode" prefix/bin
  ln -s /bin/echo prefix/bin/python
  equal "$(prefix/bin/ddpnode run --mpi none script.py)" "$([[ $sign == nothing ]] && echo module || echo script.py)"
done
equal "$(PYTHON_EXEC=/bin/cat run script.py)" "$(<script.py)"

step "a signal that is to be handled ends the job, after the time to shut down"
TORCH_ELASTIC_SHUTDOWN_TIMEOUT=1 ddpnode run --mpi none --signals-to-handle SIGTERM,SIGUSR1 \
  bash -c 'trap "" TERM USR1; echo ready; exec sleep 600' >deaf 2>&1 &
eventually has_lines deaf ready 1
kill -s USR1 $!
exits_with 137 wait $!
contains deaf 'warning: the time to stop is over: killing rank 0 on'
