# shellcheck shell=bash
# What the scripts beside this file share. Sourcing it moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# GoogleTest is here because the default preset configures the tests, built or not.
BUILD_PACKAGES=(
  ccache clang-22 cmake flatbuffers-compiler libcli11-dev libdnnl-dev libflatbuffers-dev
  libfmt-dev libgtest-dev liblld-22-dev libmlir-22-dev libpng-dev libxxhash-dev libzstd-dev
  lld-22 llvm-22-dev llvm-22-tools mlir-22-tools ninja-build nlohmann-json3-dev zlib1g-dev
)

VENV_STAMP=.venv/installed-pyproject.toml

say() {
  printf '==> %s\n' "$*" >&2
}

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Debian 12 has LLVM 22 only in its security archive, which debootstrap leaves out. If apt lacks
# that, prints a folder of sources that has it. The system's own sources stay as they are.
add_security_archive() {
  local mirror sources=$PWD/build/apt-sources
  # shellcheck disable=SC2016 # apt expands it.
  read -r mirror < <(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm')
  [[ -n $mirror && $(apt-cache policy) != *bookworm-security* ]] || return
  mkdir -p "$sources"
  cp -r /etc/apt/sources.list.d/. "$sources"
  echo "deb ${mirror%/}-security bookworm-security main" >"$sources/suffuse-security.list"
  say "Taking packages from ${mirror%/}-security too"
  echo "$sources"
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    [[ -n ${SUFFUSE_SKIP_PACKAGES:-} ]] && return
    fail "this script installs packages with apt, as on Debian 12. Install your system's" \
      "equivalents of these, then run it with SUFFUSE_SKIP_PACKAGES=1: $*"
  fi

  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  [[ ${#missing[@]} -eq 0 || -n ${SUFFUSE_SKIP_PACKAGES:-} ]] && return

  if [[ $EUID -ne 0 ]]; then
    command -v sudo >/dev/null || fail "there is no sudo; as root, install: ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq) sources
  # A machine that has just started may be busy with its own upgrades.
  apt+=(-o DPkg::Lock::Timeout=300)
  "${apt[@]}" update
  if sources=$(add_security_archive); then
    apt+=(-o "Dir::Etc::SourceParts=$sources")
    "${apt[@]}" update
  fi
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
    fail "apt could not install these, all of which Debian 12 has. If you have them from" \
      "elsewhere, run this script with SUFFUSE_SKIP_PACKAGES=1: ${missing[*]}"
}

# Makes .venv, with the `test` dependency group of pyproject.toml.
need_venv() {
  cmp -s pyproject.toml "$VENV_STAMP" && return
  need_packages python3-dev python3-venv
  say "Installing Python packages into .venv"
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  # Dependency groups came with this release of pip.
  .venv/bin/pip install --quiet 'pip>=25.1'
  # pip would compile on one core. Like pip, pass over files that are for another Python.
  .venv/bin/pip install --quiet --no-compile --group test
  .venv/bin/python -m compileall -qq -j 0 .venv/lib || true
  cp pyproject.toml "$VENV_STAMP"
}

# build_preset PRESET FOLDER TARGETS...
build_preset() {
  need_packages "${BUILD_PACKAGES[@]}"
  say "Building ${*:3} in $2"
  # Configuring looks into .venv, to decide whether to build the Python module.
  [[ $2/build.ninja -nt $VENV_STAMP && $2/build.ninja -nt CMakePresets.json ]] ||
    cmake --preset "$1"
  cmake --build --preset "$1" --target "${@:3}"
}

# Builds the named targets in build/.
build() {
  build_preset default build "$@"
}

# build_sanitized PRESET TARGETS...: builds in build-PRESET, and sets the sanitizers' options.
build_sanitized() {
  need_packages libclang-rt-22-dev
  build_preset "$1" "build-$1" "${@:2}"
  # MLIR's allocators are inlined into our code, which poisons memory that its library then uses.
  export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1
  export UBSAN_OPTIONS=print_stacktrace=1
  export LSAN_OPTIONS=suppressions=$PWD/test/leaks.supp:print_suppressions=0
  export TSAN_OPTIONS=suppressions=$PWD/test/races.supp
}

# Makes the package importable in .venv, from python/ and the modules in build/.
link_package() {
  local site suffix
  site=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  suffix=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
  [[ -f build/python/_runtime$suffix ]] ||
    fail "the Python modules were not built: the Python of .venv needs its headers"
  ln -sfr build/python/_{compiler,runtime}"$suffix" python/suffuse/
  echo "$PWD/python" >"$site/suffuse.pth"
  # PyTorch finds the backend by the entry point that installing would write.
  mkdir -p "$site/suffuse-0.dist-info"
  printf 'Metadata-Version: 2.1\nName: suffuse\nVersion: 0\n' >"$site/suffuse-0.dist-info/METADATA"
  sed -n '/^\[project.entry-points/,/^$/{s/project.entry-points.//;s/"//g;p}' pyproject.toml \
    >"$site/suffuse-0.dist-info/entry_points.txt"
}
