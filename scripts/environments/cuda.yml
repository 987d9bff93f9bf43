# The conda-forge stack with CUDA LibTorch and NCCL, for ./dev cuda-build and ./dev gpu-check.
name: ddpnode-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64 14.*
  - cmake >=3.25
  - ninja
  - pkg-config
  - python
  - libtorch 2.* cuda*
  - cuda-version 13.0.*
  - cuda-nvcc
  - cuda-libraries-dev
  - cuda-nvtx-dev
  - nccl
  - openmpi 5.0.8 # the mpiexec of 5.0.10 and 5.0.11 can hang when a job fails
  - libarchive
  - zstd
  - zlib
  - isa-l
  - xxhash
  - nlohmann_json
  - cli11
  - doctest
  - libjpeg-turbo
  - libpng
