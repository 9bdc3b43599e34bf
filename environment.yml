# Everything that builds and runs Suffuse, for any Linux and without root. See docs/installing.md.
name: suffuse
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Compilers and build tools. The C library must be recent enough to have memfd_create.
  - clangxx=22.1
  - cmake>=3.25
  - ninja
  - sysroot_linux-64>=2.28
  # Libraries.
  - cli11
  - flatbuffers
  - fmt
  - libpng
  - lld=22.1
  - mlir=22.1
  - nlohmann_json
  - onednn=3.*=omp*
  - openmpi
  - xxhash
  - zlib
  - zstd
  # The Python package.
  - nanobind>=2.12
  - numpy>=2
  - pip
  - python>=3.11
  - pytorch>=2.6
  - safetensors>=0.5
  - scikit-build-core>=1
variables:
  CC: clang
  CXX: clang++
