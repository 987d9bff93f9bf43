# The conda-forge stack that ./dev installs.
name: ddpnode
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64 14.*
  - cmake >=3.25
  - ninja
  - pkg-config
  - libtorch 2.* cpu*
  - pytorch-cpu 2.*
  - numpy
  - safetensors
  - openmpi 5.0.8 # the mpiexec of 5.0.10 and 5.0.11 can hang when a job fails
  - libarchive
  - zstd
  - zlib
  - isa-l
  - xxhash
  - nlohmann_json
  - libcurl
  - cli11
  - doctest
  - libjpeg-turbo
  - libpng
  - nanobind 2.* # for clang-tidy
  # Tests make their archives with these.
  - xz
  - bzip2
  - lz4-c
  - zip
  - p7zip
