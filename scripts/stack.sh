# shellcheck shell=bash
# Installs and enters a stack of compilers and libraries. Sourced by ./dev, which sets ROOT.

DEV_DIR=${DDPNODE_DEV_DIR:-$ROOT/.dev}
CONDA=$(type -P micromamba || type -P mamba || type -P conda || true)
STACK=${DDPNODE_STACK:-$([[ -n $CONDA ]] && echo conda || echo debian)}
BUILD=$ROOT/build/$STACK
JOBS=${DDPNODE_JOBS:-$(nproc)}
CMAKE_OPTIONS=()

say() { echo "dev: $*" >&2; }
die() {
  say "$@"
  exit 1
}

# apt_install PACKAGE...: those that are missing, with sudo unless we are root.
apt_install() {
  command -v apt-get >/dev/null || die "found neither apt-get nor micromamba, mamba or conda: install one of them"
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing from Debian: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -q
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
}

# apt_install_list NAME: the packages in scripts/environments/NAME.txt.
apt_install_list() {
  local packages
  read -rd '' -a packages < <(sed 's/#.*//' "$ROOT/scripts/environments/$1.txt") || true
  apt_install "${packages[@]}"
}

# apt_install_for_root NAME: the same where that needs no sudo. Only root can make the hosts of a test cluster.
apt_install_for_root() { if ((EUID == 0)) && command -v apt-get >/dev/null; then apt_install_list "$1"; fi; }

# conda_install NAME FILE: makes $DEV_DIR/NAME from an environment file, unless it was made from the same one.
conda_install() {
  local prefix=$DEV_DIR/$1
  ! cmp -s "$2" "$prefix/made-from.yml" || return 0
  [[ -n $CONDA ]] || die "this task needs micromamba, mamba or conda on PATH"
  say "installing from conda-forge into $prefix: $(sed -n '/^dependencies/,$s/^ *- \([^ ]*\).*/\1/p' "$2" | xargs)"
  rm -rf "$prefix"
  "$CONDA" env create --yes --quiet --prefix "$prefix" --file "$2" >&2
  cp "$2" "$prefix/made-from.yml"
}

# conda_enter NAME FILE: installs it, and puts its compiler and libraries first.
conda_enter() {
  conda_install "$@"
  local prefix=$DEV_DIR/$1 triple
  triple=$(uname -m)-conda-linux-gnu
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CC=$prefix/bin/$triple-gcc CXX=$prefix/bin/$triple-g++
  export LDFLAGS="-Wl,-rpath,$prefix/lib -Wl,-rpath-link,$prefix/lib -L$prefix/lib"
}

enter_stack() {
  case $STACK in
    conda) conda_enter conda "$ROOT/environment.yml" ;;
    mpich)
      conda_enter mpich "$ROOT/scripts/environments/mpich.yml"
      CMAKE_OPTIONS=(-DDDPNODE_WITH_TORCH=OFF -DDDPNODE_WITHOUT_ISAL=ON)
      ;;
    debian)
      apt_install_list debian
      export PATH=/usr/bin:$PATH CC=gcc CXX=g++
      ;;
    *) die "DDPNODE_STACK is '$STACK'; use conda, debian or mpich" ;;
  esac
}

# configure PRESET FOLDER [CMAKE_OPTION...]. A warning stops CI, and nobody's demo on another compiler.
configure() {
  mkdir -p "$2"
  cmake -S "$ROOT" --preset "$1" -B "$2" "${CMAKE_OPTIONS[@]}" "-DDDPNODE_WARNINGS_AS_ERRORS=${CI:-OFF}" "${@:3}" \
    >"$2/configure.log" 2>&1 ||
    die "CMake failed:"$'\n'"$(cat "$2/configure.log")"
}

# build [TARGET...]
build() {
  # CI optimises the examples on one stack. On the others that would take minutes and prove little.
  [[ -z ${CI:-} || $STACK == conda ]] || CMAKE_OPTIONS+=(-DDDPNODE_EXAMPLE_OPTIONS=-O0)
  configure dev "$BUILD"
  cmake --build "$BUILD" --parallel "$JOBS" ${1:+--target} "$@"
}
