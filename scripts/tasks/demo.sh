# shellcheck shell=bash
# Arguments go to train_fashion. FASHION_MNIST names the data, if it is not where Debian puts it.
[[ $STACK != mpich ]] || die "the demo needs LibTorch: set DDPNODE_STACK to conda or debian"
enter_stack
build train_fashion

data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
if [[ ! -e $data ]]; then
  say "Fashion-MNIST is not at $data, so the demo makes a small set of patterns and trains on that instead."
  say "for the real one, install Debian's dataset-fashion-mnist, or set FASHION_MNIST to the folder of its four files"
  data=$BUILD/small-fashion
  python3 "$ROOT/scripts/small_fashion.py" "$data"
fi

set -a
# shellcheck source=scripts/open_mpi.env
source "$ROOT/scripts/open_mpi.env"
set +a
# On this host alone.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,ofi,openib,uct,usnic
say "staging $data and training on 2 ranks"
exec mpiexec -n 2 --host localhost:2 "$BUILD/examples/train_fashion" --data "$data" --epochs 1 "$@"
