# The oldest compilers and C library that the manual names, for all but the LibTorch parts.
name: ddpnode-oldest-system
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64 11.*
  - clangxx 16.*
  - sysroot_linux-64 2.28.*
  - cmake >=3.25
  - ninja
  - openmpi 5.0.8
  - libarchive
  - zstd
  - isa-l
  - xxhash
  - nlohmann_json
  - cli11
  - libcurl
