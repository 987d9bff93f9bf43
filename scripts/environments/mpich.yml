# The conda-forge stack with MPICH, and without LibTorch or ISA-L.
name: ddpnode-mpich
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64 14.*
  - cmake >=3.25
  - ninja
  - pkg-config
  - python
  - mpich 5.*
  - libarchive
  - zstd
  - zlib
  - xxhash
  - nlohmann_json
  - cli11
  - doctest
  # Tests make their archives with these.
  - xz
  - bzip2
  - lz4-c
  - zip
  - p7zip
