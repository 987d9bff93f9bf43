#!/usr/bin/env bash
# The portable wheel, in an environment that has only Python: with certificates, packed environments and a container.
# shellcheck disable=SC2016
source "$(dirname "$0")/consumer.sh"
source "$ROOT/scripts/stack.sh"
for name in bare packers python; do conda_install $name "$ROOT/scripts/environments/$name.yml"; done
export PIP_ROOT_USER_ACTION=ignore
packers=$DEV_DIR/packers/bin

step "it installs without a network, and has the licences of what it bundles"
succeeds "$ROOT/dev" wheel wheels
wheel=$(echo "$WORK"/wheels/ddpnode-"$VERSION"-cp312-abi3-manylinux_2_28_*.whl)
"$DEV_DIR/bare/bin/python" -m venv bare
export PATH=$WORK/bare/bin:/usr/bin:/bin
succeeds pip install --no-index "$wheel"
site=bare/lib/python3.13/site-packages
ls "$site"/ddpnode-*.dist-info/licenses/bundled/{libcurl,openssl,libarchive,zstd,nanobind}/* >/dev/null
prints_nothing find "$site"/ddpnode{,.libs} -type f -exec grep -qF "$DEV_DIR" {} \; -print
ldd "$site"/ddpnode/{_core*.so,bin/ddpnode} | awk '/=>/ && !/ddpnode\.libs/ {print $1}' | sort -u >outside
equal "$(grep -Ev '^lib(c|m|dl|rt|pthread|resolv|z|gcc_s)\.so' outside || true)" ""

step "the package and the command work"
succeeds python -c 'import ddpnode; print((ddpnode.stage("data.tar.gz") / "hello.txt").read_text())'
equal "$(<out)" hello
echo 'import signal, sys, ddpnode; print(open(sys.argv[1]).read())' >show.py
PATH=/usr/bin:/bin succeeds bare/bin/ddpnode run --stage DATA=data.tar.gz show.py '{DATA}/hello.txt'
equal "$(<out)" hello
equal "$(ddpnode run -- bash -c 'trap -p PIPE XFSZ')" "" # which Python ignores

step "it works beside PyTorch, whichever is loaded first"
"$DEV_DIR/python/bin/python" -m venv --system-site-packages --without-pip beside
succeeds beside/bin/python -m pip install --no-index "$wheel"
for modules in 'torch, ddpnode' 'ddpnode, torch'; do
  succeeds promptly beside/bin/ddpnode run --nproc-per-node 2 -- "$WORK/beside/bin/python" -c "import $modules
ddpnode.stage('data.tar.gz'); ddpnode.save(torch.ones(1), 'one.pt'); print(torch.load('one.pt'))"
  both_ranks_said 'tensor(\[1.\])'
done

step "--env runs a program in conda-pack's archive, whose byte code stays valid, and in a venv's"
succeeds "$packers/conda-pack" --quiet --prefix "$DEV_DIR/bare" --output conda.tar --format tar
succeeds ddpnode run --nproc-per-node 2 --env conda.tar -- sh -c 'python -c "import sys; print(sys.prefix)"; pip --version'
tree=$(head -n 1 out)
[[ $tree == "$DDPNODE_SCRATCH"/*/tree ]] || fail "the prefix is $tree"
both_ranks_said "^pip .* from $tree/"
equal "$(stat -c %Y "$tree/lib/python3.13/json/decoder.py")" "$(stat -c %Y "$DEV_DIR/bare/lib/python3.13/json/decoder.py")"
succeeds ddpnode run --env conda.tar -- python -v -c 'import json'
contains err 'info: reused conda.tar'
contains err 'json/__pycache__/decoder.*pyc matches'
tar -C bare -czf venv.tar.gz .
PATH=/usr/bin:/bin succeeds bare/bin/ddpnode run --env venv.tar.gz -- python -c 'import ddpnode; print(ddpnode.__file__)'
contains out "^$DDPNODE_SCRATCH/.*/site-packages/ddpnode/__init__.py"

((EUID == 0)) || exit 0
step "on two Slurm nodes, it starts Apptainer, and runs in an image that has no srun"
mkdir -p image/{usr/bin,etc,proc,sys,dev,tmp,root,var/tmp}
touch image/etc/{passwd,group}
ln -s usr/{bin,lib,lib64} image
cp /bin/sh image/usr/bin
cat >sum.py <<'END'
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.ones(1))
print(open(sys.argv[1]).read().strip(), int(total), os.uname().nodename, os.environ["APPTAINER_NAME"])
END
contained=("$packers/apptainer" --quiet exec --userns --bind "/usr/lib,/usr/lib64,/mnt/scratch,$DEV_DIR,$WORK" image)
run=("$WORK/beside/bin/ddpnode" run --nproc-per-node 2 --stage DATA=data.tar.gz --)
sum=("$WORK/beside/bin/python" sum.py '{DATA}/hello.txt')
sums_on_two_nodes() {
  DDPNODE_SCRATCH=/mnt/scratch SLURM_MPI_TYPE=none succeeds "$TESTS/cluster/vcluster" -n 2 --slurm -- "$@"
  equal "$(sort out | uniq -c | xargs)" "2 hello 4 node0 image 2 hello 4 node1 image"
  lacks err 'each node reads'
}
sums_on_two_nodes salloc --quiet -N2 "${run[@]}" "${contained[@]}" "${sum[@]}"
sums_on_two_nodes srun -N2 --kill-on-bad-exit "${contained[@]}" "${run[@]}" "${sum[@]}"

step "it finds the site's certificates where RHEL and Debian have them"
succeeds openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out site.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1
python -c 'import http.server, ssl
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.pem", "key.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True), server.serve_forever()' >port 2>/dev/null &
server=$!
eventually test -s port
unset SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE
fetch=(env no_proxy='*' ddpnode stage "https://127.0.0.1:$(<port)/data.tar.gz")
fails "${fetch[@]}"
contains err 'cannot be verified'
for bundle in /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
  succeeds unshare --mount sh -c 'mount -t tmpfs etc /etc && install -D site.pem "$0" && exec "$@"' $bundle "${fetch[@]}"
done
kill $server
